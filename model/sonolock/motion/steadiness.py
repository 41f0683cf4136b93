"""Finds breath-holds in the target's motion, and measures each. It reads no clock."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from sonolock.core.frame import Vector
from sonolock.core.result import BreathHold
from sonolock.core.words import Word

# No whole breath fits into this time, so none can hide between two positions that are this close.
MAX_GAP_S = 1.0
_ROUNDING_S = 1e-6


class Ending(Word):
    """Why a breath-hold ended."""

    MOVED = "moved"  # the patient let go, or drifted
    UNSEEN = "unseen"  # the target was unknown for too long
    DISARMED = "disarmed"  # by an edit, a latch or the session's end


class Ended(NamedTuple):
    """A whole breath-hold, up to its last steady frame."""

    breath_hold: BreathHold
    ending: Ending


class Steadiness:
    """Follows one target.

    A breath-hold is found once the positions of the last `steady_s` all lie within `steady_mm` of
    their mean. It lasts while the target stays that close to the same point. The point does not
    follow the target, or a slow drift would never be noticed.
    """

    def __init__(self, steady_s: float, steady_mm: float) -> None:
        self._steady_s, self._steady_mm = steady_s, steady_mm
        self._recent: deque[tuple[float, ...]] = deque()  # time and position, until one is found
        self._sums: _Sums | None = None
        self._seen_at_s = -math.inf

    @property
    def breath_hold(self) -> BreathHold | None:
        """The one that is under way, up to the last known position."""
        return self._sums.measure() if self._sums else None

    def update(self, time_s: float, move_mm: Vector | None) -> Ended | None:
        """Take a frame's target, or None if it is in doubt. Return the breath-hold that it ends."""
        ended = None
        if not 0 < time_s - self._seen_at_s <= MAX_GAP_S + _ROUNDING_S:
            ended = self.end(Ending.UNSEEN)
        if move_mm is None:
            return ended
        self._seen_at_s = time_s
        if self._sums:
            if math.dist(move_mm, self._sums.start_mm) <= self._steady_mm:
                self._sums.add(time_s, move_mm)
                return None
            ended = self.end(Ending.MOVED)
        self._recent.append((time_s, *move_mm))
        self._search()
        return ended

    def end(self, ending: Ending) -> Ended | None:
        """Forget the past, so that the next breath-hold takes all of `steady_s` to find."""
        breath_hold, self._sums = self.breath_hold, None
        self._recent.clear()
        return Ended(breath_hold, ending) if breath_hold else None

    def _search(self) -> None:
        recent = self._recent
        since_s = recent[-1][0] - self._steady_s + _ROUNDING_S
        while len(recent) > 1 and recent[1][0] <= since_s:
            recent.popleft()
        if recent[0][0] > since_s:
            return
        moves_mm = np.array(recent)[:, 1:]
        mean_mm = moves_mm.mean(axis=0)
        if np.linalg.norm(moves_mm - mean_mm, axis=1).max() <= self._steady_mm:
            self._sums = _Sums(recent[0][0], tuple(mean_mm.tolist()))
            for row in recent:
                self._sums.add(row[0], row[1:])


class _Sums:
    """The moments of a breath-hold's times and positions, so that any length costs the same."""

    def __init__(self, start_s: float, start_mm: Vector) -> None:
        self.start_mm, self._start_s, self._length_s = start_mm, start_s, 0.0
        self._products = np.zeros((2 + len(start_mm),) * 2)

    def add(self, time_s: float, move_mm: Vector) -> None:
        self._length_s = time_s - self._start_s
        row = np.array([1.0, self._length_s, *np.subtract(move_mm, self.start_mm)])
        self._products += np.outer(row, row)

    def measure(self) -> BreathHold:
        moments = self._products / self._products[0, 0]
        means = moments[0, 1:]  # of the time, and then of each axis
        covariance = moments[1:, 1:] - np.outer(means, means)
        speed_mm_s = math.hypot(*covariance[0, 1:]) / float(covariance[0, 0])
        return BreathHold(
            length_s=self._length_s,
            level_mm=tuple((means[1:] + self.start_mm).tolist()),
            stability_mm=math.sqrt(max(0.0, covariance[1:, 1:].trace())),
            drift_mm=speed_mm_s * self._length_s,
        )
