"""Finds a landmark beyond the reach of one patch."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sonolock.core.frame import Frame
from sonolock.landmark.engine import Job, Work
from sonolock.landmark.patches import Point, to_pixels
from sonolock.landmark.readings import Reading

SAME_MM = 3.0  # two peaks nearer than this are one structure
_TILE_MM = 15.0
_OFF_CENTRE_LOSS = 0.012  # of the score per mm from a patch's centre, as the window fades


def _ring(radius: int) -> list[Point]:
    span = range(-radius, radius + 1)
    return [_TILE_MM * complex(x, y) for y in span for x in span if max(abs(x), abs(y)) == radius]


NEAR_TILES = _ring(1)  # with the central one they reach 24 mm
FAR_TILES = _ring(2)  # 39 mm


class Searcher(NamedTuple):
    """Looks for the landmark of one slot in one frame."""

    slot: int
    frame: Frame

    def at(self, centres: Iterable[Point]) -> Work[list[Reading]]:
        """Search a patch at each centre."""
        jobs = [Job(self.slot, self.frame, centre) for centre in centres]
        return (yield jobs) if jobs else []

    def shows(self, point: Point) -> bool:
        return self.frame.geometry.contains(to_pixels(self.frame, point))

    def survey(
        self,
        home: Point,
        least_score: float,
        tiles: Sequence[Point] = NEAR_TILES,
        known: Sequence[Reading] = (),
    ) -> Work[list[Reading]]:
        """Return everything round a point that resembles the landmark."""
        glimpses = yield from self.at(home + tile for tile in (0, *tiles))
        return (yield from self.confirm([*known, *glimpses], least_score, most=5))

    def confirm(
        self, glimpses: list[Reading], least_score: float, most: int
    ) -> Work[list[Reading]]:
        """Search again, centred, on the best distinct peaks, since only centred scores compare."""
        peaks = [
            (score / (1 - _OFF_CENTRE_LOSS * abs(point - glimpse.centre)), point)
            for glimpse in glimpses
            for score, point in (
                (glimpse.score, glimpse.position),
                (glimpse.rival_score, glimpse.rival),
            )
        ]
        points: list[Point] = []
        for score, point in sorted(peaks, key=lambda peak: -peak[0]):
            is_new = all(abs(point - other) > SAME_MM for other in points)
            if score >= least_score and len(points) < most and is_new and self.shows(point):
                points.append(point)
        found: list[Reading] = []
        for reading in sorted((yield from self.at(points)), key=lambda r: r.eccentricity_mm):
            if all(abs(reading.position - other.position) > SAME_MM for other in found):
                found.append(reading)
        return found
