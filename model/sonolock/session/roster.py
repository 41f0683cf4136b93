"""What a session tracks, 2D landmarks or one 3D target, and the grid on which they are valid."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sonolock.core.errors import DeviceError, NotFoundError, PreconditionError
from sonolock.core.frame import Frame, Geometry, Vector
from sonolock.core.observation import Observation, SeedReport
from sonolock.core.state import TARGET_NAME, Seed, check_point

if TYPE_CHECKING:  # each kind of session loads only its own tracker's libraries
    from sonolock.landmark.engine import Work
    from sonolock.landmark.tracker import LandmarkTracker
    from sonolock.volume.library import Library
    from sonolock.volume.tracker import TargetTracker

Seen = dict[str, Observation]


class Roster:
    """Names the trackers' points. Each seeding has a key of its own in the tracker.

    That lets a re-seeded landmark's old point be followed until both are seen in one frame, which
    tells how far apart they are however old the seed's frame was.
    """

    def __init__(self, tracker: LandmarkTracker | None) -> None:
        self.geometry: Geometry | None = None
        self.library: Library | None = None
        self._tracker = tracker
        self._target: TargetTracker | None = None
        self._keys: dict[str, str | None] = {}  # None: invalidated
        self._old_keys: dict[str, str] = {}
        self._seeds: dict[str, tuple[Frame, Vector]] = {}  # by key
        self._counter = itertools.count()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._keys)

    @property
    def invalid(self) -> list[str]:
        return [name for name, key in self._keys.items() if key is None]

    def seed(self, name: str, frame: Frame, point_px: Vector, keep_old: bool) -> Work[SeedReport]:
        """Add or re-seed a 2D landmark. If that fails, nothing has changed."""
        if self._tracker is None or self.library is not None:
            raise PreconditionError("this session tracks a 3D target; it takes no 2D landmarks")
        check_point(name, point_px, frame.geometry)
        self._release_unused()
        key = str(next(self._counter))
        self._seeds[key] = self._kept(frame), tuple(point_px)  # released if the seeding fails
        report = yield from self._tracker.seed(key, frame, point_px)
        self._adopt(frame.geometry)
        if keep_old and (old_key := self._keys.get(name)):
            self._old_keys.setdefault(name, old_key)
        self._keys[name] = key
        self._release_unused()
        return report

    def set_target(self, library: Library) -> None:
        """Add or replace the 3D target."""
        from sonolock.volume.tracker import TargetTracker

        if self._keys and self.library is None:
            raise PreconditionError("this session has 2D landmarks; open another for a 3D target")
        self._target, self.library = TargetTracker(library), library
        self._keys[TARGET_NAME] = TARGET_NAME

    def remove(self, name: str) -> None:
        if name not in self._keys:
            raise NotFoundError(f"no landmark is named {name[:80]!r}; there are {list(self._keys)}")
        del self._keys[name]
        self._target = self.library = None
        self.retire(name)
        self._release_unused()

    def retire(self, name: str) -> None:
        """Stop following a re-seeded landmark's old point."""
        self._old_keys.pop(name, None)

    def track(self, frame: Frame, with_mask: bool) -> Work[tuple[Seen, Seen]]:
        """Return each valid landmark, and the old points of those that were re-seeded."""
        if self._keys:
            self._adopt(frame.geometry)
        if self._target is not None:
            return _finite({TARGET_NAME: self._target.track(frame, with_mask=with_mask)}), {}
        if len(self._seeds) > sum(map(bool, self._keys.values())):
            self._release_unused()
        if self._tracker is None or not self._seeds:
            return {}, {}
        seen = _finite((yield from self._tracker.track(frame)))
        return (
            {name: seen[key] for name, key in self._keys.items() if key},
            {name: seen[key] for name, key in self._old_keys.items()},
        )

    def seeds(self) -> tuple[Seed, ...]:
        """Return the valid seeds. An old point stands for a new one until it has handed over."""
        by_frame: dict[Frame, dict[str, Vector]] = {}
        for name, key in (self._keys | self._old_keys).items():
            if key is not None and key in self._seeds:
                frame, point_px = self._seeds[key]
                by_frame.setdefault(frame, {})[name] = point_px
        return tuple(Seed(frame, points_px) for frame, points_px in by_frame.items())

    def close(self) -> None:
        self._keys, self._old_keys, self._seeds = {}, {}, {}
        self._target = self.library = None
        if self._tracker is not None:
            self._tracker.close()

    def _adopt(self, geometry: Geometry) -> None:
        """Move to a grid. What was seeded on another is void, even if that one comes back."""
        if self.geometry is not None and geometry != self.geometry and self._keys:
            self._keys, self._old_keys, self._target = dict.fromkeys(self._keys), {}, None
        self.geometry = geometry

    def _release_unused(self) -> None:
        used = {*self._keys.values(), *self._old_keys.values()}
        for key in [key for key in self._seeds if key not in used]:
            del self._seeds[key]
            if self._tracker is not None and key in self._tracker.names:
                self._tracker.remove(key)

    def _kept(self, frame: Frame) -> Frame:
        """Return a copy that outlives the caller's buffer, shared by seeds on the same frame."""
        for kept, _ in self._seeds.values():
            if kept.geometry == frame.geometry and np.array_equal(kept.pixels, frame.pixels):
                return kept
        return replace(frame, pixels=frame.pixels.copy())


def _finite(seen: Seen) -> Seen:
    for one in seen.values():
        if not math.isfinite(sum(one.position_mm or (), one.error_bound_mm or 0.0)):
            raise DeviceError("the tracker computed a position or bound that is not finite")
    return seen
