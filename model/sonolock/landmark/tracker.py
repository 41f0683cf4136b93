"""The 2D landmarks of one session, and the update of many sessions in shared launches."""

import math
from collections.abc import Sequence
from itertools import islice

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Vector
from sonolock.core.observation import Observation, SeedReport, SeedWarning
from sonolock.core.state import SAME_POINT_MM
from sonolock.core.tracker import Request
from sonolock.landmark.engine import Engine
from sonolock.landmark.patches import to_point
from sonolock.landmark.search import Budget, Search, run_together
from sonolock.landmark.structure import surroundings
from sonolock.landmark.track import Track

_FAINT_PROMINENCE = 1.7  # bare speckle seldom reaches it, and nine in ten vessels do
_CLOSE_LIKENESS = 0.6  # any vessel scores about 0.5 for any other
# In a frame that must not be late, this is enough to survey round four landmarks. Any others wait
# for a later frame, so that one session's losses cannot delay the rest of a server for long.
LIVE_SURVEY_PATCHES = 64
_LAYOUT_GAP_S = 0.3


class LandmarkTracker:
    """A `Tracker` of 2D landmarks. It reads no clock."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.tracks: list[Track] = []
        self._noted_at_s = -math.inf

    def add(self, frame: Frame, point_px: Vector) -> tuple[Track, SeedReport]:
        """Start following a point of a 2D frame, and judge the choice."""
        point = to_point(frame, point_px)
        around = surroundings(frame, point)
        if around.is_blank:
            raise InvalidInputError(
                f"the image is blank round {point_px[0]:g},{point_px[1]:g}; "
                "choose a point inside the fan, on a frame that shows tissue"
            )
        slot = self.engine.acquire()
        try:
            track = Track(self.engine, slot, frame, point)
        except BaseException:
            self.engine.release(slot)
            raise
        self.tracks.append(track)
        faults = {
            SeedWarning.LOW_STRUCTURE: around.prominence < _FAINT_PROMINENCE,
            SeedWarning.NEAR_EDGE: around.is_near_edge,
            SeedWarning.LOOKALIKE: track.lock.lookalike_score > _CLOSE_LIKENESS,
            SeedWarning.BARE_EDGE: around.is_bare_edge,
        }
        warnings = tuple(warning for warning, applies in faults.items() if applies)
        quality = around.prominence / (around.prominence + _FAINT_PROMINENCE)
        return track, SeedReport(quality * 0.6 ** len(warnings), warnings)

    def tracks_at(self, frame: Frame, point_px: Vector) -> list[Track]:
        """Return the landmarks that lie at a point of a frame."""
        point = to_point(frame, point_px)
        return [track for track in self.tracks if track.lies_at(frame, point, SAME_POINT_MM)]

    def remove(self, track: Track) -> None:
        self.tracks.remove(track)
        self.engine.release(track.slot)

    def note_layout(self) -> None:
        """Now and then, let the landmarks that were last found together learn their distances."""
        histories = [track.history for track in self.tracks]
        time_s = max([history.seen_at_s for history in histories], default=self._noted_at_s)
        if len(histories) > 1 and abs(time_s - self._noted_at_s) >= _LAYOUT_GAP_S:
            self._noted_at_s = time_s
            for history in histories:
                history.note_others([other for other in histories if other is not history])

    def update(self, request: Request) -> list[Observation]:
        """Find every landmark in the next frame, in the order of `tracks`."""
        (outcome,) = update_many([(self, request)])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        for track in list(self.tracks):
            self.remove(track)


def update_many(
    waiting: Sequence[tuple[LandmarkTracker, Request]],
) -> list[list[Observation] | Exception]:
    """Update trackers of one engine in shared launches.

    Each gets the observations that it would get alone. If one fails, its outcome is the exception.
    """
    searches: list[Search[Observation]] = []
    for tracker, request in waiting:
        tracker.note_layout()
        budget = Budget(LIVE_SURVEY_PATCHES if request.is_live else math.inf)
        searches += [track.update(request, budget) for track in tracker.tracks]
    outcomes = iter(run_together(waiting[0][0].engine, searches) if searches else ())
    return [_all_or_error(list(islice(outcomes, len(tracker.tracks)))) for tracker, _ in waiting]


def _all_or_error(outcomes: list[Observation | Exception]) -> list[Observation] | Exception:
    observations = []
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            return outcome
        observations.append(outcome)
    return observations
