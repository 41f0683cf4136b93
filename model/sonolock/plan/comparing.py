"""From a fit of the plan's picture to the view's offset and the couch shift."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from sonolock.core.frame import Floats, Frame, Geometry, Vector
from sonolock.core.plan import Move, PlanComparison, View
from sonolock.plan.patch import Fit, correlation
from sonolock.plan.rigid import rotation_deg
from sonolock.plan.search import SAME_SCORE, Search, search_volume
from sonolock.plan.texture import Texture

_LEAST_BOUND_MM, _LEAST_BOUND_DEG = 0.5, 0.5
_ANY_BREATH_MM = 20.0  # if the plan does not say how large its breath was
_BREATH_DEG = 4.0  # how far a breath may turn the liver
_DEG_PER_MM = 0.35  # of the breath, between two pictures that are not quite at the same phase
_FACE_MM = 4.0  # the depth of the fan in which the probe's face is looked for, and the error
_BORNE_OUT_MM = 2.5
_WALL_MM = 15.0
_IN_PLACE_CORRELATION = 0.45  # of the texture's slopes


class Planned:
    """The plan's view, made on the scanner's `grid`."""

    def __init__(self, view: View, grid: Geometry) -> None:
        self.view, self._grid = view, grid
        middle_mm = grid.point_to_mm(tuple(n / 2 for n in grid.size_px))
        self._pivot_mm = np.mean(list(view.points_mm.values()) or [middle_mm], axis=0)

    def compare(self, today: View, names: Collection[str]) -> PlanComparison | None:
        """Compare today's view with the plan's. `names` are the same points on both days."""
        texture, plan = Texture.of(today.frame), self.view
        pairs_mm = [
            (plan.points_mm[name], point_mm)
            for name, point_mm in today.points_mm.items()
            if name in names and name in plan.points_mm
        ]
        if texture is None or (fit := self._fit(texture, today.points_mm)) is None:
            return None
        misses_mm = np.array([b - fit.motion.apply(a) for a, b in pairs_mm] or [0 * self._pivot_mm])
        miss_mm = math.sqrt((misses_mm**2).sum(axis=1).mean())
        # A search of a whole 2D frame does not end on the tracked landmarks by chance.
        is_borne_out = self._grid.ndim == 2 and bool(pairs_mm) and miss_mm < _BORNE_OUT_MM
        if fit.score < SAME_SCORE / (2 if is_borne_out else 1):
            return None
        if not (plan.rest and today.rest):
            return self.roughly(fit, today.frame, texture)
        motion = fit.motion
        # The landmarks stand for what is treated, so they give the shift. The tissue checks it.
        planned_mm = self._pivot_mm + plan.rest.shift_mm
        found_mm = motion.place_mm + misses_mm.mean(axis=0) + today.rest.shift_mm
        bound_mm = math.hypot(_LEAST_BOUND_MM, plan.rest.bound_mm, today.rest.bound_mm, miss_mm)
        off_phase_mm = math.hypot(plan.rest.bound_mm, today.rest.bound_mm)
        bound_deg = math.hypot(
            _LEAST_BOUND_DEG, 2.5 * fit.rotation_sd_deg, _DEG_PER_MM * off_phase_mm
        )
        moved_mm, doubt_mm = self._grid_move(today.frame.geometry, texture)
        shift_mm, turn_deg = found_mm - planned_mm - moved_mm, rotation_deg(motion.turn)
        offset = _move(shift_mm, turn_deg, found_mm, math.hypot(bound_mm, doubt_mm), bound_deg)
        couch = None
        if plan.image_to_room and today.image_to_room:
            move = _in_room(plan, today, planned_mm, found_mm, motion.turn)
            couch = _move(*move, bound_mm, bound_deg)
        return PlanComparison(offset, True, couch)

    def roughly(self, fit: Fit, frame: Frame, texture: Texture) -> PlanComparison:
        """Tell the fit of any of the plan's pictures, at an unknown point of the breath."""
        motion, rest = fit.motion.about(self._pivot_mm), self.view.rest
        moved_mm, doubt_mm = self._grid_move(frame.geometry, texture)
        breath_mm = 1.25 * math.hypot(*rest.inhale_mm) + rest.bound_mm if rest else _ANY_BREATH_MM
        offset = _move(
            motion.place_mm - motion.pivot_mm - moved_mm,
            rotation_deg(motion.turn),
            motion.place_mm,
            math.hypot(_LEAST_BOUND_MM, breath_mm, doubt_mm),
            math.hypot(_BREATH_DEG, 2.5 * fit.rotation_sd_deg),
        )
        return PlanComparison(offset)

    def is_in_place(self, today: Texture) -> bool:
        """Whether a picture repeats the plan's where it lies, in the body wall and below it.

        A breath can undo a move of the probe for the liver, but not for the wall as well.
        """
        if (plan := self._texture) is None:
            return False
        cells = np.argwhere(plan.mask)[:, ::-1]
        cells = cells[:: len(cells) // 20_000 + 1]
        tops = plan.mask.argmax(axis=-2)[tuple(np.delete(cells, 1, axis=1).T[::-1])]
        is_wall = (cells[:, 1] - tops) * np.linalg.norm(plan.axes_mm[:, 1]) < _WALL_MM
        # The wall's layers look the same after a slide along them, so each axis is tried alone.
        here_mm = plan.to_mm(cells)
        for step_mm in plan.axes_mm.T:
            (a, b), (c, d) = (
                [t.sample(here_mm + s) for s in (step_mm, -step_mm)] for t in (plan, today)
            )
            planned, found, is_inside = a[0] - b[0], c[0] - d[0], a[1] & b[1]
            for part in (is_inside & is_wall, is_inside & ~is_wall):
                if correlation(planned[part], found[part]) < _IN_PLACE_CORRELATION:
                    return False
        return True

    @cached_property
    def _texture(self) -> Texture | None:
        return Texture.of(self.view.frame)

    @cached_property
    def _search(self) -> Search | None:
        return Search(self._texture, self._pivot_mm) if self._texture else None

    def _fit(self, today: Texture, points_mm: Mapping[str, Vector]) -> Fit | None:
        if self._grid.ndim == 2:
            return self._search.best(today) if self._search else None
        if self._texture is None or not points_mm:
            return None
        place_mm = np.array(next(iter(points_mm.values())))
        return search_volume(self._texture, self._pivot_mm, today, place_mm)

    def _grid_move(self, grid: Geometry, today: Texture) -> tuple[Floats, float]:
        """Return how far a new depth has moved the probe in the image's frame, and a bound."""
        if grid.is_same_grid(self._grid) or self._texture is None:
            return np.zeros(grid.ndim), 0.0
        if grid.ndim == 2:
            return _face_mm(today) - _face_mm(self._texture), _FACE_MM
        # A volume's frame should stay with the probe, but some scanners tie it to a corner.
        before_mm, now_mm = (np.multiply(g.size_px, g.spacing_mm) for g in (self._grid, grid))
        return np.zeros(3), math.dist(before_mm, now_mm)


def _face_mm(texture: Texture) -> Floats:
    """Return the middle of the fan's top."""
    top = texture.mask.any(axis=1).argmax()
    rows = math.ceil(_FACE_MM / np.linalg.norm(texture.axes_mm[:, 1]))
    columns = np.flatnonzero(texture.mask[top : top + rows].any(axis=0))
    return texture.to_mm(np.array([(columns[0] + columns[-1]) / 2, top]))


def _in_room(
    plan: View, today: View, planned_mm: Floats, found_mm: Floats, turn: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the shift, rotation and pivot that take today's anatomy to the plan's."""
    ndim, spatial = len(turn), np.eye(3)
    spatial[:ndim, :ndim] = turn
    then, now = (np.reshape(view.image_to_room, (4, 4))[:3] for view in (plan, today))
    pivot_mm = now[:, :ndim] @ found_mm + now[:, 3]
    shift_mm = then[:, :ndim] @ planned_mm + then[:, 3] - pivot_mm
    turn_deg = rotation_deg(then[:, :3] @ spatial.T @ now[:, :3].T)
    if ndim == 2:  # Across the plane, the two poses say where the probe is, and not the anatomy.
        normal = now[:, 2]
        shift_mm, turn_deg = shift_mm - normal * (shift_mm @ normal), normal * (turn_deg @ normal)
    return shift_mm, turn_deg, pivot_mm


def _move(shift_mm: Floats, turn_deg: Floats, pivot_mm: Floats, mm: float, deg: float) -> Move:
    shift, turn, pivot = (tuple(vector.tolist()) for vector in (shift_mm, turn_deg, pivot_mm))
    return Move(shift, turn, pivot, mm, deg)
