"""A point's coming move, as a weighted sum of the moves that it has just made.

Breathing is mostly along one line, and across it noise is the larger part, so each has its own
weights. Both are ridge regressions that start from a generic breathing spectrum and then learn
from the last minute. A move is learned from only once it has happened, which keeps this causal.
"""

import math
from bisect import bisect
from collections import deque
from functools import lru_cache
from operator import mul, sub

import numpy as np

from sonolock.core.frame import Floats, Vector
from sonolock.motion.trail import Trail

LAGS_S = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9, 1.2, 1.6, 2.0, 2.5, 3.0, 3.5, 4.0, 4.6)
SPARSE_S = 1.5  # samples further apart than this do not resolve a breath
REFIT_S = (1.2, 3.6)  # the weights are refitted often at first, and less often as they settle
MEMORY_S = 60.0
PRIOR_S = 0.7  # the generic spectrum counts as this much of the patient's own breathing
ACROSS = 0.05  # the generic spectrum's share of breathing that is across the main line
OUTLIER_MM = 0.4  # a forecast that missed by more counts for less, so a cough does little harm
SHAPE_TERMS = 7
SHAPE_RIDGE_MM2_S = 0.7  # holds the shape terms' weights at zero until breaths have been seen
BASELINE_S = 8.0  # a breath's middle and size are averages over about this long
SPEED_S = 0.2  # the shape terms take the move over this long as the speed


# What a forecast was made from, kept until the move that followed is known: when it is due, the
# past positions as (axes, 1 + lags), the shape terms, and the move that was forecast.
_Example = tuple[float, Floats, Vector, list[float]]


class Regression:
    """Forecasts one point's move over `lead_s`, from samples about `period_s` apart."""

    def __init__(self, lead_s: float, period_s: float, axes: int) -> None:
        self.line: Vector = (0.0,) * axes  # the unit vector of breathing, once there is one
        self.lags_known = 0
        self._lead_s, self._period_s = lead_s, period_s
        # The lags are whole periods, so that regular samples need no interpolation.
        steps = sorted({round(lag_s / period_s) for lag_s in LAGS_S if period_s <= SPARSE_S} - {0})
        self._lags_s = tuple(step * period_s for step in steps)
        self._back_s = np.zeros(1)  # now, and the lags that this run of samples reaches
        self._trail, self._shape = Trail(axes), _Shape(period_s)
        self._examples: list[_Example] = []
        self._fitted_at_s, self._refit_s = -math.inf, REFIT_S[0]

        # A row holds the shape terms, the past moves and last the coming move. These are the sums
        # of the rows' outer products, along the line and across it.
        self._priors = np.array([_prior(self._lags_s, lead_s, share) for share in (1, ACROSS)])
        self._sums = np.zeros_like(self._priors)
        self._scatter_mm2 = np.zeros((axes, axes))
        self._weights: Floats | None = None  # (axes, axes x (1 + lags)), for the past positions
        self._shape_weights: list[float] = []

    def restart(self, time_s: float, position_mm: Vector) -> None:
        """Begin a new run of samples after a gap. What has been learned is kept."""
        self._trail.restart(time_s)
        self._shape.restart(position_mm)
        self._examples.clear()

    def update(self, time_s: float, position_mm: Vector) -> list[float]:
        """Take the next sample, and return the move that is expected to follow it."""
        self._trail.append(time_s, position_mm)
        if abs(time_s - self._fitted_at_s) >= self._refit_s:
            self._learn(time_s)
        known = bisect(self._lags_s, time_s - self._trail.first_s + 1e-6)
        if self._weights is None or known != self.lags_known:
            self.lags_known, self._weights = known, self._solve(known)
            self._back_s = np.array([0.0, *self._lags_s[:known]])
        past_mm = self._trail.at(time_s - self._back_s)
        shape_mm = self._shape.update(position_mm, self.line)
        along_mm = sum(map(mul, shape_mm, self._shape_weights)) if known else 0.0
        linear_mm = self._weights.dot(past_mm.ravel()).tolist()
        move_mm = [mm + along_mm * unit for mm, unit in zip(linear_mm, self.line, strict=True)]
        self._examples.append((time_s + self._lead_s, past_mm, shape_mm, move_mm))
        return move_mm

    def _learn(self, time_s: float) -> None:
        """Add the examples whose move has now happened, in one batch."""
        self._fitted_at_s = time_s
        due = bisect(self._examples, time_s + 1e-6, key=lambda example: example[0])
        if not due:
            return
        dues_s, pasts_mm, shapes_mm, forecasts_mm = zip(*self._examples[:due], strict=True)
        del self._examples[:due]
        moves_mm = self._trail.at(np.array(dues_s)).T - [past_mm[:, 0] for past_mm in pasts_mm]
        misses_mm = np.linalg.norm(moves_mm - forecasts_mm, axis=1)
        weights_s = self._period_s * OUTLIER_MM / np.maximum(misses_mm, OUTLIER_MM)  # Huber's
        kept = math.exp(-due * self._period_s / MEMORY_S)
        self._scatter_mm2 = kept * self._scatter_mm2 + (moves_mm.T * weights_s).dot(moves_mm)
        line = np.linalg.eigh(self._scatter_mm2).eigenvectors[:, -1]
        line *= math.copysign(1, line.dot(self.line))  # the shape terms depend on its sign
        self.line, self._weights = tuple(line.tolist()), None

        # The first examples of a run have too short a past.
        first = bisect(pasts_mm, len(self._lags_s), key=lambda past_mm: past_mm.shape[1])
        if first == due:
            return
        pasts = np.array(pasts_mm[first:])
        shapes = line[:, None] * np.array(shapes_mm[first:])[:, None]
        parts = (shapes, pasts[..., 1:] - pasts[..., :1], moves_mm[first:, :, None])
        rows = np.concatenate(parts, axis=2) * np.sqrt(weights_s[first:, None, None])
        along, every_axis = line @ rows, rows.reshape(-1, rows.shape[2])
        along_sums = along.T.dot(along)
        self._refit_s = min(1.1 * self._refit_s, REFIT_S[1])
        self._sums *= kept
        self._sums[0] += along_sums
        self._sums[1] += every_axis.T.dot(every_axis) - along_sums

    def _solve(self, lags: int) -> Floats:
        """Return the weights of the past positions, when only the first `lags` are known."""
        sums, size = self._priors + self._sums, SHAPE_TERMS + lags
        solved = np.linalg.solve(sums[:, :size, :size], sums[:, :size, -1:])[..., 0]
        self._shape_weights = solved[0, :SHAPE_TERMS].tolist()
        # Each past move is an earlier position minus the present one.
        each = solved[:, SHAPE_TERMS - 1 :]
        each[:, 0] = -each[:, 1:].sum(axis=1)
        line, axes = np.array(self.line), len(self.line)
        along = line[:, None] * line if any(self.line) else np.eye(axes)
        weights = along[..., None] * (each[0] - each[1]) + np.eye(axes)[..., None] * each[1]
        return np.asarray(weights.reshape(axes, -1))


class _Shape:
    """Terms that depend on where in the breath the point is.

    Past moves alone treat inhale and exhale alike, but the liver turns sharply at one and rests at
    the other. Products of the level in the breath, the speed and its change can tell them apart.
    """

    def __init__(self, period_s: float) -> None:
        self._least_rate = min(1.0, period_s / BASELINE_S)
        self._steps = max(1, round(SPEED_S / period_s))
        self._recent_mm: deque[float] = deque(maxlen=2 * self._steps + 1)
        self._last_mm: Vector = ()
        self._middle_mm = self._variance_mm2 = 0.0
        self._count = 0

    def restart(self, position_mm: Vector) -> None:
        along_mm = self._recent_mm[-1] if self._recent_mm else 0.0
        self._recent_mm.extend([along_mm] * (2 * self._steps + 1))
        self._last_mm = position_mm

    def update(self, position_mm: Vector, line: Vector) -> Vector:
        """Take the next position, and return the terms, each in mm along the line."""
        recent_mm = self._recent_mm
        now_mm = recent_mm[-1] + sum(map(mul, map(sub, position_mm, self._last_mm), line))
        recent_mm.append(now_mm)
        self._last_mm = position_mm
        speed_mm = now_mm - recent_mm[self._steps]
        change_mm = speed_mm - (recent_mm[self._steps] - recent_mm[0])
        self._count += 1
        rate = max(self._least_rate, 1 / self._count)
        self._middle_mm += rate * (now_mm - self._middle_mm)
        offset_mm = now_mm - self._middle_mm
        self._variance_mm2 += rate * (offset_mm * offset_mm - self._variance_mm2)
        size_mm = math.sqrt(self._variance_mm2 + 1)  # noise alone must not count as a breath
        # The level saturates, so that a deep breath does not extrapolate the products.
        level = 1.5 * math.tanh(offset_mm / (1.5 * size_mm))
        pace_mm, side_mm = abs(speed_mm), 0.3 * size_mm
        return (
            offset_mm,
            side_mm,
            side_mm * level * level,
            pace_mm,
            level * pace_mm,
            level * speed_mm,
            level * change_mm,
        )


@lru_cache(maxsize=32)
def _prior(lags_s: Vector, lead_s: float, share: float) -> Floats:
    """Return the sums that `PRIOR_S` of breathing in general would give."""
    times_s = np.array([0.0, *(-lag_s for lag_s in lags_s), lead_s])
    apart_s = np.abs(times_s[:, None] - times_s)
    # The tracker's error is part jitter and part slow drift.
    covariance = 0.005 * np.eye(len(times_s)) + 0.04 * np.exp(-apart_s / 2)
    # Some motion is smooth but has no rhythm.
    covariance += share * 3.0 * (1 + apart_s) * np.exp(-apart_s)
    # The rhythms are breaths of about 4 s and 3 mm RMS, their first harmonic, and the heart.
    for variance_mm2, hz, width_hz in ((9.0, 0.23, 0.07), (0.6, 0.46, 0.16), (0.08, 1.1, 0.3)):
        envelope = np.exp(-2 * (np.pi * width_hz * apart_s) ** 2)
        covariance += share * variance_mm2 * envelope * np.cos(2 * np.pi * hz * apart_s)
    moves = np.eye(len(times_s))[1:]
    moves[:, 0] = -1
    # The long lags are held back a little, because the last breath is no sure guide to this one.
    doubt_mm2 = np.diag([*(0.05 * lag_s**2 for lag_s in lags_s), 0.0])
    sums = SHAPE_RIDGE_MM2_S * np.eye(SHAPE_TERMS + len(moves))
    sums[SHAPE_TERMS:, SHAPE_TERMS:] = PRIOR_S * (moves @ covariance @ moves.T + doubt_mm2)
    return sums
