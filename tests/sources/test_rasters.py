"""Plus sequences, volumes and masks."""

import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.frame import Geometry
from sonolock.sources import open_source, rasters
from sonolock.sources.volumes import read_mask, write_mask, write_volume
from tests.sources.makers import pictures, pixels_of, write_plus

SUFFIXES = [".mha", ".mhd", ".nrrd", ".nhdr", ".nii", ".nii.gz"]
TURNED = (0.6, -0.8, 0.0, 0.8, 0.6, 0.0, 0.0, 0.0, 1.0)
GRID = Geometry((8, 7, 6), (0.5, 0.75, 1.25), (-10.0, 20.0, 3.5), TURNED)
VOLUMES = pictures(3, GRID.shape)


def assert_on_grid(geometry):
    assert geometry.size_px == GRID.size_px
    assert geometry.to_mm(np.eye(4, 3) * 5) == pytest.approx(GRID.to_mm(np.eye(4, 3) * 5), abs=1e-4)


def placed(voxels):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(GRID.spacing_mm)
    image.SetOrigin(GRID.origin_mm)
    image.SetDirection(GRID.direction)
    return image


@pytest.mark.parametrize("name", ["a.igs.mha", "a.mhd", "a.igs.nrrd"])
def test_plus_timing_spacing_and_invalid_frames(tmp_path, name):
    path = write_plus(tmp_path / name, pictures(), [0, 7.0, "nan", 7.3, 7.6], invalid={0, 2})
    source = open_source(path)
    frames = list(source.frames())
    assert source.info.invalid_frames == (0, 2)
    assert [frame.captured_at_s for frame in frames] == pytest.approx([0, 0.2, 0.35, 0.5, 0.8])
    assert frames[0].geometry.spacing_mm == (0.4, 0.3)
    valid = np.array([0, 1, 0, 1, 1], np.uint8)[:, None, None]
    assert np.array_equal([frame.pixels for frame in frames], pictures() * valid)
    assert np.array_equal(pixels_of(source, 3), pictures()[3:])


@pytest.mark.parametrize("name", ["a.mha", "a.nrrd"])
@pytest.mark.parametrize(("code", "axes"), [("UFA", 2), ("MN", 1), ("UND", (1, 2)), ("XX", ())])
def test_plus_orientation_is_brought_to_the_standard(tmp_path, name, code, axes):
    path = write_plus(tmp_path / name, np.flip(pictures(), axes), orientation=code)
    assert np.array_equal(pixels_of(open_source(path)), pictures())


def test_plus_volumes_and_a_single_frame(tmp_path):
    path = write_plus(tmp_path / "a.mha", VOLUMES[:, ::-1], orientation="MFD", spacing="1 2 3 1")
    assert np.array_equal(pixels_of(open_source(path)), VOLUMES)
    assert open_source(path).info.spacing_mm == (1, 2, 3)
    assert open_source(write_plus(tmp_path / "b.mha", pictures(1))).info.size_px == (64, 48)


def test_plus_placeholders_and_raw_lines_are_refused(tmp_path):
    path = write_plus(tmp_path / "a.mha", pictures(), spacing="1 1 1")
    with pytest.raises(InvalidInputError, match=r"1x1 is a placeholder.*--spacing"):
        open_source(path).frames()
    assert open_source(path, spacing_mm=1.0).info.spacing_mm == (1, 1)
    with pytest.raises(InvalidInputError, match="radio-frequency"):
        open_source(write_plus(path, pictures(), orientation="FM"))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("dtype", "compress"), [("u1", True), ("i2", False), ("f4", True)])
def test_a_folder_of_volumes(tmp_path, suffix, dtype, compress):
    for number, voxels in zip((8, 9, 10), VOLUMES, strict=True):
        sitk.WriteImage(placed(voxels.astype(dtype)), tmp_path / f"v{number}{suffix}", compress)
    source = open_source(tmp_path)
    assert np.array_equal(pixels_of(source), VOLUMES)
    assert_on_grid(source.geometry)
    assert source.name_of(2) == f"v10{suffix}"
    assert open_source(tmp_path, spacing_mm=0.3).geometry.origin_mm == GRID.origin_mm


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("period_s", "fps"), [(0.25, 4), (1.0, None)])
def test_one_4d_file(tmp_path, suffix, period_s, fps):
    series = sitk.JoinSeries([placed(voxels) for voxels in VOLUMES], 0.0, period_s)
    sitk.WriteImage(series, tmp_path / f"a{suffix}", True)
    source = open_source(tmp_path / f"a{suffix}")
    assert np.array_equal(pixels_of(source, 1), VOLUMES[1:])
    assert_on_grid(source.geometry)
    assert source.info.fps == fps


@pytest.mark.parametrize("frames_first", [True, False])
def test_a_slicer_sequence_in_ras(tmp_path, monkeypatch, frames_first):
    monkeypatch.setattr(rasters, "_INTERLEAVED_BYTES", 2 * 2 * VOLUMES[0].size)

    def ordered(frames, space):
        return f"{frames} {space}" if frames_first else f"{space} {frames}"

    axis, steps = 0 if frames_first else 3, "(-0.3,-0.4,0) (0.6,-0.45,0) (0,0,1.25)"
    header = (
        "NRRD0005\ntype: unsigned short\ndimension: 4\nspace: right-anterior-superior\n"
        f"sizes: {ordered(3, '8 7 6')}\nspace directions: {ordered('none', steps)}\n"
        f"kinds: {ordered('list', 'domain domain domain')}\nendian: big\nencoding: raw\n"
        "labels: " + ordered('"time"', '"" "" ""') + "\nspace origin: (10,-20,3.5)\n"
        f"axis {axis} index type:=numeric\naxis {axis} index values:=2 2.25 2.75\n\n"
    )
    stored = np.moveaxis(VOLUMES, 0, -1) if frames_first else VOLUMES
    (tmp_path / "a.seq.nrrd").write_bytes(header.encode() + stored.astype(">u2").tobytes())
    frames = list(open_source(tmp_path / "a.seq.nrrd").frames())
    assert np.array_equal([frame.pixels for frame in frames], VOLUMES)
    assert [frame.captured_at_s for frame in frames] == [0, 0.25, 0.75]
    assert_on_grid(frames[0].geometry)


def test_a_volume_on_another_grid_is_refused(tmp_path):
    write_volume(tmp_path / "1.mha", VOLUMES[0], GRID, False)
    write_volume(tmp_path / "2.mha", VOLUMES[1], Geometry(GRID.size_px, GRID.spacing_mm), False)
    with pytest.raises(InvalidInputError, match=r"2.mha lies on another grid .* origin"):
        pixels_of(open_source(tmp_path))


def test_unit_spacing_is_a_placeholder_unless_the_volume_is_placed(tmp_path):
    for origin_mm, expected in (((), None), ((5.0, 0.0, 0.0), (1, 1, 1))):
        grid = Geometry(GRID.size_px, (1.0, 1.0, 1.0), origin_mm)
        write_volume(tmp_path / "a.mha", VOLUMES[0], grid, False)
        assert open_source(tmp_path / "a.mha").info.spacing_mm == expected


def test_a_header_cannot_ask_for_endless_memory(tmp_path):
    path = write_plus(tmp_path / "a.mha", pictures())
    path.write_bytes(path.read_bytes().replace(b"64 48 5", b"900000 900000 5"))
    with pytest.raises(LimitError, match="limit"):
        open_source(path)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".MHA", ".NII.GZ", ".seg.nrrd"])
def test_a_mask_comes_back_as_it_was_written(tmp_path, suffix):
    path = tmp_path / f"mask{suffix}"
    write_mask(path, VOLUMES[0] > 200, GRID)
    voxels, geometry = read_mask(path)
    assert np.array_equal(voxels, VOLUMES[0] > 200)
    assert_on_grid(geometry)
    if suffix.islower():
        assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), voxels)


def test_a_mask_that_cannot_be_written_leaves_the_old_file(tmp_path, capfd):
    (path := tmp_path / "mask.xyz").write_text("old")
    with pytest.raises(InvalidInputError, match="cannot write"):
        write_mask(path, VOLUMES[0] > 200, GRID)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    assert capfd.readouterr() == ("", "")
