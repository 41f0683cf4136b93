"""Finding a snapshot's 2D landmarks again, in a view that has moved or on another grid.

One vessel looks much like another, in any patient. The tissue round it does not, so a restored
landmark counts only once that tissue has been recognised.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from sonolock.core.frame import Floats, Frame, Vector
from sonolock.core.state import Seed
from sonolock.plan.patch import Fit
from sonolock.plan.rigid import Rigid, rotation_deg
from sonolock.plan.search import SAME_SCORE, Search
from sonolock.plan.texture import Texture

# A tracker follows this much rotation, and this much of a shift, from its seed by itself.
_TRACKED_DEG, _TRACKED_MM = 4.0, 15.0
# A breath turns and deforms the liver too, but passes sooner than this.
_PASSING_S = 2.5
_DEFORMATION_MM = 5.0  # how far a landmark may be from where the tissue as a whole puts it
_BREATH_MM = 20.0  # the same, if its seed frame is from another moment than the one recognised


@dataclass(eq=False)
class _Landmark:
    frame: Frame
    point_px: Vector
    point_mm: Floats
    seeded_mm: Floats  # where it was last seeded
    fitted_at_s: float = -math.inf  # when it last lay as its tissue did
    seeded_turn: Floats = field(default_factory=lambda: np.eye(2))


class Finder:
    """Knows the landmarks that still are as the snapshot had them."""

    def __init__(self) -> None:
        self.unrecognised: set[str] = set()
        self._has_found = False
        self._landmarks: dict[str, _Landmark] = {}
        self._frames: list[Frame] = []
        self._searches: dict[Frame, Search | None] = {}
        self._due: dict[str, tuple[Rigid, Frame]] = {}

    @property
    def is_seeking(self) -> bool:
        """Whether there are landmarks, and their anatomy has yet to be seen."""
        return bool(self.unrecognised) and not self._has_found

    def seeds(self) -> list[Seed]:
        """Return the seeds as the snapshot had them."""
        by_frame: dict[Frame, dict[str, Vector]] = {}
        for name, one in self._landmarks.items():
            by_frame.setdefault(one.frame, {})[name] = one.point_px
        return [Seed(frame, points_px) for frame, points_px in by_frame.items()]

    def add(self, seed: Seed) -> None:
        """Take a seed. A server restores one point at a time, each with a copy of its frame."""
        same = (one for one in self._frames if np.array_equal(one.pixels, seed.frame.pixels))
        if (frame := next(same, None)) is None:
            self._frames.append(frame := seed.frame)
        for name, point_px in seed.points_px.items():
            point_mm = frame.geometry.to_mm(point_px)
            self._landmarks[name] = _Landmark(frame, point_px, point_mm, point_mm)
            self.unrecognised.add(name)

    def forget(self, name: str) -> None:
        self._landmarks.pop(name, None)
        self._due.pop(name, None)
        self.unrecognised.discard(name)
        used = [one.frame for one in self._landmarks.values()]
        self._frames = [frame for frame in self._frames if frame in used]

    def doubt_all(self) -> None:
        self.unrecognised, self._due, self._has_found = set(self._landmarks), {}, False

    def look(
        self, frame: Frame, today: Texture, tracked_mm: Mapping[str, Vector | None], is_armed: bool
    ) -> Fit | None:
        """Search with one seed frame, and return its fit if it is recognised.

        `tracked_mm` has every landmark that is valid on this grid. While the session is armed,
        one that has been recognised is left alone.
        """
        if not self._frames:
            return None
        fit = search.best(today) if (search := self._search(self._frames[0])) else None
        if fit is None or fit.score < SAME_SCORE:
            self._frames.append(self._frames.pop(0))
            return None
        self._has_found = True
        for name, one in self._landmarks.items():
            place_mm = fit.motion.apply(one.point_mm)
            if name in tracked_mm and self._can_stay(one, fit.motion, tracked_mm[name]):
                one.fitted_at_s = frame.captured_at_s
                self.unrecognised.discard(name)
                continue
            may_pass = is_armed or frame.captured_at_s - one.fitted_at_s < _PASSING_S
            if may_pass and name not in self.unrecognised:
                continue
            self.unrecognised.add(name)
            if today.sample(place_mm[None])[1][0]:  # otherwise it is out of today's view
                self._due[name] = fit.motion, frame
        return fit

    def next_seed(self) -> Seed | None:
        """Return one landmark's seed frame as today's probe would have seen it."""
        if not self._due:
            return None
        motion, today = self._due.pop(name := next(iter(self._due)))
        one, grid = self._landmarks[name], today.geometry
        one.seeded_mm, one.seeded_turn = motion.apply(one.point_mm), motion.turn
        one.fitted_at_s = today.captured_at_s
        origin, *steps = one.frame.geometry.to_px(motion.undo(grid.to_mm([[0, 0], [1, 0], [0, 1]])))
        matrix = np.column_stack([*(steps - origin), origin])
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        pixels = cv2.warpAffine(one.frame.pixels, matrix, grid.size_px, flags=flags)
        point_px = tuple(grid.to_px(one.seeded_mm).tolist())
        return Seed(replace(today, pixels=np.asarray(pixels, np.uint8)), {name: point_px})

    def _can_stay(self, one: _Landmark, motion: Rigid, tracked_mm: Vector | None) -> bool:
        place_mm = motion.apply(one.point_mm)
        if abs(rotation_deg(motion.turn @ one.seeded_turn.T)[0]) > _TRACKED_DEG:
            return False
        if tracked_mm is None:
            return math.dist(place_mm, one.seeded_mm) < _TRACKED_MM
        play_mm = _DEFORMATION_MM if one.frame is self._frames[0] else _BREATH_MM
        return math.dist(place_mm, tracked_mm) < play_mm

    def _search(self, frame: Frame) -> Search | None:
        if frame not in self._searches:
            points_mm = [one.point_mm for one in self._landmarks.values() if one.frame is frame]
            texture = Texture.of(frame)
            self._searches[frame] = Search(texture, np.mean(points_mm, axis=0)) if texture else None
        return self._searches[frame]
