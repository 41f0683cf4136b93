"""Seeded breathing."""

import math

import numpy as np

_HELD_DEPTH = 1.2  # a breath is held a little deeper than a usual one
_SETTLING_S = 1.0  # to reach that depth, and to leave it


class Breathing:
    """Lujan's waveform, which rests at exhale, with a wandering rate, depth and baseline."""

    def __init__(
        self,
        rng: np.random.Generator,
        coughs_s: tuple[float, ...] = (),
        breath_holds_s: tuple[tuple[float, float], ...] = (),
    ) -> None:
        self._period_s = rng.uniform(3.2, 5.0)
        self._start = rng.uniform(0, np.pi)
        self._rates_hz = rng.uniform(0.012, 0.05, 3)
        self._phases = rng.uniform(0, 2 * np.pi, 3)
        self._coughs_s = coughs_s
        self._breath_holds_s = breath_holds_s

    def depth(self, time_s: float) -> float:
        """Return about 0 at exhale and about 1 at inhale."""
        pace, size, baseline = np.sin(2 * np.pi * self._rates_hz * time_s + self._phases)
        angle = self._start + np.pi * time_s / self._period_s + 0.4 * pace
        coughs = sum(_jolt(time_s - start_s) for start_s in self._coughs_s)
        depth = (1 + 0.2 * size) * math.sin(angle) ** 4
        for start_s, end_s in self._breath_holds_s:
            away = max(start_s - time_s, time_s - end_s, 0) / _SETTLING_S
            if away < 1:
                depth += (_HELD_DEPTH - depth) * math.cos(math.pi / 2 * away) ** 2
        return float(depth + 0.07 * baseline + coughs)


def _jolt(since_s: float) -> float:
    """A cough moves the liver by most of a breath in a tenth of a second."""
    if not 0 < since_s < 1:
        return 0.0
    return 0.8 * min(since_s / 0.1, (1 - since_s) / 0.9)
