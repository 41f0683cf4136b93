"""`sonolock bridge` as users run it, by the examples of docs/openigtlink.md, and its files."""

import json
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.core.state import Reference
from sonolock.igtl.files import read_matrix, read_reference, split_scale, write_reference
from tests.igtl.rig import free_port
from tests.serving import wait_for

PAGE = (Path(__file__).parents[2] / "docs" / "openigtlink.md").read_text()


@contextmanager
def running(line):
    command = [sys.executable, "-m", "sonolock.cli", *shlex.split(line)[1:]]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True, bufsize=1) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_the_pages_rehearsal_ends_with_the_beam_on_and_then_off():
    page = PAGE
    for port in ("50051", "18944", "18945"):
        page = page.replace(port, str(free_port()))
    lines, typed, receiver = (
        re.search(rf"```{k}\n(.*?)```", page, re.S)[1] for k in ("sh", "text", "python")
    )
    serve, phantom, bridge = lines.splitlines()
    with ExitStack() as stack:
        for line in (serve, phantom):
            assert stack.enter_context(running(line)).stdout.readline()
        # A loaded machine needs more time for a frame than a treatment would allow.
        bridge = stack.enter_context(running(f"{bridge} --fps 0.5 --max-age-ms 9000"))
        assert "serving" in bridge.stdout.readline()
        assert "commands" in bridge.stdout.readline()

        def answer(text):
            print(text, file=bridge.stdin)
            reply = bridge.stdout.readline()
            return not reply.startswith("error") and reply

        for text in typed.splitlines():
            reply = wait_for(lambda text=text: answer(text), 60)
        assert answer(reply.rpartition("confirm with: ")[2].strip()).startswith("armed")

        beam, until_s = [], time.monotonic() + 60

        def treating():
            if any(beam) and bridge.poll() is None:
                bridge.terminate()
                assert bridge.wait() == 0
            return time.monotonic() < until_s and (not any(beam) or beam[-1])

        exec(receiver, {"treating": treating, "set_beam": beam.append})
        assert any(beam)
        assert not beam[-1]
        assert "Traceback" not in bridge.stderr.read()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--listen 0.0.0.0:0", "--allow-insecure"),
        ("--pose Probe", "need --image-to-probe"),
        ("--library absent.library", "cannot read the library"),
        ("--window 3", "LOW:HIGH"),
        ("--scanner plus", "HOST:PORT"),
        ("", "check that `sonolock serve` runs"),
    ],
)
def test_a_bad_option_is_one_line(options, message):
    with running(f"sonolock bridge --server 127.0.0.1:{free_port()} {options}") as bridge:
        error = bridge.stderr.read()
        assert (bridge.wait(), error.count("\n")) == (1, 1)
    assert message in error


@pytest.mark.parametrize("row_end", ["\n", " "])
def test_a_calibration_from_pixels_gives_the_spacing(tmp_path, row_end):
    rows = ["0 -0.3 0 5", "0.2 0 0 6", "0 0 0.25 7", "0 0 0 1"]
    (tmp_path / "a.txt").write_text(row_end.join(rows))
    rigid, spacing_mm = split_scale(read_matrix(tmp_path / "a.txt"))
    assert np.array_equal(rigid, [[0, -1, 0, 5], [1, 0, 0, 6], [0, 0, 1, 7], [0, 0, 0, 1]])
    assert spacing_mm == (0.2, 0.3, 0.25)
    assert split_scale(rigid)[1] is None


@pytest.mark.parametrize(
    "change", [{"version": 2}, {"in_room": "no"}, {"positions_mm": {"a": "x"}}, {"positions_mm": 1}]
)
def test_a_reference_comes_back_unless_it_is_damaged(tmp_path, change):
    path, reference = tmp_path / "a.json", Reference({"a": (1.0, 2.0, 3.0)}, in_room=True)
    write_reference(path, reference)
    assert read_reference(path) == reference
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InvalidInputError, match="not a reference"):
        read_reference(path)
