"""Where a point will be a moment from now, learned online from its own past.

A forecast is learned from only once its moment has passed, which keeps the model causal.
"""

import math
from bisect import bisect
from collections import deque
from operator import mul
from typing import NamedTuple

import numpy as np

from sonolock.core.frame import Floats, Vector
from sonolock.motion.regression import Regression

LAGS_S = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9, 1.2, 1.6, 2.0, 2.5, 3.0, 3.5, 4.0, 4.6)
SPARSE_S = 1.5  # samples further apart than this do not resolve a breath
REFIT_S = 1.2
TRUST_S = 3.0  # how far back the forecasts' recent worth is judged
MAX_GAP_S = 0.35  # a longer gap, beyond the frame period, is not interpolated across
FAST_MM_S = 30.0  # bounds the move while nothing has been learned
ERRORS_S = 20.0  # the bound is the 95th percentile of the errors over this long
RECENT_S = 0.5  # or twice their mean over this long, which a cough raises at once


class Forecast(NamedTuple):
    """A future position, and a 95% bound on how far the one then measured will be from it."""

    position_mm: Vector
    bound_mm: float


class _Pending(NamedTuple):
    due_s: float
    position_mm: Vector
    past_mm: Floats  # this position and the earlier ones
    move_mm: list[float]  # what the regression said
    trust: float


class Predictor:
    """Forecasts one point `lead_s` ahead, from samples about `period_s` apart."""

    def __init__(self, lead_s: float, period_s: float, axes: int) -> None:
        self._lead_s, self._period_s = lead_s, period_s
        # Whole periods, so that regular samples need no interpolation.
        steps = sorted({round(lag_s / period_s) for lag_s in LAGS_S if period_s <= SPARSE_S} - {0})
        self._lags_s = tuple(step * period_s for step in steps)
        self._back_s = np.array([0.0, *self._lags_s])
        self._regression = Regression(self._lags_s, lead_s, axes)
        self._trail = _Trail(axes)
        self._pending: deque[_Pending] = deque()
        self._lessons: list[tuple[Floats, list[float], float]] = []
        self._errors_mm: deque[float] = deque(maxlen=max(20, round(ERRORS_S / period_s)))
        self._usual_error_mm = FAST_MM_S * lead_s
        self._recent_error_mm = 0.0
        self._agreement_mm2 = self._energy_mm2 = 0.0
        self._recent_rate = min(1.0, period_s / RECENT_S)
        self._trust_kept = math.exp(-period_s / TRUST_S)
        self._fitted_at_s = -math.inf

    def update(self, time_s: float, position_mm: Vector) -> Forecast:
        """Take the next sample, and forecast from it and those before."""
        step_s = time_s - self._trail.last_s
        if not 0 < step_s <= self._period_s + MAX_GAP_S:
            self._trail.restart(time_s)
            self._pending.clear()
        self._score_due(time_s, position_mm)
        self._trail.append(time_s, position_mm)

        known = bisect(self._lags_s, time_s - self._trail.first_s + 1e-6)
        if abs(time_s - self._fitted_at_s) >= REFIT_S:
            self._learn(time_s)
        past_mm = self._trail.at(time_s - self._back_s[: known + 1])
        move_mm = self._regression.predict(past_mm)
        # In a breath-hold the past is noise: forecasts that have stopped coming true are shrunk.
        trust = min(1.0, max(0.0, (self._agreement_mm2 + 1e-3) / (self._energy_mm2 + 1e-3)))
        self._pending.append(_Pending(time_s + self._lead_s, position_mm, past_mm, move_mm, trust))

        bound_mm = max(self._usual_error_mm, 2 * self._recent_error_mm)
        if known < 2:
            bound_mm = max(bound_mm, FAST_MM_S * self._lead_s)
        ahead_mm = [p + trust * m for p, m in zip(position_mm, move_mm, strict=True)]
        return Forecast(tuple(ahead_mm), bound_mm)

    def _score_due(self, time_s: float, position_mm: Vector) -> None:
        """Compare the forecasts whose moment has come with what happened."""
        while self._pending and self._pending[0].due_s <= time_s + 1e-6:
            due_s, start_mm, past_mm, move_mm, trust = self._pending.popleft()
            back = (time_s - due_s) / (time_s - self._trail.last_s)
            moved_mm = [
                now + back * (last - now) - start
                for now, last, start in zip(position_mm, self._trail.last_mm, start_mm, strict=True)
            ]
            error_mm = math.dist(moved_mm, [trust * m for m in move_mm])
            self._errors_mm.append(error_mm)
            self._recent_error_mm += self._recent_rate * (error_mm - self._recent_error_mm)
            agreement = sum(map(mul, move_mm, moved_mm))
            self._agreement_mm2 = self._trust_kept * self._agreement_mm2 + agreement
            self._energy_mm2 = self._trust_kept * self._energy_mm2 + math.hypot(*move_mm) ** 2
            if past_mm.shape[1] > len(self._lags_s):
                self._lessons.append((past_mm, moved_mm, error_mm))

    def _learn(self, time_s: float) -> None:
        """Fold the scored forecasts into the regression, in one batch."""
        self._fitted_at_s = time_s
        if len(self._errors_mm) * self._period_s >= 2 and len(self._errors_mm) >= 10:
            self._usual_error_mm = sorted(self._errors_mm)[int(0.95 * len(self._errors_mm))]
        if self._lessons:
            pasts_mm, moves_mm, errors_mm = map(np.array, zip(*self._lessons, strict=True))
            self._regression.learn(pasts_mm, moves_mm, errors_mm, self._period_s)
            self._lessons.clear()


class _Trail:
    """The latest unbroken run of samples. Each numpy call costs more here than its arithmetic."""

    CAPACITY = 2048

    def __init__(self, axes: int) -> None:
        self._times_s = np.zeros(self.CAPACITY)
        self._axes_mm = [np.zeros(self.CAPACITY) for _ in range(axes)]
        self._count = 0
        self.first_s = self.last_s = -math.inf
        self.last_mm: Vector = ()

    def restart(self, time_s: float) -> None:
        self._count, self.first_s = 0, time_s

    def append(self, time_s: float, position_mm: Vector) -> None:
        if self._count == self.CAPACITY:
            self._count //= 2
            for values in (self._times_s, *self._axes_mm):
                values[: self._count] = values[self._count :]
        self._times_s[self._count] = time_s
        for values, mm in zip(self._axes_mm, position_mm, strict=True):
            values[self._count] = mm
        self._count += 1
        self.last_s, self.last_mm = time_s, position_mm

    def at(self, times_s: Floats) -> Floats:
        """Return the positions at those times, as (axes, times)."""
        known_s = self._times_s[: self._count]
        return np.array([np.interp(times_s, known_s, mm[: self._count]) for mm in self._axes_mm])
