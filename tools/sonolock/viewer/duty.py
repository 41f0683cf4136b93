"""The duty cycle that a window would have given, by the gate's own rule."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import dropwhile
from typing import NamedTuple

from sonolock.core.result import HoldReason
from sonolock.core.settings import SessionSettings, Window
from sonolock.motion.gate import Gate
from sonolock.motion.rule import BREATHING, Findings, Freshness, SetUp, reasons_to_hold
from sonolock.viewer.history import Sample

LEAST_S = 3.0  # less is only part of a breath
# These end with the set-up, or follow from the window. Any other would have held the beam anyway.
_PASSING = BREATHING | {
    *(HoldReason.OFFLINE, HoldReason.DISARMED, HoldReason.DWELL, HoldReason.EXPIRED),
    *(HoldReason.NO_REFERENCE, HoldReason.NO_WINDOW, HoldReason.UNOBSERVED_AXIS),
    *(HoldReason.AWAITING_MOTION, HoldReason.VIEW_UNMATCHED),
}


class Duty(NamedTuple):
    """The share of some past seconds in which the beam would have been on."""

    share: float
    over_s: float


def expected_duty(
    samples: Iterable[Sample], settings: SessionSettings, window: Window | None
) -> Duty | None:
    """Count the bound, the prediction, faults and the dwell time, but not steadiness."""
    settings, gate = replace(settings, window=window, breath_hold=False), Gate()
    set_up, freshness = SetUp(has_reference=True), Freshness()

    def is_unknown(sample: Sample) -> bool:
        return (sample.predicted if settings.horizon_s else sample.target) is None

    for sample in dropwhile(is_unknown, (one for one in samples if one.is_answer)):
        if not gate.armed:
            gate.set_armed(True, sample.time_s)
        findings = Findings(target=sample.target, predicted_target=sample.predicted)
        reasons = reasons_to_hold(settings, set_up, findings, freshness)
        faults = set(sample.reasons) - _PASSING
        gate.decide(faults | reasons - {HoldReason.OFFLINE}, sample.time_s, settings)
    if window is None or gate.armed_s < LEAST_S:
        return None
    return Duty(gate.beam_on_s / gate.armed_s, gate.armed_s)
