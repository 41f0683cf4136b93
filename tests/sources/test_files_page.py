"""The examples of docs/files.md, and the phantom sequences that they start from."""

import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813

from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.sources import open_source
from sonolock.sources.volumes import read_mask
from tests.serving import server  # noqa: F401
from tests.sources.makers import pixels_of, write_plus

PAGE = (Path(__file__).parents[2] / "docs" / "files.md").read_text()
SMALL = "--size 256,224 --spacing 0.5 --seconds 0.5 --seed 3 --landmarks 2"


def run(line, folder, status=0):
    command = [sys.executable, "-m", "sonolock.cli", *shlex.split(line)[1:]]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_the_pages_examples(tmp_path, monkeypatch, capsys, server):  # noqa: F811
    for line in re.search(r"```sh\n(.*?)```", PAGE, re.S)[1].splitlines():
        run(line, tmp_path)
    with (tmp_path / "tracks.csv").open() as file:
        tracked_px = [(float(row["x_px"]), float(row["y_px"])) for row in csv.DictReader(file)]
    truth_px = np.loadtxt(tmp_path / "liver" / "Annotation" / "liver_1.txt")[:, 1:]
    assert 0.3 * np.abs(tracked_px - truth_px).mean() < 1

    monkeypatch.chdir(tmp_path)
    exec(
        re.search(r"```python\n(.*?)```", PAGE, re.S)[1].replace("localhost:50051", server.address)
    )
    assert len(capsys.readouterr().out.splitlines()) == len(truth_px)


@pytest.mark.parametrize(("layout", "tolerance"), [("folder", 0), ("plus", 0), ("video", 4)])
def test_a_written_phantom_has_its_frames_and_truth(tmp_path, layout, tolerance):
    said = run(f"sonolock phantom --out 'day 1' --format {layout} --lift 0.2,0.3 {SMALL}", tmp_path)
    settings = PhantomSettings(3, (256, 224), 0.5, landmarks=2, lifts_s=((0.2, 0.3),))
    shots = list(Phantom(settings).play(0.5))
    expected = np.array([shot.frame.pixels for shot in shots], float)
    assert np.abs(pixels_of(open_source(tmp_path / "day 1")) - expected).mean() <= tolerance
    rows = [(n + 1, *shot.truth_px[1]) for n, shot in enumerate(shots) if n not in (4, 5)]
    assert np.abs(np.loadtxt(tmp_path / "day 1" / "Annotation" / "day 1_2.txt") - rows).max() < 1e-3
    assert "L2: 10 frames" in run(said.splitlines()[-1], tmp_path)
    assert json.loads(run("sonolock evaluate 'day 1' --json", tmp_path))
    if layout == "plus":
        by_itk = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "day 1" / "Data.igs.mha"))
        assert np.array_equal(by_itk, expected)


@pytest.mark.parametrize("layout", ["folder", "plus"])
def test_written_volumes_have_masks_of_their_names(tmp_path, layout):
    run(f"sonolock phantom --out a --volumes --format {layout} --seconds 0.5", tmp_path)
    source = open_source(tmp_path / "a")
    for number, *centre_px in np.loadtxt(tmp_path / "a" / "Annotation" / "a_1.txt"):
        voxels, geometry = read_mask(tmp_path / "a" / "Masks" / source.name_of(int(number) - 1))
        assert geometry == source.geometry
        assert np.argwhere(voxels).mean(0)[::-1] == pytest.approx(centre_px, abs=0.3)


def test_a_phantom_replaces_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "new or empty folder" in run("sonolock phantom --out .", tmp_path, status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("lift", ["5,4", "0,1"])
def test_a_lift_has_a_length_and_spares_the_first_frame(tmp_path, lift):
    assert "--lift must" in run(f"sonolock phantom --out a --lift {lift}", tmp_path, status=1)


def test_an_invalid_plus_frame_keeps_its_row_and_is_not_tracked(tmp_path):
    shots = list(Phantom(PhantomSettings(3, (256, 224), 0.5)).play(0.5))
    frames = np.array([shot.frame.pixels for shot in shots])
    write_plus(tmp_path / "a.igs.mha", frames, invalid={3}, spacing="0.5 0.5 1")
    run(
        "sonolock track a.igs.mha --out a.csv --landmark {},{}".format(*shots[0].truth_px[0]),
        tmp_path,
    )
    with (tmp_path / "a.csv").open() as file:
        states = {int(row["frame"]): row["state"] for row in csv.DictReader(file)}
    assert list(states) == list(range(10))
    assert states[2] == states[9] == "tracking" != states[3]


def test_a_probe_that_slides_moves_the_anatomy_the_other_way(tmp_path):
    run(f"sonolock phantom --out a {SMALL}", tmp_path)
    run(f"sonolock phantom --out b --probe 6,0 {SMALL}", tmp_path)
    before, after = (np.loadtxt(tmp_path / name / "Annotation" / f"{name}_1.txt") for name in "ab")
    assert np.allclose(0.5 * (after - before), (0, -6, 0), atol=0.01)
