"""The manual's examples, run against a test's own server."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from sonolock.server.calls import SERVICE
from tests.server.rig import beaming, shots
from tests.serving import ThreadServer

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def scan():
    """Frames with a vessel at x 120, y 90, as the examples assume."""
    shift = np.round((120, 90) - shots()[0].truth_px[0]).astype(int)
    return [np.roll(shot.frame.pixels, shift, (1, 0)) for shot in shots()]


@pytest.mark.parametrize("code", blocks("sdk.md", "python"), ids=lambda code: str(len(code)))
def test_the_sdks_examples(server, client, scan, capsys, code):
    assert code.count("Client(") == code.count('Client("localhost:50051")') == 1
    beaming(client, session_id="room-1")
    # The defaults suit a real scanner on a quiet computer; a busy test needs more patience.
    code = re.sub(
        r"(client\.session\([^)]*)",
        r"\1, frame_period_s=3, max_age_s=9, dwell_s=0, still_phantom=True",
        code,
    )
    names = {"first_frame": scan[0], "scanner": scan[1:]}
    exec(code.replace("localhost:50051", server.address), names)
    assert re.search(r"\btracking\b|beam on|room-1", capsys.readouterr().out)


@pytest.mark.parametrize(
    "code", blocks("local.md", "python") + blocks("../README.md", "python")[:1], ids=len
)
def test_the_librarys_examples(scan, capsys, code):
    exec(code, {"frames": np.array(scan)})
    assert re.search(r"\btracking\b", capsys.readouterr().out)


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_the_grpcurl_example(server, scan, tmp_path):
    (script,) = blocks("api.md", "sh")
    assert script.count("localhost:50051") == script.count("grpcurl") == 1
    (tmp_path / "frame.raw").write_bytes(scan[0].tobytes())
    command = ["sh", "-ec", script.replace("localhost:50051", server.address)]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "STATE_TRACKING" in output
    assert "HOLD_REASON_OFFLINE" in output
    assert "beamOn" not in output


def test_the_access_files_example_is_refused_until_its_token_is_replaced(tmp_path):
    (text,) = blocks("server.md", "toml")
    (tmp_path / "access.toml").write_text(text)
    with pytest.raises(ValueError, match=r"^[^;]*clients\.0\.token[^;]*$"):
        ThreadServer(access_file=tmp_path / "access.toml")


def test_every_rpc_is_described():
    page = (ROOT / "docs/api.md").read_text()
    assert [method.name for method in SERVICE.methods if f"`{method.name}`" not in page] == []


def test_every_hazards_test_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/safety.md").read_text()))
    source = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    assert named
    assert named <= set(re.findall(r"def (test_\w+)", source))
