"""The last seconds of results, from which the page draws its trails and charts."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from sonolock.core.frame import Vector
from sonolock.core.observation import State
from sonolock.core.result import Displacement, HoldReason, Result
from sonolock.core.settings import SessionSettings
from sonolock.core.state import Reference
from sonolock.motion.target import Target

SPAN_S = 20.0
MOST_SAMPLES = 4096


class Point(NamedTuple):
    """A landmark, without its mask."""

    name: str
    state: State
    position_px: Vector | None
    position_mm: Vector | None  # in the window's frame
    apce: float | None
    bound_mm: float | None  # None unless it counts for the gate


class Sample(NamedTuple):
    """What is kept of a result."""

    time_s: float
    allowed: bool
    latency_s: float | None
    target: Displacement | None
    points: tuple[Point, ...]
    predicted: Displacement | None = None
    reasons: tuple[HoldReason, ...] = ()
    revision: int = 0
    is_answer: bool = True  # to a frame

    @classmethod
    def of(cls, time_s: float, result: Result, latency_s: float | None) -> "Sample":
        points = tuple(
            Point(
                *(name, seen.state, seen.position_px, seen.room_mm or seen.position_mm, seen.apce),
                bound_mm=None if seen.warnings else seen.error_bound_mm,
            )
            for name, seen in result.landmarks.items()
        )
        answers = result.captured_at_s is not None
        return cls(
            *(time_s, result.beam_on, latency_s if answers else None, result.target, points),
            *(result.predicted_target, result.reasons, result.revision, answers),
        )

    def against(self, target: Target | None, quorum: int) -> "Sample":
        """Return it with the displacement that another reference gives, or with none."""
        mm = {p.name: p.position_mm for p in self.points if p.position_mm and p.bound_mm}
        moved, reasons = None, set(self.reasons) - {HoldReason.TOO_FEW_AGREEING}
        if target and (found := target.locate(mm)):
            bound_mm = fmean(p.bound_mm or 0 for p in self.points if p.name in found.leaders)
            moved = Displacement(found.move_mm, None, bound_mm)
            if found.agreeing < min(quorum or len(mm), len(mm)):
                reasons.add(HoldReason.TOO_FEW_AGREEING)
        return self._replace(target=moved, predicted=None, reasons=tuple(reasons))


class Cursor(NamedTuple):
    """How much of a history a page has."""

    cuts: int = -1
    added: int = 0


class History:
    """One store for all pages. Each is sent only what it lacks."""

    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=MOST_SAMPLES)
        self.cursor = Cursor(0, 0)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._samples)

    def add(self, sample: Sample) -> None:
        self._samples.append(sample)
        self.cursor = Cursor(self.cursor.cuts, self.cursor.added + 1)
        while self._samples[0].time_s < sample.time_s - SPAN_S:
            self._samples.popleft()

    def cut(self) -> None:
        """Start again, as after a jump in time."""
        self._samples.clear()
        self.cursor = Cursor(self.cursor.cuts + 1, 0)

    def refer_to(self, reference: Reference, settings: SessionSettings, revisions: range) -> None:
        """Measure some revisions' samples from a new reference. Older ones were of other points."""
        target, samples = Target(reference, settings.agreement_mm), list(self)
        self.cut()
        for sample in samples:
            if sample.revision < revisions.stop:
                is_same_points = sample.revision in revisions
                sample = sample.against(target if is_same_points else None, settings.quorum)
            self.add(sample)

    def since(self, cursor: Cursor) -> tuple[bool, list[Sample]]:
        """Return whether the page must drop what it has, and the samples that follow."""
        if cursor.cuts != self.cursor.cuts:
            return True, list(self._samples)
        return False, list(islice(reversed(self._samples), self.cursor.added - cursor.added))[::-1]
