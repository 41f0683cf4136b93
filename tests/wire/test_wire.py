import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.observation import Mask, State
from sonolock.core.result import Displacement, HoldReason, Landmark, Prediction, Result
from sonolock.core.settings import Calibration, Purpose, SessionSettings, Window
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire import frames
from sonolock.wire.frames import Assembler, in_chunks
from sonolock.wire.results import decode_result, encode_result
from sonolock.wire.sessions import decode_settings, encode_settings

ROOT = Path(__file__).parents[2]


def test_the_stubs_are_fresh(tmp_path):
    subprocess.run([sys.executable, ROOT / "proto/generate.py", tmp_path], check=True)
    made, kept = (
        {file.name: file.read_text() for file in (folder / "sonolock/v1").glob("*_pb2*")}
        for folder in (tmp_path, ROOT / "proto")
    )
    assert made == kept, "run `python proto/generate.py`"


@pytest.mark.skipif(not shutil.which("buf"), reason="buf is not installed")
def test_buf_lint():
    assert subprocess.run(["buf", "lint"], cwd=ROOT).returncode == 0


def test_a_result_survives_the_wire():
    seen = Landmark(
        State.TRACKING, (0, 0), (1, 2), 0.0, 3, None, (4, 5, 6), Prediction((7, 8), (9, 1), 2)
    )
    shifts = Displacement((1, 2), None, 3), Displacement((4, 5), (6, 7, 8), 9)
    landmarks = {"b": seen, "a": Landmark()}
    result = Result(
        False,
        tuple(HoldReason),
        "why",
        Purpose.LIVE,
        1,
        2,
        3,
        0.0,
        4,
        5,
        landmarks,
        *shifts,
        (0, 0, 1),
        6,
        7,
    )
    assert decode_result(encode_result(result)) == result
    assert list(decode_result(encode_result(result)).landmarks) == ["b", "a"]


def test_zero_and_unknown_values_mean_lost_and_hold():
    assert decode_result(pb.Result()) == Result()
    assert decode_result(pb.Result(landmarks=[{"name": "a", "state": 9}]))["a"] == Landmark()
    assert not decode_result(pb.Result(beam_on=True)).beam_on
    assert not decode_result(pb.Result(beam_on=True, purpose=pb.PURPOSE_LIVE, reasons=[99])).beam_on


def test_a_mask_takes_one_bit_a_voxel():
    mask = Mask((1, 2, 3), np.random.default_rng(0).random((3, 5, 7)) < 0.5)
    message = encode_result(Result(landmarks={"target": Landmark(mask=mask)}))
    assert len(message.landmarks[0].mask.bits) == 14
    back = decode_result(message)["target"].mask
    assert np.array_equal(back.to_full((9, 9, 9)), mask.to_full((9, 9, 9)))


def test_settings_survive_and_absent_ones_take_their_defaults():
    window, calibration = Window((-1, -2, -np.inf), (1, 2, 3)), Calibration(np.eye(4), (), 0.5)
    settings = SessionSettings(Purpose.LIVE, dwell_s=0, window=window, calibration=calibration)
    assert decode_settings(encode_settings(settings)) == settings
    assert decode_settings(pb.SessionSettings()) == SessionSettings()


def volume(value):
    pixels = (np.arange(60, dtype=np.uint8) + value).reshape(3, 4, 5)
    geometry = Geometry((5, 4, 3), (1, 2, 3), (4, 5, 6), (0, 1, 0, 1, 0, 0, 0, 0, 1))
    return Frame(pixels, geometry, value, np.eye(4))


def chunks_of(frame):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "CHUNK_BYTES", 25)
        return [pb.TrackFrameRequest.FromString(data).frame for data in in_chunks(frame)]


@given(st.lists(st.integers(0, 2), max_size=8))
def test_after_any_muddle_of_chunks_the_next_frame_is_whole(order):
    assembler, stray = Assembler(), chunks_of(volume(1))
    for index in order:
        with contextlib.suppress(InvalidInputError):
            assembler.add(stray[index])
    *early, frame = map(assembler.add, chunks_of(volume(100)))
    assert early == [None, None]
    assert np.array_equal(frame.pixels, volume(100).pixels)
    assert (frame.geometry, frame.captured_at_s) == (volume(100).geometry, 100)
    assert np.array_equal(frame.probe_to_room, np.eye(4))


def test_a_missing_chunk_or_a_refused_frame_raises_once():
    first, middle, last = chunks_of(volume(1))
    assembler = Assembler()
    assembler.add(first)
    with pytest.raises(InvalidInputError, match="60 bytes of pixels, not 35"):
        assembler.add(last)

    def refuse(geometry):
        raise LimitError

    assembler = Assembler(refuse)
    with pytest.raises(LimitError):
        assembler.add(first)
    assert (assembler.add(middle), assembler.add(last)) == (None, None)
    with pytest.raises(InvalidInputError, match="starts with its geometry"):
        assembler.add(last)
