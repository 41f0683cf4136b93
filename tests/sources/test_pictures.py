"""Image folders, .npy, and what all formats share: flags, start frames and grey levels."""

import numpy as np
import pytest
from PIL import Image

from sonolock.core.errors import InvalidInputError
from sonolock.sources import open_source
from tests.sources.makers import pictures, pixels_of, write_pngs


def saved(tmp_path, array):
    np.save(tmp_path / "scan.npy", array)
    return tmp_path / "scan.npy"


def test_a_folder_is_read_in_natural_order_past_strays(tmp_path):
    frames = pictures(12)
    write_pngs(tmp_path, frames, "frame{}.png")
    (tmp_path / "frame3.png").rename(tmp_path / "Frame3.PNG")
    (tmp_path / "._frame1.png").write_text("a resource fork")
    (tmp_path / "notes.txt").write_text("day 1")
    (tmp_path / "frame13.png").mkdir()
    for stray in ("preview.jpg", "frame2 copy.png"):
        Image.new("L", (8, 8)).save(tmp_path / stray)
    source = open_source(tmp_path)
    assert np.array_equal(pixels_of(source), frames)
    assert [source.name_of(n) for n in (2, 9)] == ["Frame3.PNG", "frame10.png"]


def test_names_without_a_pattern_are_all_frames(tmp_path):
    for name, frame in zip("abc", pictures(3), strict=True):
        Image.fromarray(frame).save(tmp_path / f"{name}.bmp")
    assert np.array_equal(pixels_of(open_source(tmp_path)), pictures(3))


@pytest.mark.parametrize("other", ["{:05d}_mask.png", "{:05d}.jpg"])
def test_two_series_in_a_folder_are_not_interleaved(tmp_path, other):
    write_pngs(write_pngs(tmp_path, pictures()), pictures(), other)
    with pytest.raises(InvalidInputError, match="more than one series"):
        open_source(tmp_path)


def test_a_sequence_folder_opens_its_data(tmp_path):
    write_pngs(tmp_path / "Data", pictures())
    assert open_source(tmp_path).info.frames == 5


def test_a_frame_of_another_size_is_named(tmp_path):
    write_pngs(tmp_path, [*pictures(2), pictures(1, (40, 64))[0]])
    with pytest.raises(InvalidInputError, match=r"frame 2 \(00003.png\).* 64x40 .* 64x48"):
        pixels_of(open_source(tmp_path))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "LA"])
def test_colour_becomes_luma(tmp_path, mode):
    red = Image.new("RGB", (8, 8), (255, 0, 0))
    red.convert(mode).save(tmp_path / "red.png")
    assert np.all(pixels_of(open_source(tmp_path / "red.png")) == 76)


def test_a_tiff_holds_a_sequence(tmp_path):
    first, *rest = map(Image.fromarray, pictures())
    first.save(tmp_path / "cine.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    assert np.array_equal(pixels_of(open_source(tmp_path / "cine.tif"), 2), pictures()[2:])


def test_flags_give_spacing_and_time_counts_from_the_first_frame(tmp_path):
    source = open_source(write_pngs(tmp_path, pictures()), spacing_mm=(0.4, 0.2), fps=10)
    frames = list(source.frames(start=3))
    assert [frame.captured_at_s for frame in frames] == [0.3, 0.4]
    assert frames[0].geometry.spacing_mm == (0.4, 0.2)
    assert np.array_equal(frames[0].pixels, pictures()[3])


@pytest.mark.parametrize(
    ("flags", "start", "message"),
    [
        ({"fps": 10}, 0, "--spacing"),
        ({"spacing_mm": 0.4}, 0, "--fps"),
        ({"spacing_mm": 0.4, "fps": 10}, 5, "frames 0 to 4"),
        ({"spacing_mm": 0.4, "fps": 10}, -1, "frames 0 to 4"),
        ({"spacing_mm": float("nan"), "fps": 10}, 0, "spacing must be"),
        ({"spacing_mm": (0.4, 0.4, 0.4), "fps": 10}, 0, "spacing must be 2 values"),
        ({"spacing_mm": 0.4, "fps": float("nan")}, 0, "--fps must be"),
        ({"spacing_mm": 0.4, "fps": 0}, 0, "--fps must be"),
    ],
)
def test_what_is_unknown_or_wrong_is_refused_before_reading(tmp_path, flags, start, message):
    with pytest.raises(InvalidInputError, match=message):
        open_source(write_pngs(tmp_path, pictures()), **flags).frames(start)


@pytest.mark.parametrize(
    "stored",
    [
        lambda a: a,
        np.asfortranarray,
        lambda a: np.stack([a] * 3, -1),
        lambda a: a.astype(np.uint16),
        lambda a: a.astype(">u2") * np.array(16, ">u2"),
        lambda a: a.astype(np.uint16) * 257,
        lambda a: a.astype(np.int16) - 128,
        lambda a: a.astype(np.uint16) + 32768,
        lambda a: a.astype(np.float32) / 255,
        lambda a: a.astype(np.float64),
        lambda a: a / 4 - 64,
    ],
)
def test_any_sample_type_gives_the_same_8_bits(tmp_path, stored):
    source = open_source(saved(tmp_path, stored(pictures())))
    assert np.array_equal(pixels_of(source, 1), pictures()[1:])


def test_grey_levels_depend_on_neither_later_frames_nor_the_start(tmp_path):
    frames = pictures().astype(np.uint16) * 4
    frames[0] = 0
    frames[3, 0, 0] = 60_000
    expected = np.minimum(frames // 4, 255)
    for start in (0, 3):
        source = open_source(saved(tmp_path, frames))
        assert np.array_equal(pixels_of(source, start), expected[start:])


def test_16_bit_png(tmp_path):
    write_pngs(tmp_path, pictures().astype(np.uint16) * 257)
    assert np.array_equal(pixels_of(open_source(tmp_path)), pictures())


def test_a_nan_is_refused_with_its_frame(tmp_path):
    frames = pictures().astype(np.float32)
    frames[3, 5, 5] = np.nan
    with pytest.raises(InvalidInputError, match=r"frame 3 of .* NaN"):
        pixels_of(open_source(saved(tmp_path, frames)))


def test_four_axes_are_volumes(tmp_path):
    source = open_source(saved(tmp_path, pictures(2, (6, 7, 8))), spacing_mm=0.5, fps=4)
    assert source.info.size_px == (8, 7, 6)
    assert next(source.frames()).geometry.spacing_mm == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    "array", [np.zeros(9), np.zeros((0, 8, 8)), np.zeros((2, 8, 8), complex), np.array([{}, {}])]
)
def test_other_arrays_are_refused_and_nothing_is_unpickled(tmp_path, array):
    with pytest.raises(InvalidInputError, match=r"scan\.npy"):
        open_source(saved(tmp_path, array))
