from dataclasses import replace

import pytest

from sonolock.core.errors import DeviceError, InvalidInputError, NotFoundError, PreconditionError
from sonolock.core.frame import Geometry
from sonolock.core.observation import State
from sonolock.core.result import HoldReason as Hold
from sonolock.core.settings import Purpose
from tests.session.rig import GEOMETRY, Rig


@pytest.fixture
def rig():
    return Rig("ab").gating()


def test_a_moment_of_doubt_recovers_and_a_long_loss_latches(rig):
    for seconds, reasons in ((2.5, ()), (3.5, (Hold.DISARMED,))):
        rig.patient.hidden = {"b"}
        assert rig.step().reasons == (Hold.TOO_FEW_TRACKING,)
        rig.run(seconds)
        rig.patient.hidden = set()
        assert rig.run(0.5).reasons == reasons


@pytest.mark.parametrize(
    "late", [{"working_s": 0.3}, {"offset_s": -0.04, "age_s": 0.04, "working_s": 0.22}]
)
def test_a_late_result_is_stale(rig, late):
    result = rig.step(**late)
    assert Hold.STALE_FRAME in result.reasons
    assert result.age_s > 0.25


def test_a_result_is_valid_until_it_is_stale_or_the_stream_is_silent():
    assert Rig().gating().step().valid_for_s == pytest.approx(0.15)
    rig = Rig(scanner_delay_s=0.15).gating()
    result = rig.step(working_s=0.02)
    assert (result.age_s, result.valid_for_s) == pytest.approx((0.17, 0.08))
    assert rig.session.tick(rig.now_s + 0.101).reasons == (Hold.STALE_FRAME,)


def test_lag_that_grows_on_the_way_becomes_age(rig):
    results = [rig.step(offset_s=-0.002 * n) for n in range(140)]
    assert results[50].age_s == pytest.approx(0.1, abs=0.005)
    assert results[-1].reasons == (Hold.STALE_FRAME,)


def test_a_slow_first_frame_is_no_leap():
    rig = Rig()
    results = [rig.step(offset_s=-0.4), *(rig.step() for _ in range(10))]
    assert all(result["a"].state is State.TRACKING for result in results)


def test_silence_is_told_without_a_frame_and_latches_if_it_lasts(rig):
    session = rig.session
    assert session.deadline_s == pytest.approx(rig.now_s + 0.15)
    assert session.tick(rig.now_s + 0.14) is None
    told = session.tick(rig.now_s + 0.16)
    assert (told.reasons, told.captured_at_s, told["a"].position_mm) == (
        (Hold.SILENCE,),
        None,
        None,
    )
    assert session.tick(rig.now_s + 0.17) is None
    assert Hold.DISARMED in session.tick(rig.now_s + 3.2).reasons


def test_the_journal_does_not_depend_on_when_ticks_come():
    def journal(ticks):
        rig = Rig().gating()
        for n in range(ticks):
            rig.session.tick(rig.now_s + n / 100)
        rig.now_s += 5
        assert rig.run(1).reasons == (Hold.DISARMED,)
        return [replace(entry, sequence=0) for entry in rig.journal]

    assert journal(0) == journal(400)


def test_a_frozen_image_holds_even_while_a_clock_on_it_runs(rig):
    pixels, results = rig.frame().pixels, []
    for n in range(8):
        pixels[-1, -1] = n
        results.append(rig.step(pixels=pixels))
    assert results[3].beam_on
    assert results[-1].reasons == (Hold.FROZEN_IMAGE,)
    assert rig.run(0.5).beam_on


def test_a_frozen_image_stays_frozen_through_a_moment_of_doubt(rig):
    pixels = rig.frame().pixels
    rig.run(0.5, pixels=pixels)
    rig.patient.hidden = {"a", "b", "c"}
    rig.step(pixels=pixels)
    rig.patient.hidden = set()
    assert not any(rig.step(pixels=pixels).beam_on for _ in range(10))


def test_a_first_stamp_in_nanoseconds_does_not_hide_a_frozen_image():
    rig = Rig()
    rig.step(offset_s=1.8e18)
    rig.run(1)
    assert Hold.FROZEN_IMAGE in rig.run(0.5, pixels=rig.frame().pixels).reasons


def test_one_grey_level_of_change_is_alive(rig):
    pixels = rig.frame().pixels
    for _ in range(20):
        pixels[30, 20] ^= 1
        pixels[30, 60] ^= 1
        assert rig.step(pixels=pixels).beam_on


@pytest.mark.parametrize(
    ("offset_s", "reason"),
    [
        (-0.06, Hold.TIME_WENT_BACK),
        (-1e6, Hold.TIME_WENT_BACK),
        (0.2, Hold.TIME_LEAPT_AHEAD),
        (1e12, Hold.TIME_LEAPT_AHEAD),
    ],
)
def test_one_bad_stamp_holds_and_poisons_nothing(rig, offset_s, reason):
    result = rig.step(offset_s=offset_s)
    assert (result.reasons, result["a"].state) == ((reason,), State.LOST)
    assert rig.step().reasons == (Hold.DWELL,)
    result = rig.run(0.25)
    assert result.beam_on
    assert result.age_s < 0.001


@pytest.mark.parametrize("offset_s", [-3600, 3600])
def test_a_clock_that_was_set_is_followed_but_latches(rig, offset_s):
    result = rig.run(1, offset_s=offset_s)
    assert (result.reasons, result["a"].state) == ((Hold.DISARMED,), State.TRACKING)
    times_s = rig.patient.times_s
    assert times_s == sorted(times_s)
    assert times_s[-1] - times_s[0] < 3


def test_a_feeder_may_come_back_on_another_clock(rig):
    rig.session.reconnect(rig.now_s)
    assert rig.step(offset_s=-4000)["a"].state is State.TRACKING


@pytest.mark.parametrize("other", [Geometry((128, 120), (1, 1)), Geometry((128, 128), (1, 0.99))])
def test_another_size_or_spacing_voids_landmarks_and_reference(rig, other):
    rig.geometry = other
    assert {Hold.GEOMETRY_CHANGED, Hold.DISARMED} <= set(rig.step().reasons)
    rig.geometry = GEOMETRY
    rig.arm()
    result = rig.run(0.5)
    assert Hold.GEOMETRY_CHANGED in result.reasons
    assert (result["a"].state, rig.patient.tracks) == (State.LOST, [])
    rig.seed("a")
    assert Hold.GEOMETRY_CHANGED in rig.step().reasons
    rig.seed("b")
    assert rig.step().reasons == (Hold.DISARMED, Hold.NO_REFERENCE)
    rig.gating()


@pytest.mark.parametrize(
    ("reason", "after"), [(Hold.BAD_FRAME, ()), (Hold.TRACKER_FAULT, (Hold.DISARMED,))]
)
def test_a_bad_frame_recovers_and_a_tracker_fault_latches(rig, reason, after):
    result = rig.session.reject(reason, "why", rig.now_s)
    assert (result.beam_on, result.detail) == (False, "why")
    assert reason in result.reasons
    assert rig.run(0.5).reasons == after


def test_a_tracker_that_answers_nan_has_failed(rig):
    with pytest.raises(DeviceError, match="not finite"):
        rig.step(float("nan"))


def test_closing_holds_and_frees_the_landmarks(rig):
    assert Hold.SHUTDOWN in rig.session.close(rig.now_s).reasons
    assert rig.patient.tracks == []
    with pytest.raises(PreconditionError, match="closed"):
        rig.arm()


def test_a_refused_edit_changes_nothing(rig):
    for name, point in (("a", (500, 3)), ("a", (float("nan"), 3)), ("", (3, 3)), ("a\n", (3, 3))):
        with pytest.raises(InvalidInputError):
            rig.session.seed(name, rig.frame(), point, rig.now_s)
    with pytest.raises(NotFoundError):
        rig.session.remove("z", rig.now_s)
    assert rig.step().beam_on


def test_offline_takes_sparse_repeated_and_unordered_frames():
    rig = Rig(purpose=Purpose.OFFLINE, horizon_s=0.2)
    pixels = rig.frame().pixels
    for offset_s in (0, 5, 10, 10, 3, 1e6):
        result = rig.step(offset_s=offset_s, pixels=pixels)
        assert result["a"].state is State.TRACKING
        assert result["a"].prediction.position_mm == pytest.approx(result["a"].position_mm)
