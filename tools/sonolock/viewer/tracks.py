"""Tracking through a file that can be scrubbed.

A tracker cannot go back or skip, so each seeding has a session of its own from its frame on, and
the results are kept. They are those of `sonolock track --start` from that frame.
"""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Frame, Vector
from sonolock.core.observation import SeedReport
from sonolock.core.result import HoldReason, Landmark, Result
from sonolock.local import Session
from sonolock.viewer.results import ResultStore
from sonolock.viewer.scene import Placed


@dataclass(eq=False)
class Run:
    """One session's way through the file."""

    session: Session
    start: int
    zero_at: int | None = None  # the frame that its scene is to take as the standard
    done: int = 0

    @property
    def end(self) -> int:
        """The first frame that has not been tracked."""
        return self.start + self.done

    def step(self, frame: Frame) -> Result:
        result = self.session.track(frame, with_mask=frame.geometry.ndim == 3)
        if self.zero_at is not None and self.end >= self.zero_at:
            with suppress(PreconditionError):  # A landmark is lost, so the next frame must do.
                self.session.zero_here()
                self.zero_at = None
        self.done += 1
        return result


class Seeding(NamedTuple):
    """What a landmark follows, from its run's first frame until it is seeded again."""

    run: Run
    point_px: Vector = ()  # unless it came from a snapshot or a library
    report: SeedReport | None = None


class Found(NamedTuple):
    """What the sessions said of one frame."""

    landmarks: dict[str, Landmark]
    results: list[Result]
    cost_s: float

    def has(self, reason: HoldReason) -> bool:
        return any(reason in result.reasons for result in self.results)


class Tracks:
    """Every landmark's seedings in the order of their frames, and what came of them."""

    def __init__(self) -> None:
        self.seedings: dict[str, list[Seeding]] = {}
        self._witness: Run | None = None
        self._store = ResultStore()
        self._stops: dict[Run, float] = {}  # the frame at which each run is no longer needed
        self._open: list[Run] = []

    @property
    def start(self) -> int:
        return min((first.run.start for first, *_ in list(self.seedings.values())), default=0)

    @property
    def end(self) -> float:
        """The first frame that is still to be tracked."""
        return min((run.end for run in self._open), default=math.inf)

    def placed(self) -> tuple[Placed, ...]:
        """Return every click that still counts."""
        return tuple(
            Placed(name, run.start, point_px)
            for name, seedings in self.seedings.items()
            for run, point_px, _ in seedings
            if point_px
        )

    def seed(self, seedings: Mapping[str, Seeding]) -> None:
        """Replace landmarks' tracks from their new seeds' frames on. The earlier parts stay."""
        for name, new in seedings.items():
            earlier = [old for old in self.seedings.get(name, ()) if old.run.start < new.run.start]
            self.seedings[name] = [*earlier, new]
        self.set_witness(None)

    def remove(self, name: str) -> None:
        del self.seedings[name]
        self.set_witness(None)

    def set_witness(self, witness: Run | None) -> None:
        """Keep a run that is there only for what its scene finds."""
        self._witness = witness
        stops: dict[Run, float] = {witness: math.inf} if witness else {}
        for seedings in self.seedings.values():
            nexts = [*(later.run.start for later in seedings[1:]), math.inf]
            for (run, *_), stop in zip(seedings, nexts, strict=True):
                stops[run] = max(stop, stops.get(run, 0))
        for run in self._stops.keys() - stops.keys():
            self._store.drop(id(run))
        self._open += [run for run in stops if run not in self._stops]
        self._stops = stops
        self._close_finished()

    def close(self) -> None:
        self.seedings = {}
        self.set_witness(None)

    def catch_up(self, index: int, frame_at: Callable[[int], Frame], for_s: float) -> bool:
        """Track towards a frame for a moment, and return whether it has been reached."""
        until_s = time.monotonic() + for_s
        while (end := self.end) <= index and time.monotonic() < until_s:
            frame = frame_at(int(end))
            for run in self._open:
                if run.end == end:
                    started_s = time.perf_counter()
                    result = run.step(frame)
                    self._store.put(id(run), int(end), result, time.perf_counter() - started_s)
            self._close_finished()
        return self.end > index

    def at(self, index: int) -> Found:
        """Return what is known of a frame. A landmark that has not reached it is left out."""
        runs = {name: one.run for name, one in self.in_force(index) if index < one.run.end}
        kept = {run: self._store.get(id(run), index) for run in runs.values()}
        landmarks = {name: kept[run][0][name] for name, run in runs.items()}
        results = [result for result, _ in kept.values()]
        if (witness := self._witness) and witness.start <= index < witness.end:
            results.append(self._store.get(id(witness), index)[0])
        return Found(landmarks, results, sum(cost_s for _, cost_s in kept.values()))

    def in_force(self, index: int) -> Iterator[tuple[str, Seeding]]:
        for name, seedings in self.seedings.items():
            if begun := bisect_right(seedings, index, key=lambda one: one.run.start):
                yield name, seedings[begun - 1]

    def _close_finished(self) -> None:
        for run in [run for run in self._open if run.end >= self._stops.get(run, 0)]:
            self._open.remove(run)
            run.session.close()
