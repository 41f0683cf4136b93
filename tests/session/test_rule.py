"""The gate's rule, for any state of a session at all."""

import math
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from sonolock.core.result import Displacement, HoldReason
from sonolock.core.settings import Purpose, SessionSettings, Window
from sonolock.motion.gate import Gate
from sonolock.motion.rule import Findings, Freshness, SetUp, reasons_to_hold

SETTINGS = SessionSettings(Purpose.LIVE, window=Window((-2, -3), (2, 3)), dwell_s=0)
SET_UP = SetUp(axes=2, has_reference=True)
INSIDE = Displacement((0.0, 0.0), None, 0.5)
WELL = Findings(quorum=1, tracking=1, agreeing=1, target=INSIDE)

lengths_mm = st.floats(-3, 3) | st.sampled_from([math.nan, math.inf])
targets = st.none() | st.builds(
    Displacement, st.tuples(lengths_mm, lengths_mm), st.none(), lengths_mm.map(abs)
)
counts = st.integers(0, 2)


def is_inside(target):
    return target is not None and all(
        abs(mm) + target.error_bound_mm <= limit_mm + 1e-9
        for mm, limit_mm in zip(target.image_mm, (2, 3), strict=True)
    )


def test_all_being_well_leaves_no_reason():
    assert not reasons_to_hold(SETTINGS, SET_UP, WELL, Freshness())


def test_no_fault_is_not_enough():
    assert reasons_to_hold(SETTINGS, SET_UP, Findings(), Freshness()) == {HoldReason.NO_TARGET}
    predicting = replace(SETTINGS, horizon_s=0.2)
    assert reasons_to_hold(predicting, SET_UP, WELL, Freshness()) == {HoldReason.NO_TARGET}


@settings(derandomize=True, max_examples=500, deadline=None)
@given(counts, counts, st.none() | counts, targets, targets, st.sampled_from([0, 0.2]))
def test_the_beam_needs_a_known_target_inside_the_window(
    quorum, tracking, agreeing, target, predicted, horizon_s
):
    findings = replace(WELL, quorum=quorum, tracking=tracking, agreeing=agreeing)
    findings = replace(findings, target=target, predicted_target=predicted)
    chosen = replace(SETTINGS, horizon_s=horizon_s)
    if not reasons_to_hold(chosen, SET_UP, findings, Freshness()):
        assert is_inside(target)
        assert is_inside(predicted) or not horizon_s


@settings(derandomize=True, deadline=None)
@given(st.lists(targets, max_size=6))
def test_the_out_of_tolerance_time_never_covers_an_unknown_target(path):
    chosen, gate = replace(SETTINGS, out_of_tolerance_s=5), Gate()
    gate.set_armed(True, 0)
    for number, target in enumerate([INSIDE, *path]):
        reasons = reasons_to_hold(chosen, SET_UP, replace(WELL, target=target), Freshness())
        gate.decide(reasons, number / 20, chosen)
        assert gate.beam_on or number
        assert target is not None or not gate.beam_on
