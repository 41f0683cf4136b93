"""Where a session's landmarks will be a moment from now, learned online from their own past.

The landmarks' motion is pooled, one regression forecasts it, and each landmark takes its part of
that move. Each landmark's own record of hits and misses then sets how far to trust it.
"""

import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from sonolock.core.frame import Vector
from sonolock.motion.pool import Pool
from sonolock.motion.regression import Regression

MAX_GAP_S = 0.35  # a longer gap, beyond the frame period, is not interpolated across
TRUST_S = 3.0  # how far back it is judged whether forecasts come true
FAST_MM_S = 30.0  # bounds the move while nothing has been learned
ERRORS_S = 20.0  # the bound is at least the 95th percentile of the errors over this long
RANK_S = 1.2  # how often those errors are sorted
RECENT_S = 0.5  # it is also at least twice their mean over this long, so a cough widens it


class Forecast(NamedTuple):
    """A future position, and a 95% bound on how far the one then measured will be from it."""

    position_mm: Vector
    bound_mm: float


class Predictor:
    """Forecasts points that share a breath `lead_s` ahead, from samples about `period_s` apart."""

    def __init__(self, lead_s: float, period_s: float, axes: int) -> None:
        self.axes = axes
        self._lead_s, self._period_s = lead_s, period_s
        self._padding = (0.0,) * (3 - axes)  # the pool and the records always work in three axes
        self._pool = Pool()
        self._regression = Regression(lead_s, period_s, axes)
        self._records: dict[str, _Record] = {}
        self._last_s = -math.inf

    def update(self, time_s: float, points_mm: Mapping[str, Vector]) -> dict[str, Forecast]:
        """Take the positions of the landmarks that are seen now, and forecast each of them."""
        if not points_mm:
            return {}
        pool, regression, records, axes = self._pool, self._regression, self._records, self.axes
        steps_mm = {}
        for name, point_mm in points_mm.items():
            if name not in records:
                records[name] = _Record(self._lead_s, self._period_s)
            was_seen = records[name].last_s == self._last_s
            step_mm = records[name].observe(time_s, point_mm + self._padding)
            if was_seen and step_mm:
                steps_mm[name] = step_mm
        if steps_mm:
            pool.update(time_s - self._last_s, steps_mm, regression.line)
        else:
            pool.restart()
            regression.restart(time_s, pool.position_mm[:axes])
        self._last_s = time_s

        shared_mm = (*regression.update(time_s, pool.position_mm[:axes]), *self._padding)
        forecasts = {}
        for name in points_mm:
            move_mm = pool.move_of(name, shared_mm, regression.line)
            ahead_mm, bound_mm = records[name].forecast(move_mm)
            if regression.lags_known < 2:
                bound_mm = max(bound_mm, FAST_MM_S * self._lead_s)
            forecasts[name] = Forecast(ahead_mm[:axes], bound_mm)
        return forecasts

    def forget(self, name: str) -> None:
        """Drop the past of a landmark that has been removed or re-seeded."""
        self._records.pop(name, None)
        self._pool.forget(name)


class _Record:
    """How well one landmark's forecasts have come true."""

    def __init__(self, lead_s: float, period_s: float) -> None:
        self.last_s = self._ranked_at_s = -math.inf
        self._last_mm: Vector = ()
        self._lead_s, self._period_s = lead_s, period_s
        # Each forecast that is not yet due: its time, its start, the full move and what was given.
        self._pending: deque[tuple[float, Vector, Vector, Vector]] = deque()
        self._errors_mm: deque[float] = deque(maxlen=max(20, round(ERRORS_S / period_s)))
        self._usual_error_mm = FAST_MM_S * lead_s
        self._recent_error_mm = 0.0
        self._recent_rate = min(1.0, period_s / RECENT_S)
        self._agreement_mm2 = self._energy_mm2 = 0.0
        self._trust_kept = math.exp(-period_s / TRUST_S)

    def observe(self, time_s: float, position_mm: Vector) -> Vector | None:
        """Score the forecasts that are due. Return the step just made, or None after a gap."""
        step_s, last_mm, pending = time_s - self.last_s, self._last_mm, self._pending
        self.last_s, self._last_mm = time_s, position_mm
        if not 0 < step_s <= self._period_s + MAX_GAP_S:
            pending.clear()
            return None
        x, y, z = position_mm
        dx, dy, dz = x - last_mm[0], y - last_mm[1], z - last_mm[2]
        while pending and pending[0][0] <= time_s + 1e-6:
            due_s, (x0, y0, z0), (mx, my, mz), ahead_mm = pending.popleft()
            back = (time_s - due_s) / step_s
            x1, y1, z1 = x - back * dx, y - back * dy, z - back * dz  # where it was when due
            error_mm = math.dist((x1, y1, z1), ahead_mm)
            self._errors_mm.append(error_mm)
            self._recent_error_mm += self._recent_rate * (error_mm - self._recent_error_mm)
            agreement_mm2 = mx * (x1 - x0) + my * (y1 - y0) + mz * (z1 - z0)
            self._agreement_mm2 = self._trust_kept * self._agreement_mm2 + agreement_mm2
            self._energy_mm2 = self._trust_kept * self._energy_mm2 + mx * mx + my * my + mz * mz
        if abs(time_s - self._ranked_at_s) >= RANK_S:
            self._ranked_at_s, count = time_s, len(self._errors_mm)
            if count * self._period_s >= 2 and count >= 10:
                self._usual_error_mm = sorted(self._errors_mm)[int(0.95 * count)]
        return dx, dy, dz

    def forecast(self, move_mm: Vector) -> tuple[Vector, float]:
        """Return the position after a proposed move and its bound, and keep them until due."""
        # Trust is the share of the recent forecast moves that really happened. In a breath-hold
        # the past is only noise, so trust falls and the forecast shrinks to the present position.
        trust = min(1.0, max(0.0, (self._agreement_mm2 + 1e-3) / (self._energy_mm2 + 1e-3)))
        (x, y, z), (mx, my, mz) = self._last_mm, move_mm
        ahead_mm = x + trust * mx, y + trust * my, z + trust * mz
        self._pending.append((self.last_s + self._lead_s, self._last_mm, move_mm, ahead_mm))
        return ahead_mm, max(self._usual_error_mm, 2 * self._recent_error_mm)
