"""Searches of a frame for one landmark, in rounds that many landmarks can share.

What is searched next depends on what the last patches showed. So a search is a generator: it
yields the patches that it needs and is sent their peaks. `run_together` then puts each round of
all the searches into one launch. No generator leaves this package.
"""

import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from sonolock.core.frame import Frame
from sonolock.landmark.engine import Engine, PatchRequest
from sonolock.landmark.patches import Point, to_pixels
from sonolock.landmark.peaks import Peak

T = TypeVar("T")
Search = Generator[list[PatchRequest], list[Peak], T]

SAME_MM = 3.0  # two peaks nearer than this are one structure
CENTRED_MM = 2.0  # a peak further from its patch's centre is measured again
MOST_CONFIRMED = 5  # peaks of a survey that are searched again
_TILE_MM = 15.0
_OFF_CENTRE_LOSS = 0.012  # of the score per mm from a patch's centre, as the window fades


def _ring(radius: int) -> list[Point]:
    span = range(-radius, radius + 1)
    return [_TILE_MM * complex(x, y) for y in span for x in span if max(abs(x), abs(y)) == radius]


NEAR_TILES = _ring(1)  # with the central one they reach 24 mm
FAR_TILES = _ring(2)  # 39 mm


def run_together(engine: Engine, searches: Sequence[Search[T]]) -> list[T | Exception]:
    """Run searches to their ends. One's exception is its outcome, and does not touch the others."""
    outcomes: dict[int, T | Exception] = {}
    answers: dict[int, list[Peak] | None] = dict.fromkeys(range(len(searches)))
    while True:
        asked: dict[int, list[PatchRequest]] = {}
        for index, answer in answers.items():
            search = searches[index]
            try:
                asked[index] = next(search) if answer is None else search.send(answer)
            except StopIteration as stop:
                outcomes[index] = stop.value
            except Exception as error:
                outcomes[index] = error
        if not asked:
            return [outcomes[index] for index in range(len(searches))]
        peaks = iter(engine.search([one for requests in asked.values() for one in requests]))
        answers = {index: [next(peaks) for _ in requests] for index, requests in asked.items()}


def run(engine: Engine, search: Search[T]) -> T:
    (outcome,) = run_together(engine, [search])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


@dataclass(slots=True)
class Budget:
    """The patches that one session's surveys may still use in this frame."""

    patches: float = math.inf

    def take_survey(self, tiles: Sequence[Point]) -> bool:
        """Reserve what a survey could need at most, if that much is left."""
        needed = 1 + len(tiles) + MOST_CONFIRMED
        if needed > self.patches:
            return False
        self.patches -= needed
        return True


class Searcher(NamedTuple):
    """Looks for the landmark of one slot in one frame."""

    slot: int
    frame: Frame

    def at(self, centres: Iterable[Point]) -> Search[list[Peak]]:
        """Search a patch at each centre."""
        requests = [PatchRequest(self.slot, self.frame, centre) for centre in centres]
        return (yield requests) if requests else []

    def shows(self, point: Point) -> bool:
        return self.frame.geometry.contains(to_pixels(self.frame, point))

    def survey(
        self,
        home: Point,
        least_score: float,
        tiles: Sequence[Point] = NEAR_TILES,
        known: Sequence[Peak] = (),
    ) -> Search[list[Peak]]:
        """Return everything round a point that resembles the landmark."""
        coarse = yield from self.at(home + tile for tile in (0, *tiles))
        return (yield from self.confirm([*known, *coarse], least_score, MOST_CONFIRMED))

    def confirm(self, coarse: list[Peak], least_score: float, most: int) -> Search[list[Peak]]:
        """Search again with a patch centred on each of the best distinct peaks.

        A peak near the edge of its patch scores less, so only centred scores can be compared.
        """
        guesses = [
            (score / (1 - _OFF_CENTRE_LOSS * abs(point - peak.centre)), point)
            for peak in coarse
            for score, point in (
                (peak.score, peak.position),
                (peak.second_score, peak.second_position),
            )
        ]
        points: list[Point] = []
        for score, point in sorted(guesses, key=lambda guess: -guess[0]):
            is_new = all(abs(point - other) > SAME_MM for other in points)
            if score >= least_score and len(points) < most and is_new and self.shows(point):
                points.append(point)
        kept = [p for p in coarse if p.position in points and p.eccentricity_mm < CENTRED_MM / 2]
        again = yield from self.at(p for p in points if all(p != peak.position for peak in kept))
        found: list[Peak] = []
        for peak in sorted(kept + again, key=lambda one: one.eccentricity_mm):
            if all(abs(peak.position - other.position) > SAME_MM for other in found):
                found.append(peak)
        return found
