"""Where a landmark has been, and so where it can be expected."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sonolock.core.tracker import Expectation
from sonolock.landmark.patches import Point

CONTINUOUS_S = 0.35  # over a longer gap its path is broken
_COASTING_S = 0.15  # for which it is expected to keep its velocity
_STEP_MM, _SPEED_MM_S = 0.5, 8.0  # the path's uncertainty, and how fast that grows
_HOME_S = 8.0  # a couple of breaths
_GRAIN_MM = 2.0  # of the places that it has been, which bounds their number
_DEFORMATION_MM = 1.5  # how far two landmarks' distance may change without our having seen it


class History:
    """The positions at which one landmark was tracked."""

    def __init__(self, position: Point, time_s: float) -> None:
        self.position = self.home = position  # the latest, and the middle of its range
        self.seen_at_s = time_s
        self._velocity_mm_s = 0j
        self._first, self._places = position, {position}  # only the first is off the grain
        self._count = 1
        self._offsets: dict[History, tuple[Point, float, int]] = {}  # mean, variance and count

    def add(self, position: Point, time_s: float) -> None:
        gap_s = time_s - self.seen_at_s
        velocity_mm_s = (self._velocity_mm_s + (position - self.position) / max(gap_s, 0.02)) / 2
        self._velocity_mm_s = velocity_mm_s if 0 < gap_s <= CONTINUOUS_S else 0j
        self.home += (position - self.home) * min(abs(gap_s) / _HOME_S, 0.2)
        self._places.add(_on_grain(position))
        self.position, self.seen_at_s, self._count = position, time_s, self._count + 1

    def unseen_s(self, time_s: float) -> float:
        return abs(time_s - self.seen_at_s)

    def along_path(self, time_s: float) -> Expectation:
        gap_s = self.unseen_s(time_s)
        position = self.position + self._velocity_mm_s * min(gap_s, _COASTING_S)
        return Expectation(position, _STEP_MM + _SPEED_MM_S * min(gap_s, 2.0))

    def nearest_place(self, point: Point) -> Expectation:
        """Return the nearest place that it has been. It says more once many frames have passed."""
        own = _on_grain(point)
        places = (own, self._first) if own in self._places else self._places
        nearest = min(places, key=lambda place: abs(point - place))
        return Expectation(nearest, 2 * _GRAIN_MM + 20 / math.sqrt(self._count))

    def note_others(self, others: Sequence[History]) -> None:
        """Learn where this landmark lies relative to the others that were last found with it."""
        before, self._offsets = self._offsets, {}
        for other in others:
            if other.seen_at_s == self.seen_at_s:
                offset = self.position - other.position
                mean, variance_mm2, count = before.get(other, (offset, 0.0, 0))
                rate = max(1 / (count + 1), 0.05)
                variance_mm2 = (1 - rate) * (variance_mm2 + rate * abs(offset - mean) ** 2)
                self._offsets[other] = mean + rate * (offset - mean), variance_mm2, count + 1
            elif other in before:
                self._offsets[other] = before[other]

    def beside_others(self, time_s: float) -> Expectation | None:
        """Return where the steadiest of the landmarks found in this frame puts this one."""
        expectations = [
            Expectation(
                other.position + mean, math.sqrt(variance + _DEFORMATION_MM**2 * (1 + 8 / n))
            )
            for other, (mean, variance, n) in self._offsets.items()
            if other.seen_at_s == time_s
        ]
        return min(expectations, key=lambda one: one.sigma_mm, default=None)


def _on_grain(point: Point) -> Point:
    return _GRAIN_MM * complex(round(point.real / _GRAIN_MM), round(point.imag / _GRAIN_MM))
