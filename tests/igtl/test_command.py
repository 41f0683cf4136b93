"""`sonolock bridge` as users run it, by the examples of docs/openigtlink.md, and its files."""

import json
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.core.state import Reference
from sonolock.igtl.references import read_reference, write_reference
from tests.igtl.rig import free_port
from tests.serving import wait_for

PAGE = (Path(__file__).parents[2] / "docs" / "openigtlink.md").read_text()
VERSION_1 = '{"version": 1, "positions_mm": {"a": [80.5, 48.0]}, "in_room": false}'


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
        ("--landmark auto --reference {}/old.json", "cannot go with"),
        ("--window 3", "LOW:HIGH"),
        ("--steady-s 6", "without --breath-hold"),
        ("--reference {}/old.json", "add --confirm-grid"),
        ("--image-to-probe {}/stock.txt --pose P", "placeholder"),
        ("--scanner plus", "HOST:PORT"),
        ("", "check that `sonolock serve` runs"),
    ],
)
def test_a_bad_option_is_one_line(options, message, tmp_path):
    (tmp_path / "old.json").write_text(VERSION_1)
    (tmp_path / "stock.txt").write_text("0.2 0 0 0  0 0.2 0 0  0 0 0.2 0  0 0 0 1")
    options = options.format(tmp_path)
    with running(f"sonolock bridge --server 127.0.0.1:{free_port()} {options}") as bridge:
        error = bridge.stderr.read()
        assert (bridge.wait(), error.count("\n")) == (1, 1)
    assert message in error


def test_a_reference_of_version_1_opens_without_a_grid(tmp_path):
    (tmp_path / "old.json").write_text(VERSION_1)
    assert read_reference(tmp_path / "old.json") == Reference({"a": (80.5, 48.0)})


@pytest.mark.parametrize(
    "change",
    [
        {"version": 3},
        {"in_room": "no"},
        {"positions_mm": {"a": "x"}},
        {"positions_mm": 1},
        {"geometry": {}},
        {"geometry": "640x480"},
    ],
)
def test_a_reference_comes_back_unless_it_is_damaged(tmp_path, change):
    grid = Geometry((4, 5, 6), (0.7, 0.8, 0.9), (1, 2, 3), (0, 1, 0, -1, 0, 0, 0, 0, 1))
    path, reference = tmp_path / "a.json", Reference({"a": (1.0, 2.0, 3.0)}, geometry=grid)
    write_reference(path, reference)
    assert read_reference(path) == reference
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InvalidInputError, match="not a reference"):
        read_reference(path)
