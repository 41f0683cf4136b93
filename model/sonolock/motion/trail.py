"""A point's recent path, to be read at any time."""

import math

import numpy as np

from sonolock.core.frame import Floats, Vector

CAPACITY = 2048


class Trail:
    """The latest unbroken run of samples."""

    def __init__(self, axes: int) -> None:
        self._times_s = np.zeros(CAPACITY)
        self._axes_mm = [np.zeros(CAPACITY) for _ in range(axes)]
        self._count = 0
        self.first_s = -math.inf

    def restart(self, time_s: float) -> None:
        self._count, self.first_s = 0, time_s

    def append(self, time_s: float, position_mm: Vector) -> None:
        if self._count == CAPACITY:
            self._count //= 2
            for values in (self._times_s, *self._axes_mm):
                values[: self._count] = values[self._count :]
        self._times_s[self._count] = time_s
        for values, mm in zip(self._axes_mm, position_mm, strict=True):
            values[self._count] = mm
        self._count += 1

    def at(self, times_s: Floats) -> Floats:
        """Return the positions at those times, as (axes, times)."""
        known_s = self._times_s[: self._count]
        return np.array([np.interp(times_s, known_s, mm[: self._count]) for mm in self._axes_mm])
