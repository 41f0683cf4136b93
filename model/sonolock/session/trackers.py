"""What a session tracks, 2D landmarks or one 3D target, and the grid on which they are valid."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sonolock.core.errors import DeviceError, NotFoundError, PreconditionError
from sonolock.core.frame import Frame, Geometry, Vector
from sonolock.core.observation import Observation, SeedReport
from sonolock.core.state import TARGET_NAME, Seed, check_point, same_point_error
from sonolock.session.seed_images import grey_copy

if TYPE_CHECKING:  # each kind of session loads only its own tracker's libraries
    from sonolock.core.tracker import Tracker
    from sonolock.landmark.track import Track
    from sonolock.landmark.tracker import LandmarkTracker
    from sonolock.volume.library import Library

Seen = dict[str, Observation]


@dataclass(frozen=True, eq=False)
class _Seeded:
    """One seeding of a landmark."""

    track: Track
    frame: Frame
    point_px: Vector


class TrackerSet:
    """Gives names to what the trackers follow.

    When a landmark is re-seeded, its old point is followed too until both are seen in one frame.
    That tells how far apart they are, however old the seed's frame was.
    """

    def __init__(self, open_tracker: Callable[[], LandmarkTracker]) -> None:
        self.geometry: Geometry | None = None
        self.library: Library | None = None
        self.names: tuple[str, ...] = ()
        self._open_tracker = open_tracker
        self._landmarks: LandmarkTracker | None = None
        self._target: Tracker | None = None
        self._points: dict[str, _Seeded] = {}
        self._old_points: dict[str, _Seeded] = {}

    @property
    def tracker(self) -> Tracker | None:
        return self._target or (self._landmarks if self._points else None)

    @property
    def keys(self) -> dict[str, Hashable]:
        """What stands for each valid landmark's present seeding, by name."""
        if self._target:
            return {TARGET_NAME: self._target}
        return {name: one.track for name, one in self._points.items()}

    @property
    def void(self) -> list[str]:
        """The names of what was seeded on another grid."""
        return [] if self._target else [name for name in self.names if name not in self._points]

    def seed(
        self, name: str, frame: Frame, point_px: Vector, keep_old: bool, may_coincide: bool = False
    ) -> SeedReport:
        """Add or re-seed a 2D landmark. If that fails, nothing has changed."""
        if self.library is not None:
            raise PreconditionError("this session tracks a 3D target; it takes no 2D landmarks")
        check_point(name, point_px, frame.geometry)
        self._landmarks = self._landmarks or self._open_tracker()
        others = {one.track: other for other, one in self._points.items() if other != name}
        if others and not may_coincide and frame.geometry == self.geometry:
            for track in self._landmarks.tracks_at(frame, point_px):
                if track in others:
                    raise same_point_error(name, others[track])
        track, report = self._landmarks.add(frame, point_px)
        seeded = _Seeded(track, self._kept(frame), tuple(point_px))
        self.adopt(frame.geometry)
        if keep_old and name in self._points and name not in self._old_points:
            self._old_points[name] = self._points.pop(name)
        self._drop(self._points, name)
        self._points[name] = seeded
        self.names = tuple(dict.fromkeys((*self.names, name)))
        return report

    def set_target(self, library: Library) -> None:
        """Add or replace the 3D target."""
        from sonolock.volume.tracker import TargetTracker

        if self.names and self.library is None:
            raise PreconditionError("this session has 2D landmarks; open another for a 3D target")
        self._target, self.library, self.names = TargetTracker(library), library, (TARGET_NAME,)

    def remove(self, name: str) -> None:
        if name not in self.names:
            raise NotFoundError(f"no landmark is named {name[:80]!r}; there are {list(self.names)}")
        self.names = tuple(other for other in self.names if other != name)
        if self._target:
            self._target.close()
        self._target = self.library = None
        self._drop(self._points, name)
        self.drop_old_point(name)

    def drop_old_point(self, name: str) -> None:
        self._drop(self._old_points, name)

    def adopt(self, geometry: Geometry) -> None:
        """Move to a grid. What was seeded on another is void, even if that one comes back."""
        if self.geometry is not None and geometry != self.geometry:
            self._target = None
            for name in self.names:
                self._drop(self._points, name)
                self.drop_old_point(name)
        self.geometry = geometry

    def name(self, observations: Sequence[Observation]) -> tuple[Seen, Seen]:
        """Sort the tracker's answer into the landmarks, and the old points of re-seeded ones."""
        for one in observations:
            if not math.isfinite(sum(one.position_mm or (), one.error_bound_mm or 0.0)):
                raise DeviceError("the tracker computed a position or bound that is not finite")
        if self._target or not self._landmarks:
            return dict(zip(self.names, observations, strict=False)), {}
        seen = dict(zip(self._landmarks.tracks, observations, strict=True))
        return (
            {name: seen[self._points[name].track] for name in self.names if name in self._points},
            {name: seen[one.track] for name, one in self._old_points.items()},
        )

    def seeds(self) -> tuple[Seed, ...]:
        """Return the valid seeds. An old point stands for a new one until it has handed over."""
        by_frame: dict[Frame, dict[str, Vector]] = {}
        for name in self.names:
            if one := self._old_points.get(name) or self._points.get(name):
                by_frame.setdefault(one.frame, {})[name] = one.point_px
        return tuple(Seed(frame, points_px) for frame, points_px in by_frame.items())

    def close(self) -> None:
        for name in self.names:
            self.remove(name)

    def _drop(self, points: dict[str, _Seeded], name: str) -> None:
        if (one := points.pop(name, None)) and self._landmarks:
            self._landmarks.remove(one.track)

    def _kept(self, frame: Frame) -> Frame:
        """Return a copy that outlives the caller's buffer, shared by seeds on the same frame."""
        copy = grey_copy(frame)
        for one in self._points.values():
            if one.frame.geometry == copy.geometry and np.array_equal(
                one.frame.pixels, copy.pixels
            ):
                return one.frame
        return copy
