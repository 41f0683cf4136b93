"""A damaged file gives one line that names it, and no decoder prints anything beside it."""

import numpy as np
import pytest
from PIL import Image

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.core.frame import Geometry
from sonolock.sources import open_source
from sonolock.sources.volumes import write_volume
from tests.sources.makers import pictures, pixels_of, write_dicom, write_plus, write_video

FRAMES = pictures(12)
GRID = Geometry((64, 48, 12), (0.5, 0.5, 0.5))


def picture(path):
    Image.fromarray(FRAMES[0]).save(path, compression="tiff_lzw")


WRITERS = {
    **dict.fromkeys(("a.png", "a.jpg", "a.bmp", "a.tif"), picture),
    "a.npy": lambda path: np.save(path, FRAMES),
    "a.mp4": lambda path: write_video(path, FRAMES),
    "streamable.mp4": lambda path: write_video(path, FRAMES, options={"movflags": "faststart"}),
    "a.mkv": lambda path: write_video(path, FRAMES),
    "a.avi": lambda path: write_video(path, FRAMES, "mpeg4"),
    **{
        f"{packing}.dcm": lambda path, packing=packing: write_dicom(path, FRAMES, packing=packing)
        for packing in (None, "rle", "jpeg", "jpeg2000", "lossless jpeg")
    },
    **dict.fromkeys(("a.igs.mha", "a.igs.nrrd"), lambda path: write_plus(path, FRAMES)),
    **{
        f"{compress}{suffix}": lambda path, c=compress: write_volume(path, FRAMES, GRID, c)
        for suffix in (".mha", ".nrrd", ".nii", ".nii.gz")
        for compress in (False, True)
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_or_foreign_content(tmp_path, capfd, name):
    WRITERS[name](path := tmp_path / name)
    whole = path.read_bytes()
    assert len(pixels_of(open_source(path))) in (1, 12)
    capfd.readouterr()
    cuts = [whole[: round(share * len(whole))] for share in (0, 0.005, 0.3, 0.61, 0.9)]
    for content in (*cuts, b"not a scan\n" * 99):
        path.write_bytes(content)
        with pytest.raises(InvalidInputError, match=name) as caught:
            pixels_of(open_source(path))
        assert "\n" not in str(caught.value)
        assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", WRITERS)
def test_flipped_bytes_give_frames_or_our_own_error(tmp_path, capfd, name):
    WRITERS[name](path := tmp_path / name)
    whole, rng = np.fromfile(path, np.uint8), np.random.default_rng(0)
    capfd.readouterr()
    for reach in (300, 1000, len(whole)) * 5:
        damaged = whole.copy()
        damaged[rng.integers(0, min(reach, len(whole)), 3)] = rng.integers(0, 256, 3)
        damaged.tofile(path)
        try:
            source = open_source(path)
            assert len(pixels_of(source)) == source.info.frames
        except SonolockError as error:
            assert "\n" not in str(error)  # noqa: PT017
    assert capfd.readouterr() == ("", "")


def test_what_is_no_scan(tmp_path):
    (tmp_path / "notes.txt").write_text("day 1")
    write_plus(tmp_path / "a.mhd", FRAMES).with_suffix(".zraw").unlink()
    (tmp_path / "empty").mkdir()
    for name, cause in (
        ("absent.mp4", "does not exist"),
        ("notes.txt", "it is not DICOM, a video"),
        ("a.mhd", "'a.zraw', which is missing"),
        ("empty", "holds no images"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            open_source(tmp_path / name)
