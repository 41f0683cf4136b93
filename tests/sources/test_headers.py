"""The units, axes and kinds of content that NRRD, NIfTI and MetaImage headers state."""

import nibabel
import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.sources import open_source
from sonolock.sources.volumes import write_volume
from tests.sources.makers import pictures, pixels_of, write_nrrd

FRAMES = pictures(4, (6, 8))
STEPS = "(0.4, 0, 0) (0, 0.3, 0) (0, 0, 1)"


@pytest.mark.parametrize(
    ("label", "unit", "values", "fps"),
    [
        ("time", "ms", "0 50 100 150", 20),
        ("TriggerTime", "µs", "0 5e4 1e5 15e4", 20),
        ("time", "s", "0 2 4 6", 0.5),
        ("time", "s", "0 0.05 0.05 0.15", 20),
        ("time", "", "0 0.05 0.1 0.15", 20),
        ("time", "", "0 50 100 150", None),
        ("time", "s", "0 1 2 3", None),
        ("time", "%", "0 0.25 0.5 0.75", None),
        ("frame", "", "0 0.25 0.5 0.75", None),
    ],
)
def test_the_unit_of_a_slicer_index(tmp_path, label, unit, values, fps):
    path = write_nrrd(
        tmp_path / "a.seq.nrrd",
        FRAMES[:, np.newaxis],
        f"space directions: {STEPS} none\nkinds: domain domain domain list",
        f'labels: "" "" "" "{label}"\nunits: "" "" "" "{unit}"',
        f"axis 3 index type:=numeric\naxis 3 index values:={values}",
    )
    assert open_source(path).info.fps == pytest.approx(fps)


@pytest.mark.parametrize("axis", [1, 4])
def test_a_slicer_sequence_in_colour(tmp_path, axis):
    def with_frames(entry, *space):
        return " ".join([entry, *space] if axis == 1 else [*space, entry])

    rgb = np.repeat(FRAMES[:, np.newaxis, ..., np.newaxis], 3, -1)
    path = write_nrrd(
        tmp_path / "a.seq.nrrd",
        np.moveaxis(rgb, 0, 4 - axis),
        f"space directions: none {with_frames('none', STEPS)}",
        f"kinds: RGB-color {with_frames('list', 'domain domain domain')}",
        'labels: "" ' + with_frames('"time"', '"" "" ""'),
        f"axis {axis} index type:=numeric\naxis {axis} index values:=0 0.05 0.1 0.15",
    )
    source = open_source(path)
    assert (source.info.spacing_mm, source.info.fps) == ((0.4, 0.3), pytest.approx(20))
    assert np.array_equal(pixels_of(source), FRAMES)


def test_the_units_of_a_nrrds_axes(tmp_path):
    path = write_nrrd(tmp_path / "a.nrrd", FRAMES, "spacings: 400 0.03 50", 'units: "µm" "cm" "ms"')
    info = open_source(path).info
    assert (info.frames, info.fps, info.spacing_mm) == (4, 20, pytest.approx((0.4, 0.3)))
    placed = "space directions: (0.04,0,0) (0,0.03,0) (0,0,0.05)\nspace origin: (1,2,3)"
    geometry = open_source(write_nrrd(path, FRAMES, placed, 'space units: "cm" "cm" "cm"')).geometry
    assert (*geometry.spacing_mm, *geometry.origin_mm) == pytest.approx((0.4, 0.3, 0.5, 10, 20, 30))
    write_nrrd(path, FRAMES, placed, 'space units: "deg" "deg" "mm"')
    assert "stated in 'deg'" in open_source(path).info.spacing_problem


def test_the_unit_of_a_metaimage(tmp_path):
    write_volume(path := tmp_path / "a.mha", FRAMES, Geometry((8, 6, 4), (0.04, 0.03, 0.05)), False)
    path.write_bytes(path.read_bytes().replace(b"DimSize", b"DistanceUnits = cm\nDimSize"))
    assert open_source(path).info.spacing_mm == pytest.approx((0.4, 0.3, 0.5))


@pytest.mark.parametrize(
    ("units", "steps", "fps"),
    [
        (("mm", "msec"), (0.4, 50), 20),
        (("meter", "sec"), (0.0004, 2), 0.5),
        (("micron", "usec"), (400, 5e4), 20),
        (("mm", "sec"), (0.4, 250), None),
        (("mm", "hz"), (0.4, 0.5), None),
    ],
)
def test_the_units_of_a_nifti(tmp_path, units, steps, fps):
    image = nibabel.Nifti1Image(pictures(3, (4, 6, 8)).T, np.diag([steps[0]] * 3 + [1]))
    image.header.set_xyzt_units(*units)
    image.header["pixdim"][4] = steps[1]
    nibabel.save(image, tmp_path / "a.nii")
    info = open_source(tmp_path / "a.nii").info
    assert (info.spacing_mm, info.fps) == (pytest.approx([0.4] * 3), pytest.approx(fps))


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
@pytest.mark.parametrize("third_step", [1.0, 0.05, 0.5])
def test_a_cine_that_is_stored_as_one_3d_image(tmp_path, suffix, third_step):
    path = tmp_path / f"a{suffix}"
    write_volume(path, FRAMES, Geometry((8, 6, 4), (0.3, 0.25, third_step)), True)
    assert open_source(path, fps=20).info.size_px == (8, 6, 4)
    assert np.array_equal(pixels_of(open_source(path, (0.3, 0.25))), FRAMES)
    info = open_source(path, landmarks_px=[(4, 3)]).info
    if third_step == 0.5:
        assert info.size_px == (8, 6, 4)
    else:
        assert (info.frames, info.fps, info.spacing_mm) == (4, None, pytest.approx((0.3, 0.25)))


def test_a_reconstructed_volume_from_plus_is_no_sequence(tmp_path):
    lines = f"space directions: {STEPS}", "kinds: domain domain list"
    assert open_source(write_nrrd(tmp_path / "a.nrrd", FRAMES, *lines)).info.size_px == (8, 6, 4)


META = "NDims = 3\nDimSize = {}\nElementType = {}\n{}\nElementDataFile = {}\n"
NRRD = "NRRD0004\ndimension: 3\nsizes: {}\ntype: uint8\nencoding: {}\n{}\n\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.mha", META.format("0 0 1", "MET_OTHER", "Seq_Frame0000_A = 0", "LOCAL"), "no images"),
        ("a.nrrd", NRRD.format("0 0 1", "raw", "Seq_Frame0000_Timestamp:=0"), "no images"),
        ("a.mha", META.format("1 1 1", "MET_UCHAR", "BinaryData = False", "LOCAL"), "as text"),
        ("a.mhd", META.format("1 1 1", "MET_UCHAR", "", "LIST"), "several files"),
        ("a.nrrd", NRRD.format("1 1 1", "ascii", "") + "7", "encoded as ascii"),
    ],
)
def test_a_sound_file_that_cannot_be_used_is_not_called_damaged(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InvalidInputError, match=cause) as caught:
        open_source(tmp_path / name)
    assert "damaged" not in str(caught.value)
