import re

import pytest
from PIL import Image

from sonolock.core.errors import InvalidInputError
from sonolock.phantom.probe import ProbeMove
from tests.offline.scans import sonolock
from tests.plan.days import Warp, phantom_day

FLAGS = ("--spacing", 0.5, "--fps", 10)


def write(folder, frames):
    folder.mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame.pixels).save(folder / f"{number:04}.png", compress_level=0)
    return folder


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    folder, (frames, points_px, _) = tmp_path_factory.mktemp("plan"), phantom_day(0, 10)
    points = [f"--landmark={name}={x},{y}" for name, (x, y) in points_px.items()]
    path = folder / "plan.snapshot"
    sonolock("track", write(folder / "scan", frames), *FLAGS, *points, "--save-snapshot", path)
    return path


def test_another_day_is_compared_alike_here_and_on_a_server(planned, server, tmp_path, capsys):
    today = write(tmp_path / "today", phantom_day(1, 10, move=ProbeMove(slide_mm=20))[0])
    sonolock("track", today, *FLAGS, "--snapshot", planned)
    said = capsys.readouterr().out
    x_mm, y_mm = re.search(r"View offset .* at end-exhale: (\S+), (\S+) mm", said).groups()
    assert (float(x_mm), float(y_mm)) == pytest.approx((-20, 0), abs=0.7)
    assert "Couch" not in said
    sonolock("track", today, *FLAGS, "--snapshot", planned, "--server", server.address)
    assert capsys.readouterr().out == said


def test_landmarks_are_found_at_a_new_depth(planned, tmp_path, capsys):
    frames, _, rest_mm = phantom_day(1, 1)
    deeper = write(tmp_path / "deeper", map(Warp(frames[0].geometry, rest_mm, zoom=0.8), frames))
    sonolock("track", deeper, "--spacing", 0.625, "--fps", 10, "--snapshot", planned)
    counts = re.findall(r"10 frames, (\d+) tracking", capsys.readouterr().out)
    assert [int(count) >= 6 for count in counts] == [True] * 3


def test_a_snapshot_is_private_and_replaces_nothing(planned):
    before = planned.read_bytes()
    assert planned.stat().st_mode & 0o777 == 0o600
    with pytest.raises(InvalidInputError, match="exists"):
        sonolock("track", planned.parent / "scan", "--landmark=9,9", "--save-snapshot", planned)
    assert planned.read_bytes() == before


def test_what_does_not_fit_is_named(planned, tmp_path, capsys):
    other = write(tmp_path / "other", phantom_day(1, 0.5, seed=5)[0])
    sonolock("track", other, *FLAGS, "--snapshot", planned)
    assert "not recognised" in capsys.readouterr().err
    with pytest.raises(InvalidInputError, match="leave out --landmark"):
        sonolock("track", other, *FLAGS, "--snapshot", planned, "--landmark=9,9")
    for data in (b"", planned.read_bytes()[:-9]):
        (tmp_path / "cut").write_bytes(data)
        with pytest.raises(InvalidInputError, match=r"cannot open the snapshot .*cut"):
            sonolock("track", other, *FLAGS, "--snapshot", tmp_path / "cut")
