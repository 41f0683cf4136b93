"""Tracking through a file that can be scrubbed.

A tracker cannot go back or skip, so each landmark has a session of its own from the frame on which
it was placed, and its results are kept. They are those of `sonolock track --start` from that frame.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Pixels, Vector
from sonolock.core.observation import SeedReport
from sonolock.core.result import Landmark, Result
from sonolock.sources import Source

_SKIP_FRAMES = 8  # reading past these few is quicker than seeking


class Head:
    """Reads a file's images by number, and seeks only when it has to."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._images: Iterator[Pixels] = iter(())
        self._latest: tuple[int, Pixels] | None = None

    def read(self, index: int) -> Pixels:
        latest, self._latest = self._latest, None  # a failure leaves the iterator unusable
        if latest is None or not 0 <= index - latest[0] <= _SKIP_FRAMES:
            self._images = self._source.images(index)
            latest = index, self._next(index)
        while latest[0] < index:
            latest = latest[0] + 1, self._next(index)
        self._latest = latest
        return latest[1]

    def _next(self, index: int) -> Pixels:
        if (pixels := next(self._images, None)) is None:
            raise InvalidInputError(f"{self._source.path} ends before frame {index}")
        return pixels


class Follower(Protocol):
    """What a track needs of a session."""

    def track(self, image: Frame, *, with_mask: bool) -> Result: ...

    def close(self) -> None: ...


@dataclass
class Track:
    """One landmark, or the 3D target."""

    name: str
    start: int
    session: Follower
    point_px: Vector = ()
    report: SeedReport | None = None
    seen: list[Landmark] = field(default_factory=list)
    costs_s: list[float] = field(default_factory=list)

    @property
    def end(self) -> int:
        """The first frame that has not been tracked."""
        return self.start + len(self.seen)

    def position_px(self, index: int) -> Vector | None:
        """Where it is in a frame, if that is known."""
        if index == self.start:
            return self.point_px
        return self.seen[index - self.start].position_px if self.start < index < self.end else None

    def step(self, frame: Frame) -> None:
        started_s = time.perf_counter()
        self.seen.append(self.session.track(frame, with_mask=frame.geometry.ndim == 3)[self.name])
        self.costs_s.append(time.perf_counter() - started_s)
