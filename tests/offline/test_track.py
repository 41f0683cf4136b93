import csv
import re
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.offline.table import as_text
from sonolock.sources.volumes import read_mask
from tests.offline.scans import FPS, FRAMES, SPACING_MM, sonolock

FLAGS = ("--spacing", SPACING_MM, "--fps", FPS)


def landmarks(shot):
    (x1, y1), (x2, y2) = shot.truth_px
    return "--landmark", f"vessel={x1},{y1}", "--landmark", f"{x2},{y2}"


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_a_row_per_frame_and_landmark_from_the_start(scan, tmp_path):
    folder, shots = scan
    out = tmp_path / "tracks.csv"
    sonolock("track", folder, *FLAGS, *landmarks(shots[3]), "--start", 3, "--out", out)
    rows = rows_of(out)
    assert (
        ",".join(rows[0]) == "frame,time_s,landmark,state,x_px,y_px,x_mm,y_mm,error_bound_mm,apce"
    )
    expected = [(str(n), name) for n in range(3, FRAMES) for name in ("vessel", "L2")]
    assert [(row["frame"], row["landmark"]) for row in rows] == expected
    for row in rows[:30:2]:
        truth_px = shots[int(row["frame"])].truth_px[0]
        assert row["state"] == "tracking"
        assert float(row["time_s"]) == pytest.approx(int(row["frame"]) / FPS)
        assert (float(row["x_px"]), float(row["y_px"])) == pytest.approx(truth_px, abs=2)
        assert float(row["y_mm"]) == pytest.approx(float(row["y_px"]) * SPACING_MM, abs=0.001)
    lifted = next(row for row in rows if row["frame"] == "24")
    assert lifted["state"] != "tracking"
    assert lifted["error_bound_mm"] == ""


def test_rows_and_predictions_depend_on_no_later_frame(scan, tmp_path):
    folder, shots = scan
    (tmp_path / "short").mkdir()
    for file in sorted((folder / "Data").iterdir())[:15]:
        shutil.copy(file, tmp_path / "short")
    for source, name in ((folder, "whole.csv"), (tmp_path / "short", "short.csv")):
        flags = (*FLAGS, *landmarks(shots[0]), "--horizon-ms", 200)
        sonolock("track", source, *flags, "--out", tmp_path / name)
    short = rows_of(tmp_path / "short.csv")
    assert short == rows_of(tmp_path / "whole.csv")[:30]
    assert short[-1]["predicted_y_px"] not in ("", short[-1]["y_px"])


def test_a_server_writes_the_same_file(scan, server, tmp_path):
    folder, shots = scan
    words = ("track", folder, *FLAGS, *landmarks(shots[0]), "--horizon-ms", 200, "--out")
    sonolock(*words, tmp_path / "here.csv")
    sonolock(*words, tmp_path / "there.csv", "--server", server.address)
    assert rows_of(tmp_path / "there.csv") == rows_of(tmp_path / "here.csv")


def test_plot_and_film(scan, tmp_path):
    folder, shots = scan
    outputs = "--plot", tmp_path / "tracks.png", "--video", tmp_path / "tracks.mp4"
    x, y = shots[0].truth_px[0]
    sonolock("track", folder, *FLAGS, "--landmark", rf"$\nope$={x},{y}", *outputs)
    assert Image.open(tmp_path / "tracks.png").width > 500
    with av.open(tmp_path / "tracks.mp4") as film:
        frames = list(film.decode(video=0))
    assert (len(frames), frames[-1].time) == (FRAMES, pytest.approx((FRAMES - 1) / FPS))
    picture = frames[0].to_ndarray(format="rgb24").astype(int)
    picture[:45] = 0
    rows, _ = np.nonzero(picture[..., 1] - picture[..., 0] > 50)
    assert (rows.min() + rows.max()) / 2 == pytest.approx(
        2 * y, abs=3
    )  # the ring, at twice the size


def test_without_a_landmark_it_suggests_some_that_track(scan, tmp_path, capsys):
    sonolock("track", scan[0], "--spacing", SPACING_MM)
    best = re.search(r"--landmark (\S+)", capsys.readouterr().out)[1]
    sonolock("track", scan[0], *FLAGS, "--landmark", best, "--out", tmp_path / "t.csv")
    assert rows_of(tmp_path / "t.csv")[10]["state"] == "tracking"
    assert capsys.readouterr().err == ""


def test_a_poor_landmark_is_warned_of(scan, tmp_path, capsys):
    sonolock("track", scan[0], *FLAGS, "--landmark", "rim=35,60", "--out", tmp_path / "t.csv")
    assert "warning: near_edge: landmark rim" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--fps", 20, "--landmark", "99,99"), "--spacing"),
        (("--spacing", 0.5, "--landmark", "99,99"), "--fps"),
        ((*FLAGS, "--landmark", "far=256,9"), "'far' at 256,9 is outside the 256x224"),
        ((*FLAGS, "--landmark", "nan,9"), "finite"),
        ((*FLAGS, "--landmark", "99"), "X,Y"),
        ((*FLAGS, "--landmark", "a=9,9", "--landmark", "a=8,8"), "two landmarks"),
        (("--spacing", "0,5", "--fps", 20, "--landmark", "99,99"), "spacing"),
        (("--spacing", "1,5", "--fps", 20, "--landmark", "99,99"), "write 1.5, or 1.0,5.0"),
        ((*FLAGS, "--landmark", "99,99", "--start", FRAMES), "no frame 40"),
        ((*FLAGS, "--landmark", "99,99", "--horizon-ms", 1001), "--horizon-ms"),
        ((*FLAGS, "--landmark", "99,99", "--preset", "best"), "best"),
        ((*FLAGS, "--landmark", "99,99", "--video", "film.gif"), ".mp4"),
        ((*FLAGS, "--landmark", "99,99", "--masks-out", "masks"), "for volumes"),
        (FLAGS, "--landmark"),
    ],
)
def test_bad_input_names_its_cause_and_loses_nothing(scan, tmp_path, words, cause):
    out = tmp_path / "tracks.csv"
    out.write_text("earlier")
    with pytest.raises(SonolockError, match=cause):
        sonolock("track", scan[0], *words, "--out", out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_the_servers_tracker_is_not_ours_to_choose(scan, server, tmp_path):
    words = (*FLAGS, "--landmark", "99,99", "--server", server.address, "--preset", "paper")
    with pytest.raises(InvalidInputError, match="sonolock serve"):
        sonolock("track", scan[0], *words, "--out", tmp_path / "t.csv")


def test_a_file_cut_short_is_one_line_and_leaves_the_outputs(scan, tmp_path):
    frames = shutil.copytree(scan[0] / "Data", tmp_path / "frames")
    (frames / "00009.png").write_bytes((frames / "00009.png").read_bytes()[:900])
    (tmp_path / "t.csv").write_text("earlier")
    words = ["track", frames, *FLAGS, *landmarks(scan[1][0]), "--out", "t.csv", "--video", "t.mp4"]
    call = [sys.executable, "-m", "sonolock.cli", *map(str, words)]
    done = subprocess.run(call, capture_output=True, text=True, cwd=tmp_path)
    (error,) = [line for line in done.stderr.splitlines() if not line.startswith("warning")]
    assert (done.returncode, "00009.png" in error) == (1, True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["frames", "t.csv"]
    assert (tmp_path / "t.csv").read_text() == "earlier"


def test_an_output_may_not_replace_the_input(scan):
    image = scan[0] / "Data" / "00001.png"
    with pytest.raises(InvalidInputError, match="also an input"):
        sonolock("track", image, *FLAGS, "--landmark", "99,99", "--plot", image)
    with pytest.raises(InvalidInputError, match="also an input"):
        sonolock("track", scan[0], *FLAGS, "--landmark", "99,99", "--plot", image)


def test_the_table_is_not_written_over_another_kind_of_file(scan, tmp_path):
    with pytest.raises(InvalidInputError, match=r"must end in \.csv"):
        sonolock("track", scan[0], *FLAGS, "--landmark", "99,99", "--out", tmp_path / "plan.xlsx")


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=1+1", "'=1+1"), (" @x", "' @x"), ("-2", "'-2"), ("a;=B1", "a;'=B1"), ("a-b", "a-b")],
)
def test_names_stay_text_in_a_spreadsheet(name, cell):
    assert as_text(name) == cell


@pytest.mark.parametrize("remote", [False, True])
def test_a_library_gives_positions_and_masks(volumes, server, tmp_path, remote):
    folder, shots, library = volumes
    out, masks = tmp_path / "t.csv", tmp_path / "masks"
    words = ("--library", library, "--fps", 4, "--preset", "fast", "--out", out)
    extra = ("--server", server.address) if remote else ("--video", tmp_path / "t.mp4")
    sonolock("track", folder / "Data", *words, "--masks-out", masks, *extra)
    for number, (row, shot) in enumerate(zip(rows_of(out), shots, strict=True), 1):
        voxels, geometry = read_mask(masks / f"{number:05d}.mha")
        if shot.hidden:
            assert (row["state"], row["z_mm"], voxels.any()) == ("lost", "", False)
            continue
        assert [float(row[f"{axis}_mm"]) for axis in "xyz"] == pytest.approx(shot.centre_mm, abs=1)
        assert (voxels & shot.mask.to_full(geometry.shape)).sum() > 0.8 * voxels.sum()
    assert sum(shot.hidden for shot in shots) == 1


def test_masks_may_not_replace_the_volumes(volumes):
    folder, _, library = volumes
    with pytest.raises(InvalidInputError, match="replace its volumes"):
        sonolock("track", folder, "--library", library, "--fps", 4, "--masks-out", folder / "Data")


def test_masks_may_not_replace_the_contours(volumes):
    folder, _, library = volumes
    with pytest.raises(InvalidInputError, match="own contours"):
        sonolock("track", folder, "--library", library, "--fps", 4, "--masks-out", folder / "Masks")
