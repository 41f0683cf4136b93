"""What a gating window of each width would have given."""

import math
from typing import NamedTuple

import numpy as np

from sonolock.analysis.motion import Motion, range_mm
from sonolock.analysis.tracks import Flags
from sonolock.core.frame import Floats
from sonolock.core.result import HoldReason
from sonolock.core.settings import SessionSettings
from sonolock.motion.breath import MAX_STEP_S
from sonolock.motion.gate import Gate

WIDTHS_MM = (*np.arange(0.5, 10, 0.5).tolist(), *range(10, 20), *range(20, 51, 5))


class Trial(NamedTuple):
    """One width of window along the main axis. A frame with no position holds the beam."""

    width_mm: float
    # An ideal gate has the beam on whenever the target is inside.
    ideal_centre_mm: float
    ideal_duty_percent: float
    ideal_residual_mm: float
    # Sonolock's needs the error bound to fit as well, for the default dwell time.
    gate_centre_mm: float = math.nan
    gate_duty_percent: float = math.nan
    gate_residual_mm: float = math.nan


def try_windows(motion: Motion, axis: Floats) -> list[Trial]:
    """Try ever wider windows, up to the first that holds all of the motion."""
    along_mm, bounds_mm = motion.moves_mm @ axis, motion.bounds_mm
    can_gate = np.isfinite(bounds_mm).any() and motion.step_s <= MAX_STEP_S
    widest_mm = np.ptp(along_mm[motion.seen]) + (
        2 * np.nanpercentile(bounds_mm, 95) if can_gate else 0
    )
    trials = []
    for width_mm in WIDTHS_MM:
        centre_mm, inside = _place(along_mm, np.full(len(along_mm), width_mm / 2))
        row = [width_mm, centre_mm, *_duty_and_residual(motion, inside)]
        if can_gate:
            centre_mm, inside = _place(along_mm, width_mm / 2 - bounds_mm)
            row += [centre_mm, *_duty_and_residual(motion, _beam_on(motion.times_s, inside))]
        trials.append(Trial(*map(float, row)))
        if width_mm > widest_mm:
            break
    return trials


def _place(along_mm: Floats, reach_mm: Floats) -> tuple[float, Flags]:
    """Return the centre that is within reach of the most frames, and those frames."""
    lows_mm, highs_mm = along_mm - reach_mm, along_mm + reach_mm
    possible = lows_mm <= highs_mm
    if not possible.any():
        return math.nan, possible
    starts_mm, ends_mm = np.sort(lows_mm[possible]), np.sort(highs_mm[possible])
    counts = np.arange(len(starts_mm)) - np.searchsorted(ends_mm, starts_mm)
    low_mm = starts_mm[counts.argmax()]
    inside = (lows_mm <= low_mm) & (low_mm <= highs_mm)
    return (low_mm + highs_mm[inside].min()) / 2, inside


def _beam_on(times_s: Floats, inside: Flags) -> Flags:
    gate, settings, outside = Gate(), SessionSettings(), {HoldReason.OUT_OF_WINDOW}
    gate.set_armed(True, times_s[0])
    beam_on = np.zeros(len(inside), bool)
    for frame, (time_s, fits) in enumerate(zip(times_s.tolist(), inside.tolist(), strict=True)):
        gate.decide(set() if fits else outside, time_s, settings)
        beam_on[frame] = gate.beam_on
    return beam_on


def _duty_and_residual(motion: Motion, beam_on: Flags) -> tuple[float, float]:
    return 100 * float(beam_on.mean()), range_mm(motion.moves_mm[beam_on])
