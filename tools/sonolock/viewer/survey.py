"""What some breaths show before any landmark is chosen: good ones, and a map of the screen."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from sonolock.core.errors import SonolockError
from sonolock.core.frame import Frame, Geometry, Vector
from sonolock.core.images import SAMPLE_S, FrameMaker
from sonolock.core.observation import State, Suggestion
from sonolock.core.result import Landmark
from sonolock.local.session import Session, suggest_among
from sonolock.session.seed_images import grey_copy
from sonolock.viewer.layout import Part, as_png, layout_of

TAKEN_MM = 5.0  # a suggestion this near a landmark is on the same vessel
GONE_S = 2.0  # suggestions that are lost for this long were of another view

_numbers = count(1)


@dataclass(frozen=True, eq=False)
class Survey:
    """The suggestions, best first, are points of the first frame that was looked at."""

    suggestions: Sequence[Suggestion]
    layout_png: bytes
    has_breathed: bool
    index: int = 0  # of that frame, in a file
    number: int = field(default_factory=lambda: next(_numbers))

    @classmethod
    def of(
        cls, frames: Sequence[Frame], suggestions: Sequence[Suggestion], index: int = 0
    ) -> Survey:
        parts = layout_of(frames)
        return cls(suggestions, as_png(parts), bool((parts == Part.MOVING).any()), index)

    @property
    def points_px(self) -> dict[int, Vector]:
        """By rank, from 1."""
        return {rank: one.position_px for rank, one in enumerate(self.suggestions, 1)}


def sampled(frames: Iterable[Frame]) -> list[Frame]:
    """Return the frames that a survey looks at, and read no more than those."""
    return list(FrameMaker(None, is_live=False).sample(frames, 0.0))


def untaken(
    points_px: Mapping[int, Vector], landmarks: Mapping[str, Landmark], geometry: Geometry
) -> dict[int, Vector]:
    """Return the suggestions that are not landmarks yet."""
    taken_mm = [seen.position_mm for seen in landmarks.values() if seen.position_mm]
    return {
        rank: point_px
        for rank, point_px in points_px.items()
        if all(math.dist(geometry.point_to_mm(point_px), mm) > TAKEN_MM for mm in taken_mm)
    }


class Scout:
    """Surveys a live stream, and then keeps the suggestions on their vessels as those breathe.

    It works in the viewer's process, so that it takes no time from any session on the server.
    """

    def __init__(self) -> None:
        self.survey: Survey | None = None
        self.failure = ""
        self._frames: list[Frame] | None = None  # while they are gathered and looked at
        self._working: asyncio.Task[tuple[Survey, Session]] | None = None
        self._follower: Session | None = None
        self._latest: Frame | None = None
        self._seen_at_s = -math.inf

    @property
    def watched_s(self) -> float | None:
        """How much of the breathing a survey has seen so far, if one is under way."""
        frames = self._frames
        return frames[-1].captured_at_s - frames[0].captured_at_s if frames else None

    def start(self) -> None:
        self._frames, self._working, self.failure = [], None, ""

    def stop(self) -> None:
        self.survey = self._frames = self._working = self._follower = None

    def take(self, frame: Frame, needs_landmarks: bool) -> dict[int, Vector]:
        """Return where the suggestions are in the next frame, by rank."""
        latest, self._latest, time_s = self._latest, frame, frame.captured_at_s
        if latest and (frame.geometry != latest.geometry or time_s <= latest.captured_at_s):
            self.stop()
            self._seen_at_s = -math.inf
        if needs_landmarks and self._frames is None and time_s > self._seen_at_s + GONE_S:
            self.start()
        if self._working and self._working.done():
            self._finish(self._working, time_s)
        elif self._frames is not None and not self._working:
            self._frames = sampled([*self._frames, grey_copy(frame)])
            if (self.watched_s or 0) >= SAMPLE_S:
                self._working = asyncio.create_task(asyncio.to_thread(_survey, self._frames))
        return self._follow(frame)

    def _finish(self, work: asyncio.Task[tuple[Survey, Session]], time_s: float) -> None:
        self.stop()
        try:
            (self.survey, self._follower), self._seen_at_s = work.result(), time_s
        except SonolockError as error:  # The page must go on, and it is no use trying again.
            self.failure, self._seen_at_s = f"No landmarks can be suggested: {error}", math.inf

    def _follow(self, frame: Frame) -> dict[int, Vector]:
        landmarks = self._follower.track(frame).landmarks if self._follower else {}
        points_px = {
            int(rank): seen.position_px
            for rank, seen in landmarks.items()
            if seen.state is State.TRACKING and seen.position_px and not seen.warnings
        }
        if points_px:
            self._seen_at_s = frame.captured_at_s
        return points_px


def _survey(frames: list[Frame]) -> tuple[Survey, Session]:
    """Return a survey, and a session that has followed its suggestions through the frames."""
    from sonolock.landmark.engine import Engine

    engine = Engine()  # of its own, since the last survey's is still in use on another thread
    survey = Survey.of(frames, suggest_among(iter(frames), engine))
    follower = Session(engine=engine)
    follower.init_landmarks(frames[0], {str(rank): px for rank, px in survey.points_px.items()})
    for frame in frames:
        follower.track(frame)
    return survey, follower
