"""What was reported beside what was true, and the checks of accuracy that follow from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Floats
from sonolock.qa.commissioning.outcome import Check, FrameCount, Line, Panel
from sonolock.qa.commissioning.settings import Tolerances

STEP_S = 0.002


@dataclass(frozen=True, eq=False)
class Record:
    """One row per frame, in the order of capture. Positions are NaN where none was vouched for."""

    axes: tuple[str, ...]
    captured_s: Floats
    received_s: Floats  # when control software had the result; NaN if it never did
    measured_mm: Floats  # (frames, axes)
    predicted_mm: Floats
    true_mm: Callable[[Floats], Floats]  # at any times
    frames: FrameCount  # a frame that was due and never came has no row

    @property
    def errors_mm(self) -> Floats:
        """Measured less true, at the moment of capture."""
        return self.measured_mm - self.true_mm(self.captured_s)

    def as_known(self, positions_mm: Floats, delay_s: float = 0.0) -> tuple[Floats, Floats]:
        """Return evenly spaced times, and the newest position that is at least `delay_s` old."""
        answered = np.flatnonzero(np.isfinite(self.received_s))
        if not len(answered):
            return np.empty(0), positions_mm[:0]
        acted_s = np.maximum.accumulate(self.received_s[answered]) + delay_s
        times_s = np.arange(acted_s[0], self.captured_s[-1], STEP_S)
        known_mm = positions_mm[answered[np.searchsorted(acted_s, times_s, "right") - 1]]
        return times_s[is_known(known_mm)], known_mm[is_known(known_mm)]


def is_known(positions_mm: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(positions_mm).all(axis=1))


def mean_and_sd(errors_mm: Floats) -> tuple[Floats, Floats]:
    """Return both per axis, over the known rows."""
    known_mm = errors_mm[is_known(errors_mm)]
    if len(known_mm) < 2:
        known_mm = np.full((2, errors_mm.shape[1]), np.nan)
    return known_mm.mean(axis=0), known_mm.std(axis=0, ddof=1)


def availability(record: Record, tolerances: Tolerances) -> tuple[Check, Check]:
    """A frame that never came gave no position, so both shares are of the frames that were due."""
    frames, least = record.frames, tolerances.available_percent
    percent = frames.percent(int(is_known(record.measured_mm).sum()))
    return frames.check(least), Check("Frames with a position, of those due", percent, "%", least)


def accuracy(record: Record, tolerances: Tolerances) -> tuple[Check, ...]:
    errors_mm, checks = record.errors_mm, []
    for axis, mean_mm, sd_mm in zip(record.axes, *mean_and_sd(errors_mm), strict=True):
        checks.append(Check.within(f"Mean error in {axis}", mean_mm, "mm", tolerances.mean_mm))
        checks.append(Check(f"SD of the error in {axis}", sd_mm, "mm", high=tolerances.sd_mm))
    distances_mm = np.linalg.norm(errors_mm[is_known(errors_mm)], axis=1)
    p95_mm, worst_mm = np.percentile(distances_mm if len(distances_mm) else [np.nan], (95, 100))
    return (
        *checks,
        *availability(record, tolerances),
        Check("Distance from the truth, 95th percentile", p95_mm, "mm"),
        Check("Distance from the truth, greatest", worst_mm, "mm"),
    )


def scale(record: Record, axis: int, tolerances: Tolerances) -> Check:
    """A wrong pixel size shows here long before it puts a 5 mm shift out by 1 mm."""
    known = is_known(record.measured_mm)
    true_mm, slope = record.true_mm(record.captured_s[known])[:, axis], math.nan
    if known.any() and np.ptp(true_mm) > 1:
        slope = np.polyfit(true_mm, record.measured_mm[known, axis], 1)[0]
    name = f"Scale error in {record.axes[axis]}"
    return Check.within(name, 100 * (slope - 1), "%", tolerances.scale_percent)


def panels(record: Record, tolerances: Tolerances) -> tuple[Panel, ...]:
    """Return a plot of each axis, and one of the errors."""
    times_s, true_mm = record.captured_s, record.true_mm(record.captured_s)
    tracks, errors = [], []
    for axis, true, measured in zip(record.axes, true_mm.T, record.measured_mm.T, strict=True):
        lines = Line("true", times_s, true), Line("measured", times_s, measured)
        tracks.append(Panel(f"{axis} (mm)", lines))
        errors.append(Line(axis, times_s, measured - true))
    limits_mm = -tolerances.mean_mm, tolerances.mean_mm
    return (*tracks, Panel("Error (mm)", tuple(errors), limits_mm))
