"""Suggests landmarks: tracks many candidates for some breaths, and keeps those that breathe."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Frame, Vector
from sonolock.core.observation import SeedWarning, State, Suggestion
from sonolock.core.settings import SessionSettings
from sonolock.core.tracker import Request
from sonolock.landmark.structure import salient_points
from sonolock.scene.scene import Scene
from sonolock.scene.screen import Fan

if TYPE_CHECKING:
    from sonolock.landmark.track import Track
    from sonolock.landmark.tracker import LandmarkTracker

CANDIDATES = 32
MOST_SUGGESTIONS = 5
_LEAST_TRACKED = 0.75  # share of the frames
_LEAST_SPREAD_MM = 0.6  # the breath's standard deviation: a range of about 2 mm
_GAINS = (0.65, 1.55)  # of the leading candidate's motion
_MOST_UNEXPLAINED = 0.3  # share of a candidate's motion that is not the common breath
_LEAST_SHARE = 0.75  # of the best quality: fewer suggestions are better than poor ones
_APART_MM = 15.0
_EDGE_MM = 8.0  # a breath would carry a point this near the fan's edge out of view


class Suggester:
    """Call `step` until it returns False, and then `finish`.

    Each step is short, so that a server can track frames between them. `frames` are grey, and
    `allows` can confine the suggestions to a part of the image.
    """

    def __init__(
        self,
        tracker: LandmarkTracker,
        frames: Sequence[Frame],
        allows: Callable[[Vector], bool] | None = None,
    ) -> None:
        if not frames:
            raise InvalidInputError("suggestions need some seconds of frames, and there are none")
        first = frames[0]
        if first.geometry.ndim != 2:
            raise InvalidInputError("landmarks are suggested on 2D frames; volumes need a library")
        if any(frame.geometry != first.geometry for frame in frames):
            raise InvalidInputError("the frames for suggestions must all have one size and spacing")
        self._tracker, self._first, self._scene = tracker, first, Scene(SessionSettings())
        self._frames = deque(frames)
        total = np.zeros(first.pixels.shape, np.float32)
        for frame in frames:
            total += frame.pixels
        usual = replace(first, pixels=(total / len(frames)).astype(np.uint8))
        fan = Fan.find(first.pixels, first.geometry.spacing_mm)
        self._waiting = [
            point_px
            for point_px in (salient_points(first, 8 * CANDIDATES, usual) if fan else [])
            if fan and fan.clearance_mm(point_px) > _EDGE_MM and (not allows or allows(point_px))
        ]
        self._seeds: dict[Track, Suggestion] = {}
        self._paths_mm: dict[Track, list[complex]] = {}
        self._scores: dict[Track, list[float]] = {}

    def step(self, is_live: bool = False) -> bool:
        """Seed the next candidate or track the next frame. Return whether there was one."""
        if self._waiting and len(self._seeds) < CANDIDATES:
            self._seed_next()
        elif self._frames and self._seeds:
            self._track(self._frames.popleft(), is_live)
        else:
            return False
        return True

    def _seed_next(self) -> None:
        point_px = tuple(map(float, np.round(self._waiting.pop(0))))
        track, report = self._tracker.add(self._first, point_px)
        if {SeedWarning.BARE_EDGE, SeedWarning.NEAR_EDGE}.isdisjoint(report.warnings):
            self._seeds[track] = Suggestion(point_px, report.quality)
            self._paths_mm[track], self._scores[track] = [], []
        else:
            self._tracker.remove(track)

    def _track(self, frame: Frame, is_live: bool) -> None:
        self._scene.show(frame)
        observations = self._tracker.update(Request(frame, False, is_live, self._scene))
        tracked_px: dict[Hashable, Vector | None] = {}
        for track, seen in zip(list(self._tracker.tracks), observations, strict=True):
            tracked_px[track] = point_px = (
                seen.position_px if seen.state is State.TRACKING else None
            )
            path_mm = self._paths_mm[track]
            path_mm.append(complex(*frame.geometry.point_to_mm(point_px)) if point_px else math.nan)
            self._scores[track].append(track.score if point_px else math.nan)
        self._scene.learn(tracked_px)

    def finish(self) -> list[Suggestion]:
        """Return the best candidates, best first and spread out. There may be none."""
        checks = self._scene.checks
        tracks = [t for t in self._tracker.tracks if not (t in checks and checks[t].ink.has_ink)]
        paths_mm = np.array([self._paths_mm[track] for track in tracks], complex)
        scores = np.array([self._scores[track] for track in tracks])
        qualities = _qualities(paths_mm, scores) if paths_mm.size else []
        ranked = [
            Suggestion(self._seeds[track].position_px, quality)
            for track, quality in zip(tracks, qualities, strict=False)
            if quality > 0
        ]
        chosen: list[Suggestion] = []
        spacing_mm = self._first.geometry.spacing_mm
        for one in sorted(ranked, key=lambda one: -one.quality):
            others_px = np.subtract(
                [other.position_px for other in chosen] or np.inf, one.position_px
            )
            if np.linalg.norm(others_px * spacing_mm, axis=-1).min() >= _APART_MM:
                chosen.append(one)
        return chosen[:MOST_SUGGESTIONS]


def _qualities(paths_mm: NDArray[np.complex128], scores: Floats) -> list[float]:
    """Rate each candidate from its path and its scores, which are NaN where it was not tracked.

    A good one keeps its look through the breath, and moves as the best of the others do.
    """
    is_seen = np.isfinite(paths_mm)
    # A shadow that hides nearly every candidate at once is held against none of them.
    is_clear = is_seen.mean(0) >= np.quantile(is_seen.mean(0), 0.75) / 2
    tracked = is_seen[:, is_clear].mean(1)
    looks = np.array([np.quantile(row[np.isfinite(row)].tolist() or 0, 0.3) for row in scores])
    spreads_mm = np.array([np.std(path[np.isfinite(path)].tolist() or 0) for path in paths_mm])
    # What stays with the probe keeps its look best of all, so little motion counts against it.
    usable = (tracked >= _LEAST_TRACKED) & (spreads_mm >= _LEAST_SPREAD_MM)
    if not usable.any():
        return []
    lively = np.minimum(spreads_mm / np.quantile(spreads_mm[usable], 0.75), 1)
    merits = usable * tracked * looks * lively
    # The leader is the best that another one bears out, or else simply the best.
    order = np.argsort(-merits)[: usable.sum()]
    followers = ([_follows(path, paths_mm[n]) for path in paths_mm] * usable for n in order)
    alone = np.arange(len(merits)) == order[0]
    follows = next((some for some in followers if some.sum() > 1), alone)
    merits = merits * follows
    return [float(one) if one >= _LEAST_SHARE * merits.max() else 0.0 for one in merits]


def _follows(path_mm: NDArray[np.complex128], leader_mm: NDArray[np.complex128]) -> bool:
    """Whether one path is another, give or take its size, in the frames that tracked both."""
    both = np.isfinite(path_mm + leader_mm)
    if both.sum() < 3:
        return False
    ours, theirs = (path[both] - path[both].mean() for path in (path_mm, leader_mm))
    gain = np.vdot(theirs, ours) / (np.vdot(theirs, theirs) + 1e-9)
    is_explained = np.linalg.norm(ours - gain * theirs) <= _MOST_UNEXPLAINED * np.linalg.norm(ours)
    return bool(is_explained and _GAINS[0] < abs(gain) < _GAINS[1] and gain.real > 0.85 * abs(gain))
