"""A damaged file gives one line that names it, and no decoder prints anything beside it."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from PIL import Image

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.core.frame import Geometry
from sonolock.sources import open_source
from sonolock.sources.volumes import write_volume
from tests.sources.makers import pictures, pixels_of, shades, write_dicom, write_plus, write_video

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
        for packing in (None, "deflated", "rle", "jpeg", "jpeg2000", "lossless jpeg")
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


def pages(path, **options):
    first, *others = map(Image.fromarray, FRAMES[:3, :8, :8])
    first.save(path, save_all=True, append_images=others, **options)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.tif", lambda path: pages(path, compression="tiff_lzw")),
        ("a.gif", pages),
        ("a.mpg", lambda path: write_video(path, shades(60), "mpeg2video")),
        ("a.ts", lambda path: write_video(path, shades(6))),
        (
            "a.m2ts.mts",
            lambda path: write_video(path, shades(6), options={"mpegts_m2ts_mode": "1"}),
        ),
    ],
)
def test_a_cut_file_does_not_pass_for_a_shorter_one(tmp_path, name, write):
    write(path := tmp_path / name)
    whole, frames = path.read_bytes(), pixels_of(open_source(path))
    # Odd lengths: a stream that is cut between two packets is a whole, shorter stream.
    for length in range(1, len(whole), 2 * (len(whole) // 200)):
        path.write_bytes(whole[:length])
        with suppress(InvalidInputError):
            assert np.array_equal(pixels_of(open_source(path)), frames), length


def test_no_byte_of_a_lossless_jpeg_header_can_end_the_process(tmp_path, capfd):
    path = write_dicom(tmp_path / "a.dcm", FRAMES[:1], packing="lossless jpeg")
    whole, refused = path.read_bytes(), 0
    start = whole.index(b"\xff\xd8\xff")
    for at, value in product(range(start, start + 80), (0, 3, 255)):
        path.write_bytes(whole[:at] + bytes([value]) + whole[at + 1 :])
        try:
            assert pixels_of(open_source(path)).shape == FRAMES[:1].shape
        except InvalidInputError:
            refused += 1
    assert refused > 50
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
