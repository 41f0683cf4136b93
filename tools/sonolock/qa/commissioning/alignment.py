"""Finds where in a phantom's log a tracked motion lies, since the two have different clocks."""

import math
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import minimize_scalar
from scipy.signal import correlate, correlation_lags

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats
from sonolock.qa.commissioning.record import is_known

GRID_S = 0.02
SHORTEST_S = 2.0
LEAST_FRAMES = 10
LEAST_OVERLAP = 0.25  # of the shorter of the two
NEAR_S = 0.5  # how far a given start may be refined
NOISE_MM = 0.1  # differences below a tracker's noise must not tell two fits apart


class Fit(NamedTuple):
    """The best alignment in time."""

    offset_s: float  # the log's time at the first frame
    misfit: float  # 0 if the log explains the tracking wholly, 1 or more if it explains nothing


def align(
    captured_s: Floats,
    measured_mm: Floats,
    logged_s: Floats,
    logged_mm: Floats,
    near_s: float | None,
) -> Fit:
    """Return the offset at which the log explains the largest share of the tracked motion.

    The misfit is the SD of the difference over the SD of the tracked motion. It is not a distance,
    because any two stretches of rest lie close together: a single step could then be slid out of
    the overlap and never be compared. A short overlap can fit by chance, and leaves most of the
    motion unscored, so the misfit is divided by the square of the overlap's share.
    """
    known = is_known(measured_mm)
    times_s, known_mm = captured_s[known], measured_mm[known]
    if len(times_s) < LEAST_FRAMES or min(np.ptp(times_s), logged_s[-1]) < SHORTEST_S:
        raise InvalidInputError(f"the log and the tracking must each last {SHORTEST_S:g} s or more")
    curve = PchipInterpolator(logged_s, logged_mm - logged_mm.mean(axis=0), extrapolate=False)
    log_mm = curve(np.arange(0, logged_s[-1] - 1e-9, GRID_S))
    offsets_s, counts, misfits = _try_every_offset(times_s, known_mm, log_mm)
    overlaps = counts / counts.max()
    allowed = (overlaps >= LEAST_OVERLAP) & (counts.round() >= LEAST_FRAMES)
    if near_s is not None:
        allowed &= np.abs(offsets_s - near_s) <= NEAR_S
    if not allowed.any():
        where = "anywhere" if near_s is None else f"from {near_s:g} s on"
        raise InvalidInputError(f"the log hardly meets the tracking {where}")
    rough = np.where(allowed, misfits / overlaps**2, math.inf).argmin()
    rough_s = offsets_s[rough]

    def misfit(offset_s: float) -> float:
        errors_mm = known_mm - curve(times_s + offset_s)
        shared = is_known(errors_mm)
        return float(
            _misfit(errors_mm[shared].var(axis=0).sum(), known_mm[shared].var(axis=0).sum())
        )

    best = minimize_scalar(misfit, bounds=(rough_s - GRID_S, rough_s + GRID_S))
    return Fit(float(best.x), float(best.fun / overlaps[rough] ** 2))


def _try_every_offset(
    times_s: Floats, measured_mm: Floats, log_mm: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each offset on the grid, the number of frames that overlap there, and the misfit.

    A variance over an overlap is made of sums, and a correlation gives a sum for every offset.
    """
    cells = np.round(times_s / GRID_S).astype(int)
    filled, gridded_mm = np.zeros(cells[-1] + 1), np.zeros((cells[-1] + 1, measured_mm.shape[1]))
    filled[cells], gridded_mm[cells] = 1, measured_mm - measured_mm.mean(axis=0)
    ones = np.ones(len(log_mm))
    counts = np.maximum(correlate(ones, filled), 1)
    error_mm2, motion_mm2 = np.zeros((2, len(counts)))
    for logged, measured in zip(log_mm.T, gridded_mm.T, strict=True):
        mean, square = (correlate(ones, measured**power) / counts for power in (1, 2))
        log_mean, log_square = (correlate(logged**power, filled) / counts for power in (1, 2))
        product = correlate(logged, measured) / counts
        error_mm2 += square - 2 * product + log_square - (mean - log_mean) ** 2
        motion_mm2 += square - mean**2
    offsets_s = GRID_S * correlation_lags(len(ones), len(filled))
    return offsets_s, counts, _misfit(error_mm2, motion_mm2)


def _misfit(error_mm2: Floats, motion_mm2: Floats) -> Floats:
    return np.asarray(np.sqrt((error_mm2 + NOISE_MM**2) / (motion_mm2 + NOISE_MM**2)))
