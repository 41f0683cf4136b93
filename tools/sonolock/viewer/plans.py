"""Snapshots: what is taken from one, and making one of a file that can be scrubbed."""

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Vector
from sonolock.core.observation import State
from sonolock.core.settings import SessionSettings, Window
from sonolock.core.state import Snapshot
from sonolock.local import Session
from sonolock.sources import Source
from sonolock.viewer.tracks import Tracks

Plan = tuple[bytes, Snapshot]  # a file's bytes, and what they say
PLAN_S = 30.0  # of the file after the last landmark was placed, which is several breaths


def window_of(plan: Snapshot, today: SessionSettings) -> Window | None:
    """Return the plan's window, if both days' axes are the room's, or both the image's."""
    has_same_axes = bool(plan.settings.calibration) == bool(today.calibration)
    return plan.settings.window if has_same_axes else None


def follow_again(session: Session, source: Source, tracks: Tracks) -> None:
    """Follow all the landmarks in one session, so that its snapshot knows the breath."""
    seeds: dict[int, dict[str, Vector]] = {}
    for name in tracks.seedings if source.geometry.ndim == 2 else ():
        index, point_px = _last_seed(tracks, name)
        seeds.setdefault(index, {})[name] = point_px
    first, last = min(seeds, default=0), max(seeds, default=0)
    for index, frame in enumerate(source.frames(first), first):
        if frame.captured_at_s > source.time_of(last) + PLAN_S:
            break
        if index in seeds:
            session.init_landmarks(frame, seeds[index])
        session.track(frame)


def _last_seed(tracks: Tracks, name: str) -> tuple[int, Vector]:
    """A landmark that came from a snapshot is seeded where it was first found."""
    run, point_px, _ = tracks.seedings[name][-1]
    if point_px:
        return run.start, point_px
    for index in range(run.start, run.end):
        seen = tracks.at(index).landmarks[name]
        if seen.state is State.TRACKING and seen.position_px:
            return index, seen.position_px
    raise PreconditionError(f"{name!r} has not been found yet; play on, or remove it")
