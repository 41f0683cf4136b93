"""Where a landmark has been, and so where it can be expected."""

from dataclasses import dataclass

from sonolock.landmark.patches import Point

CONTINUOUS_S = 0.35  # over a longer gap its path is broken
_COASTING_S = 0.15
_HOME_S = 8.0  # a couple of breaths
_PATH_MM = 2.0  # the grain of the path, which bounds its memory


@dataclass(frozen=True)
class Lookalike:
    offset: Point  # from the landmark
    score: float


class History:
    """The positions at which one landmark was tracked."""

    def __init__(self, position: Point, time_s: float) -> None:
        self.position = self.home = position  # the latest, and the middle of its range
        self.seen_at_s, self.score = time_s, 1.0
        self.lookalikes: list[Lookalike] = []
        self.has_path = False  # as opposed to scattered positions, seconds apart
        self._velocity_mm_s = 0j
        self._path = {position}

    def add(self, position: Point, score: float, time_s: float) -> None:
        gap_s = time_s - self.seen_at_s
        velocity_mm_s = (self._velocity_mm_s + (position - self.position) / max(gap_s, 0.02)) / 2
        is_unbroken = 0 < gap_s <= CONTINUOUS_S
        self._velocity_mm_s = velocity_mm_s if is_unbroken else 0j
        self.has_path |= is_unbroken
        self.home += (position - self.home) * min(abs(gap_s) / _HOME_S, 0.2)
        cell = position / _PATH_MM
        self._path.add(_PATH_MM * complex(round(cell.real), round(cell.imag)))
        self.position, self.seen_at_s, self.score = position, time_s, score

    def unseen_s(self, time_s: float) -> float:
        return abs(time_s - self.seen_at_s)

    def expected(self, time_s: float) -> Point:
        return self.position + self._velocity_mm_s * min(self.unseen_s(time_s), _COASTING_S)

    def off_path_mm(self, point: Point) -> float:
        return min(abs(point - place) for place in self._path)
