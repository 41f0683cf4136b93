from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from sonolock.core.errors import InvalidInputError
from sonolock.sources import open_source
from tests.sources.makers import pixels_of, shades, write_dicom, write_video

KINDS = [
    ("a.mp4", "libx264"),
    ("a.MKV", "libx264"),
    ("a.avi", "libx264"),
    ("a.avi", "mpeg4"),
    ("a.mpeg", "mpeg2video"),
    ("a.ts", "libx264"),
]


@pytest.mark.parametrize(("name", "codec"), KINDS)
def test_every_start_gives_the_frames_that_a_plain_decoder_numbers_so(tmp_path, name, codec):
    path = write_video(tmp_path / name, shades(), codec)
    with av.open(str(path)) as video:
        expected = np.array([frame.to_ndarray(format="gray") for frame in video.decode(video=0)])
    source = open_source(path, spacing_mm=0.4)
    assert (source.info.frames, source.info.fps) == (12, pytest.approx(25))
    for start in range(12):
        assert np.array_equal(pixels_of(source, start), expected[start:])
    assert [f.captured_at_s for f in source.frames()] == pytest.approx(np.arange(12) / 25)


def test_uneven_timing_is_kept_unless_a_flag_overrides_it(tmp_path):
    times_ms = [0, 40, 120, 160, 400]
    path = write_video(tmp_path / "a.mkv", shades(5), times_ms=times_ms)
    assert [open_source(path).time_of(n) for n in range(5)] == pytest.approx(
        np.divide(times_ms, 1e3)
    )
    assert open_source(path, fps=10).time_of(4) == 0.4


def test_a_bare_stream_has_no_rate(tmp_path):
    info = open_source(write_video(tmp_path / "a.h264", shades())).info
    assert (info.frames, info.fps) == (12, None)


def test_a_turned_video_is_read_as_players_show_it(tmp_path):
    source = open_source(write_video(tmp_path / "a.mp4", shades(), rotation=90))
    assert source.info.size_px == (48, 64)
    assert np.abs(pixels_of(source)[0] - np.rot90(shades()[0]).astype(int)).max() < 5


WIDE = {
    "a.mp4": lambda path: write_video(path, shades(), aspect=Fraction(16, 15)),
    "a.mkv": lambda path: write_video(path, shades(), aspect=Fraction(16, 15)),
    "turned.mp4": lambda path: write_video(path, shades(), aspect=Fraction(15, 16), rotation=90),
    "a.dcm": lambda path: write_dicom(path, shades(), PixelAspectRatio=[15, 16]),
    "a.tif": lambda path: Image.fromarray(shades()[0]).save(path, dpi=(150, 160)),
}


@pytest.mark.parametrize("name", WIDE)
def test_one_spacing_is_refused_for_pixels_that_are_not_square(tmp_path, name):
    WIDE[name](path := tmp_path / name)
    with pytest.raises(InvalidInputError, match=r"16:15.* 0.3,0.2812 if .* 0.32,0.3 if"):
        open_source(path, 0.3)
    assert "16:15" in open_source(path).info.spacing_problem
    assert open_source(path, (0.32, 0.3)).info.spacing_mm == (0.32, 0.3)


def test_a_colon_in_a_name_is_no_protocol(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", shades()).rename(tmp_path / "scan:1.mp4")
    monkeypatch.chdir(tmp_path)
    assert open_source("scan:1.mp4").info.frames == 12
