"""The gate in breath-hold, on a scripted patient."""

import math
from dataclasses import replace

import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.core.journal import EntryKind
from sonolock.core.result import HoldReason as Hold
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.motion.steadiness import Ending, Steadiness
from tests.session.rig import PERIOD_S, Rig


def armed(names="a", **changes):
    rig = Rig(names, **{"breath_hold": True} | changes)
    rig.zero()
    rig.arm()
    return rig


def holding(names="a", **changes):
    rig = armed(names, **changes)
    assert rig.run(5, 0).beam_on
    return rig


def play(rig, seconds, breath_mm):
    return [rig.step(breath_mm(t)) for t in np.arange(0, seconds, PERIOD_S)]


def figures(rig):
    return [entry.figures for entry in rig.journal if entry.kind is EntryKind.BREATH_HOLD]


@pytest.mark.parametrize(("period_s", "depth_mm"), [(3, 12), (5, 12), (6, 5)])
def test_a_breath_that_rests_in_the_window_gets_no_beam_and_never_latches(period_s, depth_mm):
    def breath_mm(time_s):
        return depth_mm * math.sin(math.pi * time_s / period_s) ** 4

    assert any(r.beam_on for r in play(armed(breath_hold=False), period_s, breath_mm))
    rig = armed()
    assert all(r.reasons[-1] is Hold.NO_BREATH_HOLD for r in play(rig, 2.5 * period_s, breath_mm))
    assert rig.session.status.armed
    assert not figures(rig)


def test_the_beam_comes_after_the_steady_time_and_the_dwell_time():
    results = play(armed(steady_s=2), 3, lambda _: 1.0)
    expected = [(Hold.NO_BREATH_HOLD,)] * 40 + [(Hold.DWELL,)] * 4 + [()] * 16
    assert [result.reasons for result in results] == expected
    assert results[39].breath_hold is None
    assert [r.breath_hold.length_s for r in results[40:]] == pytest.approx(np.arange(40, 60) / 20)


def test_a_release_ends_the_beam_while_the_target_is_still_in_the_window():
    rig = holding()
    assert rig.step(0.9).beam_on
    assert rig.step(1.1).reasons == (Hold.NO_BREATH_HOLD,)
    assert not rig.run(3.9, 0).beam_on
    assert [one["ending"] for one in figures(rig)] == ["moved"]


def test_a_slow_drift_ends_the_beam():
    results = play(holding(), 11, lambda time_s: 0.1 * time_s + 0.001)
    assert [result.beam_on for result in results] == [True] * 200 + [False] * 20


def test_the_out_of_tolerance_time_counts_from_the_release():
    rig = holding(out_of_tolerance_s=0.22)
    results = [rig.step(mm) for mm in (1.5, 0, 8, 0, 0, 0, 0)]
    assert [result.beam_on for result in results] == [True] * 5 + [False] * 2
    assert results[4].valid_for_s == pytest.approx(0.02)


def test_a_breath_hold_at_the_wrong_level_is_shown_but_gets_no_beam():
    result = armed().run(5, 6)
    assert result.reasons == (Hold.OUT_OF_WINDOW,)
    assert result.breath_hold.level_mm == pytest.approx((0, 6))


@pytest.mark.parametrize(("lost_s", "resumes"), [(0.5, True), (1.5, False)])
def test_a_breath_hold_survives_only_a_short_loss(lost_s, resumes):
    rig = holding("abc")
    rig.patient.hidden = {"c"}
    during = rig.run(lost_s)
    assert (during.beam_on, during.breath_hold) == (False, None)
    rig.patient.hidden = set()
    assert rig.run(0.3).beam_on == resumes
    assert [one["ending"] for one in figures(rig)] == ([] if resumes else ["unseen"])


def test_a_frozen_picture_is_no_breath_hold():
    rig = armed(latch_after_s=60)
    assert Hold.FROZEN_IMAGE in rig.run(5, pixels=rig.frame().pixels).reasons
    assert rig.run(1).reasons == (Hold.NO_BREATH_HOLD,)


def test_an_edit_starts_the_wait_again():
    rig = holding()
    rig.session.update(replace(rig.session.settings, steady_s=1), rig.now_s)
    rig.arm()
    assert not rig.run(1).beam_on
    assert rig.run(0.3).beam_on


def test_the_journal_has_each_breath_holds_figures():
    rig, times_s = armed(), np.arange(0, 8, PERIOD_S)
    levels_mm = 1 + 0.05 * times_s + 0.2 * np.sin(7 * times_s)
    for mm in (*levels_mm, 9):
        rig.step(mm)
    first_beam_s = rig.session.status.beam_on_s
    rig.run(6.05, -1)
    rig.session.close(rig.now_s)
    first, second = figures(rig)
    assert first == pytest.approx(
        {
            "length_s": 7.95,
            "level_x_mm": 0,
            "level_y_mm": levels_mm.mean(),
            "stability_mm": levels_mm.std(),
            "drift_mm": np.polyfit(times_s, levels_mm, 1)[0] * 7.95,
            "beam_on_s": first_beam_s,
            "ending": "moved",
        }
    )
    assert (first_beam_s, second["beam_on_s"]) == pytest.approx((3.8, 1.8))
    assert rig.journal[-1].detail == (
        "held for 6.0 s at (+0.0, -1.0) mm, stability 0.00 mm, drift 0.00 mm, "
        "beam on for 1.8 s, until the session was disarmed"
    )


def test_without_the_mode_nothing_is_measured():
    rig = Rig().gating()
    assert rig.run(5).breath_hold is None
    rig.session.close(rig.now_s)
    assert not figures(rig)


def test_frames_that_could_hide_a_breath_show_no_breath_hold():
    slow, quick = Steadiness(4, 1), Steadiness(4, 1)
    for number in range(10):
        slow.update(3.0 * number, (0.0, 0.0, 0.0))
        quick.update(1.0 * number, (0.0, 0.0, 0.0))
    assert slow.breath_hold is None
    assert quick.update(5.0, (0.0, 0.0, 0.0)).ending is Ending.UNSEEN


@pytest.mark.parametrize("changes", [{"steady_s": 0}, {"steady_mm": math.nan}])
def test_limits_that_would_test_nothing_are_refused(changes):
    with pytest.raises(InvalidInputError, match=next(iter(changes))):
        SessionSettings(Purpose.LIVE, **changes)
