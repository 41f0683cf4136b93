"""Keeps a picture of the anatomy at end-exhale. The plan's day and today do it alike.

In one picture, a probe that lies elsewhere along the breath's direction cannot be told from another
point of the breath. So days are compared where the breath turns.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from sonolock.core.frame import Floats, Frame, Vector
from sonolock.core.plan import Rest, View

_LEAST_STROKE_MM = 2.0  # a smaller move is jitter or the pulse
_BACK_SHARE, _MOST_BACK_MM = 0.3, 3.0  # the breath has turned once it is this far on its way back
_RETAKE_MM = 0.5  # how far a picture may be from the turn
_GAP_S = 1.0  # a turn could hide in a longer one
_STALE_S = 15.0
_MOST_RESTS = 5
_AGREEMENT_MM, _AGREEMENT_SHARE = 2.0, 0.25  # between the rests of one position of the probe
_SCATTER_SHARE = 0.04  # of the breath: the least scatter of rests that a few breaths can vouch for
_STILL_S = 1.0


class RestKeeper:
    """Follows one landmark from turn to turn. `copy` makes a frame outlive its buffer."""

    def __init__(self, copy: Callable[[Frame], Frame]) -> None:
        self.inhale_mm: Vector | None = None  # the plan's, so that both days choose the same end
        self._copy, self._seen_at_s = copy, -math.inf
        self._turn_views: list[View | None] = []  # of the last two turns, the latest first
        self.restart()

    def restart(self) -> None:
        """Forget every picture, as when the grid has changed."""
        self._latest: View | None = None
        self._rested: View | None = None
        self._is_current, self._rested_at_s = False, -math.inf
        self._follow("")

    def forget(self, name: str) -> None:
        """Drop a landmark that no longer means the same point."""
        self._latest, self._rested = (_without(name, v) for v in (self._latest, self._rested))
        self._turn_views = [_without(name, view) for view in self._turn_views]
        if name == self._lead:
            self._follow("")

    @property
    def current(self) -> View | None:
        """The view at rest, if the last breaths agree that the probe still lies so."""
        return self._rested if self._is_current else None

    @property
    def best(self) -> View | None:
        """The view at rest, or failing that the latest picture."""
        return self._rested or self._latest

    def add(
        self, frame: Frame, points_mm: Mapping[str, Vector], image_to_room: Vector, is_still: bool
    ) -> None:
        """Take the next frame, with the landmarks that are tracking in it."""
        time_s = frame.captured_at_s
        if time_s - self._seen_at_s > _GAP_S and self._lead not in points_mm:
            self._follow(next(iter(points_mm), ""))
        self._is_current &= time_s - self._rested_at_s < _STALE_S
        if self._lead not in points_mm:
            return
        if self._rested and _has_left(self._rested, points_mm):
            self._rested, self._is_current = None, False
        here_mm, self._seen_at_s = points_mm[self._lead], time_s
        pictured_mm = self._latest and self._latest.points_mm.get(self._lead)
        has_moved = not pictured_mm or math.dist(here_mm, pictured_mm) > _RETAKE_MM
        is_farther = is_still or self._advance(here_mm, time_s)
        if not pictured_mm or (has_moved and is_farther):
            self._latest = View(self._copy(frame), dict(points_mm), None, image_to_room)
        if is_still:
            self._keep_still(has_moved, time_s)

    def _follow(self, name: str) -> None:
        self._lead, self._seen_at_s, self._is_current = name, -math.inf, False
        self._turns_mm: deque[Vector] = deque(maxlen=2 * _MOST_RESTS + 1)
        self._turn_views = []
        self._from_mm: Vector = ()
        self._far_mm: Vector = ()
        self._far_at_s = 0.0
        self._path: deque[tuple[float, Vector]] = deque(maxlen=1024)  # since the last turn
        self._lingering_mm: Floats | float = 0.0  # points to the end where the tissue stays longer

    def _advance(self, here_mm: Vector, time_s: float) -> bool:
        """Return whether the landmark is farther than ever on its present stroke."""
        self._path.append((time_s, here_mm))
        self._from_mm, self._far_mm = self._from_mm or here_mm, self._far_mm or here_mm
        stroke_mm = math.dist(self._far_mm, self._from_mm)
        if math.dist(here_mm, self._from_mm) < stroke_mm:
            back_mm = min(max(_BACK_SHARE * stroke_mm, _LEAST_STROKE_MM / 2), _MOST_BACK_MM)
            if stroke_mm < _LEAST_STROKE_MM or math.dist(here_mm, self._far_mm) < back_mm:
                return False
            self._end_stroke()
            self._turns_mm.append(self._far_mm)
            self._turn_views = [self._latest, *self._turn_views[:1]]
            self._find_rest(time_s)
        self._far_mm, self._far_at_s = here_mm, time_s
        return True

    def _end_stroke(self) -> None:
        passed_mm = []
        while self._path[0][0] <= self._far_at_s and len(self._path) > 1:
            passed_mm.append(self._path.popleft()[1])
        if self._turns_mm and passed_mm:  # The first stroke began anywhere, and so tells nothing.
            middle_mm = np.add(self._from_mm, self._far_mm) / 2
            self._lingering_mm = self._lingering_mm + np.median(passed_mm, axis=0) - middle_mm
        self._from_mm = self._far_mm

    def _find_rest(self, time_s: float) -> None:
        turns_mm = np.array(self._turns_mm)[::-1]
        if len(turns_mm) < 3:
            return
        stroke_mm = turns_mm[1] - turns_mm[0]
        # Without a plan to say so, exhale is the end near which the tissue spends longer.
        first = int(np.sum(stroke_mm * (self.inhale_mm or -self._lingering_mm)) < 0)
        rests_mm, view = turns_mm[first::2], self._turn_views[first]
        inhale_mm = np.median(turns_mm[1 - first :: 2], axis=0) - np.median(rests_mm, axis=0)
        breath_mm = float(np.linalg.norm(inhale_mm))
        apart_mm = np.linalg.norm(rests_mm - rests_mm[0], axis=1)
        count = int(np.cumprod(apart_mm < max(_AGREEMENT_MM, _AGREEMENT_SHARE * breath_mm)).sum())
        # A hand that moves the probe makes turns too, but not twice in one place.
        self._is_current = count > 1
        if count == 1 or view is None:
            if time_s - self._rested_at_s > _STALE_S:
                self._rested = None
            return
        mean_mm = rests_mm[:count].mean(axis=0)
        scatter_mm = math.sqrt(rests_mm[:count].var(axis=0, ddof=1).sum())
        # The baseline wanders, so more breaths are not taken to shrink the bound.
        bound_mm = 2 * math.hypot(scatter_mm, _SCATTER_SHARE * breath_mm)
        shift_mm = tuple((mean_mm - view.points_mm[self._lead]).tolist())
        self._rested = replace(view, rest=Rest(shift_mm, bound_mm, tuple(inhale_mm.tolist())))
        self._rested_at_s = time_s

    def _keep_still(self, has_moved: bool, time_s: float) -> None:
        """A phantom that does not breathe is at rest whenever it stays put."""
        if has_moved:
            self._rested, self._is_current, self._rested_at_s = None, False, time_s
        elif self._latest and (self._rested or time_s - self._rested_at_s >= _STILL_S):
            zero = (0.0,) * self._latest.frame.geometry.ndim
            self._rested = self._rested or replace(self._latest, rest=Rest(zero, _RETAKE_MM, zero))
            self._is_current, self._rested_at_s = True, time_s


def _has_left(view: View, points_mm: Mapping[str, Vector]) -> bool:
    """Whether a landmark is where no breath could take it from the view's rest."""
    name = next((name for name in points_mm if name in view.points_mm), None)
    if name is None or view.rest is None:
        return False
    rest, breath_mm = view.rest, math.hypot(*view.rest.inhale_mm)
    axes = zip(points_mm[name], view.points_mm[name], rest.shift_mm, strict=True)
    move_mm = [now - pictured - shift for now, pictured, shift in axes]
    along_mm = sum(m * i for m, i in zip(move_mm, rest.inhale_mm, strict=True)) / (breath_mm or 1)
    # A deep breath goes any distance towards inhale, and strays further from the line as it goes.
    inward_mm = max(along_mm, 0.0)
    aside_mm = math.sqrt(max(math.hypot(*move_mm) ** 2 - inward_mm**2, 0.0))
    return aside_mm > _AGREEMENT_MM + rest.bound_mm + _AGREEMENT_SHARE * inward_mm


def _without(name: str, view: View | None) -> View | None:
    return view and replace(view, points_mm={n: p for n, p in view.points_mm.items() if n != name})
