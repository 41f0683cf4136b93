import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolock.core.errors import InvalidInputError, PreconditionError
from sonolock.core.journal import EntryKind
from sonolock.core.result import HoldReason as Hold
from sonolock.core.result import Result
from sonolock.core.settings import Calibration, Purpose, SessionSettings, Window
from tests.session.rig import BOUND_MM, SETTINGS, Rig


def test_an_empty_result_holds():
    assert not Result().beam_on
    assert Result().valid_for_s == 0


def test_a_new_session_lists_all_that_is_missing():
    result = Rig(names="", window=None).step()
    assert not result.beam_on
    assert set(result.reasons) == {
        *(Hold.DISARMED, Hold.NO_REFERENCE, Hold.NO_WINDOW, Hold.TOO_FEW_TRACKING)
    }


def test_the_click_is_not_a_reference():
    rig = Rig()
    rig.arm()
    result = rig.run(1)
    assert (result.reasons, result.target) == ((Hold.NO_REFERENCE,), None)


def test_an_offline_session_never_allows_the_beam():
    rig = Rig(purpose=Purpose.OFFLINE)
    rig.zero()
    rig.arm()
    result = rig.run(5)
    assert (result.purpose, result.reasons) == (Purpose.OFFLINE, (Hold.OFFLINE,))
    assert rig.session.tick(rig.now_s + 1000) is None
    with pytest.raises(InvalidInputError, match="purpose"):
        rig.session.update(SETTINGS, rig.now_s)


@pytest.mark.parametrize(("mm", "on"), [(2.4, True), (2.6, False), (-1.4, True), (-1.6, False)])
def test_limits_are_signed_and_the_target_is_widened_by_its_bound(mm, on):
    result = Rig().gating().step(mm)
    assert result.target.image_mm == pytest.approx((0, mm))
    assert result.reasons == (() if on else (Hold.OUT_OF_WINDOW,))
    assert result.beam_on == on


def test_coming_back_takes_the_dwell_time_and_no_arming():
    rig = Rig().gating()
    rig.run(10, breath_mm=8)
    assert [rig.step(0).reasons for _ in range(6)] == [(Hold.DWELL,)] * 4 + [()] * 2


def test_a_tick_never_turns_the_beam_on():
    rig = Rig(dwell_s=0.06).gating()
    rig.step(8)
    rig.step(0)
    assert rig.session.tick(rig.now_s + 0.1) is None
    assert rig.session.status.beam_on_s == pytest.approx(0.4, abs=0.06)


def test_the_out_of_tolerance_time_covers_a_breath():
    rig = Rig(out_of_tolerance_s=0.12).gating()
    results = [rig.step(8) for _ in range(3)]
    assert all(result.beam_on for result in results)
    assert results[-1].valid_for_s == pytest.approx(0.02)
    assert rig.session.tick(rig.now_s + 0.03).reasons == (Hold.OUT_OF_WINDOW,)


def test_the_out_of_tolerance_time_never_covers_a_fault():
    rig = Rig(out_of_tolerance_s=5).gating()
    assert rig.step(8).beam_on
    rig.patient.hidden = {"a"}
    assert rig.step().reasons == (Hold.TOO_FEW_TRACKING,)
    rig.patient.hidden = set()
    assert rig.step().reasons == (Hold.OUT_OF_WINDOW,)


def test_prediction_holds_before_the_target_leaves():
    rig = Rig(horizon_s=0.3)
    rig.zero()
    rig.arm()
    results = [rig.step(10 * math.sin(math.pi * n / 80) ** 4) for n in range(800)][400:]
    early = [r for r in results if r.reasons == (Hold.PREDICTED_OUT_OF_WINDOW,)]
    assert early
    assert all(r.predicted_target.image_mm[1] > r.target.image_mm[1] for r in early)
    on = [n for n, result in enumerate(results[:-6]) if result.beam_on]
    assert len(on) > 80
    assert max(results[n + 6].target.image_mm[1] for n in on) < 3


def test_the_horizon_makes_up_for_the_scanners_delay():
    def ahead(**settings):
        rig = Rig(**settings)
        return [rig.step(math.sin(n / 10)) for n in range(50)][-1]["a"].prediction.position_mm

    assert ahead(horizon_s=0.125, scanner_delay_s=0.125) == ahead(horizon_s=0.25)
    assert Rig().step()["a"].prediction is None


@pytest.mark.parametrize(("quorum", "reasons"), [(0, (Hold.TOO_FEW_AGREEING,)), (2, ())])
def test_a_stray_landmark_is_outvoted(quorum, reasons):
    rig = Rig("abc", quorum=quorum).gating()
    rig.patient.lead_astray("b", 5)
    result = rig.step()
    assert result.reasons == reasons
    assert result.target.image_mm == pytest.approx((0, 0))


def test_of_two_that_disagree_neither_is_believed():
    rig = Rig("ab", quorum=1).gating()
    rig.patient.lead_astray("b", 5)
    result = rig.step()
    assert (result.reasons, result.target) == ((Hold.TOO_FEW_AGREEING,), None)


EDITS = {
    "add": lambda rig: rig.seed("c"),
    "re-seed": lambda rig: rig.seed("a"),
    "remove": lambda rig: rig.session.remove("b", rig.now_s),
    "settings": lambda rig: rig.session.update(replace(SETTINGS, dwell_s=0.1), rig.now_s),
    "zero": lambda rig: rig.session.zero_here(0.2, rig.now_s),
    "reference": lambda rig: rig.session.set_reference(rig.session.status.reference, rig.now_s),
    "reconnect": lambda rig: rig.session.reconnect(rig.now_s),
    "disarm": lambda rig: rig.session.disarm(rig.now_s),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_change_latches_until_the_new_revision_is_armed(edit):
    rig = Rig("ab").gating()
    revision = rig.step().revision
    EDITS[edit](rig)
    assert rig.session.tick(rig.now_s).reasons == (Hold.DISARMED,)
    assert rig.run(1).reasons == (Hold.DISARMED,)
    with pytest.raises(PreconditionError, match="revision"):
        rig.session.arm(revision, rig.now_s)
    rig.arm()
    assert not rig.step().beam_on
    assert rig.run(0.5).beam_on


def test_the_duty_cycle_is_of_the_time_armed():
    rig = Rig(dwell_s=0).gating()
    for _ in range(10):
        rig.run(3, breath_mm=8)
        rig.run(1, breath_mm=0)
    status = rig.session.status
    assert status.beam_on_s / status.armed_s == pytest.approx(0.25, abs=0.02)


def test_the_journal_has_changes_drops_and_authors_on_both_clocks():
    rig = Rig().gating()
    edits = [entry for entry in rig.journal if entry.kind is EntryKind.EDIT]
    assert [entry.detail.split()[0] for entry in edits] == ["opened", "added", "zeroed", "armed"]
    assert {entry.author for entry in edits[1:]} == {"ops"}
    rig.journal.clear()
    assert rig.run(0.5, breath_mm=8, dropped=2).dropped == 20
    rig.session.close(rig.now_s)
    gate = [entry for entry in rig.journal if entry.kind is EntryKind.GATE]
    assert (gate[0].beam_on, gate[0].reasons) == (False, (Hold.OUT_OF_WINDOW,))
    assert len(gate) == 2
    assert gate[0].utc_s - 1.8e9 == pytest.approx(gate[0].monotonic_s - 100, abs=1e-3)
    drops = [entry.detail for entry in rig.journal if entry.kind is EntryKind.DROPS]
    assert drops == ["2 dropped, 2 in all", "18 dropped, 20 in all"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: SessionSettings(horizon_s=1.1),
        lambda: SessionSettings(dwell_s=math.nan),
        lambda: SessionSettings(purpose="clinical"),
        lambda: replace(SETTINGS, frame_period_s=0.5),
        lambda: Window((0, 0), (1, math.nan)),
        lambda: Window((0, 2), (1, 1)),
        lambda: Window((-math.inf,) * 2, (math.inf,) * 2),
        lambda: Calibration((0.4, 0, 0, 0, 0, 0.4, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1)),
        lambda: Calibration((math.nan,) * 16),
    ],
)
def test_senseless_settings_are_refused(make):
    with pytest.raises(InvalidInputError):
        make()


EVENTS = st.one_of(
    st.tuples(st.just("breathe"), st.sampled_from([0, 0, 1, 2.9, 8])),
    st.tuples(st.just("stamp"), st.sampled_from([-9, -0.3, 0.04, 2, 1e9])),
    st.tuples(st.just("wait"), st.sampled_from([0.2, 4])),
    st.tuples(st.just("hide"), st.sampled_from(["", "", "a", "ab"])),
    st.tuples(st.just("edit"), st.sampled_from(["add", "re-seed", "reconnect", "settings"])),
    st.just(("arm", None)),
)


@given(st.lists(EVENTS, max_size=25))
def test_whatever_happens_the_beam_is_on_only_when_all_is_well(events):
    rig = Rig("ab", dwell_s=0).gating()
    for kind, value in events:
        if kind == "breathe":
            rig.patient.breath_mm = value
        elif kind == "wait":
            rig.now_s += value
        elif kind == "hide":
            rig.patient.hidden = set(value)
        elif kind == "edit":
            EDITS[value](rig)
        elif kind == "arm":
            rig.arm()
        result = rig.step(offset_s=value if kind == "stamp" else 0)
        assert result.beam_on == (not result.reasons)
        if result.beam_on:
            assert rig.session.status.armed
            assert not rig.patient.hidden
            assert rig.patient.breath_mm + BOUND_MM <= 3
            assert 0 < result.valid_for_s <= 0.151
