import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from typer.testing import CliRunner

from sonolock.cli.main import build_app
from sonolock.core.errors import InvalidInputError, LimitError, SonolockError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.observation import Mask, State
from sonolock.sources.volumes import write_mask, write_volume
from sonolock.volume.build import build_library
from sonolock.volume.library import Library
from sonolock.volume.presets import preset_named
from sonolock.volume.shelf import Shelf
from sonolock.volume.tracker import TargetTracker
from sonolock.volume.views import Example, ball, contoured_view

# The files lie elsewhere in space than the phantom does, turned a quarter about z.
PLACE = {"origin_mm": (30.0, -20.0, 100.0), "direction": (0, -1, 0, 1, 0, 0, 0, 0, 1)}


def placed(shot):
    geometry = replace(shot.frame.geometry, **PLACE)
    centre_mm = geometry.to_mm(shot.frame.geometry.to_px(shot.centre_mm))
    return replace(shot, frame=replace(shot.frame, geometry=geometry), centre_mm=centre_mm)


def error_mm(library, shot):
    seen = TargetTracker(library).track(shot.frame)
    assert seen.state is State.TRACKING
    return np.linalg.norm(seen.position_mm - shot.centre_mm)


def save_mask(path, shot, **changes):
    geometry = replace(shot.frame.geometry, **changes)
    write_mask(path, shot.mask.to_full(geometry.shape), geometry)


@pytest.fixture
def shots(training, tmp_path, monkeypatch):
    """Four volumes in Data/, and an empty Masks/."""
    monkeypatch.chdir(tmp_path)
    for name in ("Data", "Masks"):
        (tmp_path / name).mkdir()
    shots = [placed(shot) for shot in training[:4]]
    for n, shot in enumerate(shots):
        write_volume(
            tmp_path / f"Data/{n + 1:03d}.mha", shot.frame.pixels, shot.frame.geometry, False
        )
    return shots


def run(line):
    words = ["library", "build", "--out", "target.lib", *line.split()]
    return CliRunner().invoke(build_app("library"), words, catch_exceptions=False)


def test_masks_for_some_volumes_in_any_format(shots, treatment, tmp_path):
    save_mask(tmp_path / "Masks/001.mha", shots[0])
    save_mask(tmp_path / "Masks/003.seg.nrrd", shots[2])
    save_mask(tmp_path / "Masks/004.NII.GZ", shots[3])
    (tmp_path / "Masks/notes.txt").write_text("contoured on Monday")
    result = run("Data --masks Masks --fps 4")
    library = Library.load("target.lib")
    assert "3 contoured, 1 more tracked" in result.stdout
    assert f"classes        {len(library.classes.points_mm)}," in result.stdout
    assert "found in 3 of 3; error 0." in result.stdout
    assert result.stderr == ""
    assert error_mm(library, placed(treatment[5])) < 0.3


def test_one_contoured_volume(shots, treatment, tmp_path):
    save_mask(tmp_path / "lesion.nrrd", shots[1])
    result = run("Data/002.mha --masks lesion.nrrd")
    assert "needs two contoured volumes" in result.stdout
    assert error_mm(Library.load("target.lib"), placed(treatment[5])) < 0.3


def test_a_point_and_a_radius_in_a_4d_file(shots, treatment):
    volumes = [SimpleITK.ReadImage(f"Data/00{n}.mha") for n in range(1, 5)]
    SimpleITK.WriteImage(SimpleITK.JoinSeries(volumes), "all.nii")
    result = run("all.nii --frame 2 --radius 7 --point {},{},{}".format(*shots[2].centre_mm))
    assert "1 contoured, 3 more tracked" in result.stdout
    assert error_mm(Library.load("target.lib"), placed(treatment[5])) < 0.35


def test_a_target_in_plain_tissue_gets_a_warning(shots, tmp_path):
    pixels = np.full_like(shots[0].frame.pixels, 100)
    pixels[24:50:9, 28:50:9, 36:60:9] = 255
    write_volume(tmp_path / "plain.mha", pixels, shots[0].frame.geometry, False)
    result = run("plain.mha --radius 7 --point {},{},{}".format(*shots[0].centre_mm))
    assert "little structure" in result.stderr


def test_the_paper_preset_is_carried_by_the_library(shots, tmp_path):
    for n, shot in enumerate(shots):
        save_mask(tmp_path / f"Masks/00{n + 1}.mha", shot)
    assert "FAST 30.0 grey levels" in run("Data --masks Masks --preset paper").stdout
    assert Library.load("target.lib").preset == "paper"


def test_a_misplaced_mask_is_named(shots, tmp_path):
    corner_px = tuple(np.add(shots[3].mask.corner_px, (5, 0, 0)))
    shots[3] = replace(shots[3], mask=replace(shots[3].mask, corner_px=corner_px))
    for n, shot in enumerate(shots):
        save_mask(tmp_path / f"Masks/00{n + 1}.mha", shot)
    assert run("Data --masks Masks").stderr.endswith("check them: 004.mha\n")
    assert Library.load("target.lib").error_mm > 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spacing_mm": (0.9, 0.9, 1.0)}, "spacing is"),
        ({"origin_mm": ()}, "origin is 0,0,0, not 30,-20,100.*lost its place"),
        ({"origin_mm": (-30, 20, 100)}, "RAS is taken for LPS"),
        ({"direction": ()}, "direction is"),
    ],
)
def test_a_mask_whose_header_went_wrong(shots, tmp_path, changes, message):
    save_mask(tmp_path / "Masks/002.mha", shots[1], **changes)
    with pytest.raises(InvalidInputError, match=f"002.mha is on another grid.*{message}"):
        run("Data --masks Masks")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Data --masks empty.mha --frame 1", "mask of empty.mha is empty"),
        ("Data --masks empty.mha", "name of no volume, which run from 001.mha to 004.mha"),
        ("Data --masks empty.mha --frame 9", "no frame 9"),
        ("Data --masks Masks", "holds no masks"),
        ("Data --masks Masks --frame 1", "goes with one mask file"),
        ("Data --masks absent", "does not exist"),
        ("Data --masks Data --segment all", "mask of 001.mha reaches 6\\d mm from its centre"),
        ("Data", "give either --masks"),
        ("Data --point 1,2,3", "give either --masks"),
        ("Data --point 1,2 --radius 5", "--point takes finite numbers as X,Y,Z"),
        ("Data --point 1,2,nan --radius 5", "--point takes finite numbers as X,Y,Z"),
        ("Data --point 1,2,3 --radius 5", "outside the volume, which runs from"),
        ("Data --point 0,20,130 --radius 0", "radius must be from 1 to 60"),
        ("Data --point 0,20,130 --radius 5 --preset slow", "fast or paper"),
        ("Data --masks empty.mha --frame 0 --out empty.mha", "also an input"),
        ("flat.npy --point 1,2,3 --radius 5 --spacing 1", "holds 2D images"),
    ],
)
def test_bad_input_is_named_and_the_old_library_kept(shots, tmp_path, line, message):
    geometry = shots[0].frame.geometry
    write_mask(tmp_path / "empty.mha", np.zeros(geometry.shape, bool), geometry)
    np.save("flat.npy", np.ones((40, 50), np.uint8))
    (tmp_path / "target.lib").write_text("old")
    with pytest.raises(SonolockError, match=message):
        run(line)
    assert (tmp_path / "target.lib").read_text() == "old"


def test_the_report_and_the_thresholds_come_from_the_data(built, training):
    library, report = built
    assert len(report.errors_mm) == report.contoured == 6
    assert 0 < max(report.errors_mm) < 0.2
    shot = training[0]
    dark, _ = build_library(
        [Example(replace(shot.frame, pixels=shot.frame.pixels // 3), shot.mask)]
    )
    assert dark.classes.fast_threshold < 0.5 * library.classes.fast_threshold


def test_a_twin_in_the_training_volume_raises_the_bar(library, training):
    frame = training[0].frame
    twice = Frame(
        np.tile(frame.pixels, (2, 1, 1)), replace(frame.geometry, size_px=(96, 80, 144)), 0
    )
    wary, report = build_library([Example(twice, training[0].mask)])
    assert wary.appearance.min_context >= report.lookalike > 0.9
    assert library.appearance.min_context < 0.3


def test_targets_that_cannot_be_learned(training):
    frame, mask = training[0].frame, training[0].mask
    with pytest.raises(InvalidInputError, match="at least one"):
        build_library([])
    with pytest.raises(InvalidInputError, match="too few features"):
        build_library([Example(replace(frame, pixels=np.full_like(frame.pixels, 80)), mask)])
    pixels = frame.pixels.copy()
    pixels[mask.corner_px[2] + 3 :] = 0
    with pytest.raises(InvalidInputError, match="outside the scanned fan"):
        build_library([Example(replace(frame, pixels=pixels), mask)])
    wide = Frame(frame.pixels, Geometry((96, 80, 72), (2, 2, 2)), 0)
    with pytest.raises(LimitError, match="limit is 60 mm"):
        build_library([Example(wide, Mask((0, 0, 0), np.ones(frame.pixels.shape, bool)))])


def test_real_liver_is_followed_and_not_found_where_it_is_not(shared_data):
    pixels = SimpleITK.GetArrayFromImage(
        SimpleITK.ReadImage(shared_data / "liver-volume/liver_0p7mm.mha")
    )
    geometry = Geometry(pixels.shape[::-1], (0.7,) * 3)
    library, _ = build_library(
        [Example(Frame(pixels, geometry, 0), ball(geometry, (120, 75, 70), 8))]
    )
    tracker = TargetTracker(library)
    seen = tracker.track(Frame(np.roll(pixels, (10, -20, 30), (0, 1, 2)), geometry, 0))
    np.testing.assert_allclose(seen.position_mm, (141, 61, 77), atol=0.1)
    for axis in range(3):  # a mirror image has the same layers and vessels, but not this target
        mirrored = Frame(np.flip(pixels, axis), geometry, 0.25)
        assert tracker.track(mirrored).state is not State.TRACKING


def test_the_example_in_the_docs(capsys):
    page = (Path(__file__).parents[2] / "docs/volumes.md").read_text(encoding="utf-8")
    exec(page.split("```python")[1].split("```")[0], {})
    assert capsys.readouterr().out.count("tracking") == 4


def test_a_4d_mask_file_with_a_volume_left_uncontoured(shots, treatment):
    volumes = [SimpleITK.ReadImage(f"Data/00{n}.mha") for n in range(1, 5)]
    masks = []
    for n, shot in enumerate(shots):
        labels = shot.mask.to_full(shot.frame.geometry.shape) * np.uint8(n != 1)
        labels[:9, :9, :9] = 2
        masks.append(SimpleITK.GetImageFromArray(labels))
        masks[-1].CopyInformation(volumes[0])
    SimpleITK.WriteImage(SimpleITK.JoinSeries(volumes), "all.nrrd")
    SimpleITK.WriteImage(SimpleITK.JoinSeries(masks), "masks.nii.gz")
    SimpleITK.WriteImage(SimpleITK.JoinSeries(masks[:3]), "three.nii.gz")
    with pytest.raises(InvalidInputError, match=r"3 masks and all\.nrrd 4 volumes"):
        run("all.nrrd --masks three.nii.gz --segment 1")
    with pytest.raises(InvalidInputError, match=r"'1', '2'.*--segment"):
        run("all.nrrd --masks masks.nii.gz")
    assert "3 contoured, 1 more tracked" in run("all.nrrd --masks masks.nii.gz --segment 1").stdout
    assert error_mm(Library.load("target.lib"), placed(treatment[5])) < 0.3


def test_a_view_keeps_neither_its_volume_nor_its_mask_in_memory(training):
    frame, mask, shelf = training[0].frame, training[0].mask, Shelf()

    def view():
        example = Example(replace(frame, pixels=frame.pixels.copy()), mask)
        return contoured_view(example, preset_named("fast"), shelf)

    first = view()
    tracemalloc.start()
    try:
        views = [view() for _ in range(10)]
        kept_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept_bytes < first.read().pixels.nbytes
    assert all(np.array_equal(one.read().pixels, first.read().pixels) for one in views)
