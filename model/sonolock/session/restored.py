"""A restored session's dealings with its plan, which is the snapshot that it came from.

Until the operator takes a new reference, or arms on a view that matches, the session is *being
set up*: the probe may move, and landmarks are found again wherever it goes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.frame import Frame, Geometry, Vector
from sonolock.core.observation import Observation, SeedReport, State
from sonolock.core.plan import PlanComparison, View
from sonolock.core.result import Landmark
from sonolock.core.settings import SessionSettings
from sonolock.core.state import TARGET_NAME, Seed, Snapshot
from sonolock.core.tracker import Request, Tracker
from sonolock.plan.comparing import Planned
from sonolock.plan.finder import Finder
from sonolock.plan.rest import RestKeeper
from sonolock.plan.texture import MOST_VOXELS, Texture, coarser
from sonolock.session.seed_images import grey_copy, shrunk
from sonolock.session.trackers import TrackerSet
from sonolock.session.watch import SceneWatch, Verdict

MATCH_MM, MATCH_DEG = 1.5, 2.0  # a view this near the plan's may use its reference
_SEEKING_GAP_S = 0.14
_GUIDING_GAP_S = {2: 0.45, 3: 0.95}  # by the number of axes
_VIEW_MM = 0.6  # a snapshot's view needs no finer pixels


class PlanWatch:
    """Every session keeps a view, so that it can be a plan. A restored one also has a plan."""

    def __init__(self) -> None:
        self.finder = Finder()
        self.comparison: PlanComparison | None = None
        self.is_being_set_up = False
        self.is_matched = False
        self._keeper = RestKeeper(grey_copy)
        self._snapshot: Snapshot | None = None  # while no landmark has been edited
        self._planned: Planned | None = None
        self._names: set[str] = set()
        self._grid: Geometry | None = None
        self._guards_reference = self._is_scene_changed = False
        self._compared: View | None = None
        self._looked_at_s = -math.inf
        self._unlearned: tuple[Frame, dict[str, Vector], Vector, bool] | None = None

    @property
    def withholds_reference(self) -> bool:
        """Whether the reference is in the plan's image, and today's may be another."""
        return self.is_being_set_up and self._guards_reference and not self.is_matched

    def restore(self, part: Snapshot, seeds: list[Seed]) -> None:
        """Take a snapshot, or its next part, with its seeds on their full grid."""
        self._snapshot, self._grid = part, part.geometry
        self.is_being_set_up = True
        is_in_image = bool(part.reference and not part.reference.in_room)
        # A phantom that is moved on purpose changes the whole view, and that is what is gated.
        self._guards_reference = is_in_image and not part.settings.still_phantom
        self._names.update([TARGET_NAME] if part.library else [])
        for seed in seeds:
            self.finder.add(seed)
            self._names.update(seed.points_px)
        view = part.view or next(map(_view_of, self.finder.seeds()), None)
        self._planned = Planned(view, part.geometry or view.frame.geometry) if view else None
        if view and view.rest and any(view.rest.inhale_mm):
            self._keeper.inhale_mm = view.rest.inhale_mm

    def export(self, today: Snapshot, most_pixels: int) -> Snapshot:
        """Complete a snapshot. A reference never leaves with a view that is not its own."""
        if self.is_being_set_up and (plan := self._snapshot):
            settings = today.settings
            if today.geometry != plan.geometry:
                settings = replace(settings, calibration=None)
            return replace(plan, settings=settings, seeds=shrunk(self.finder.seeds(), most_pixels))
        if view := self._keeper.best:
            view = replace(
                view, frame=coarser(view.frame, _VIEW_MM, min(most_pixels // 4, MOST_VOXELS))
            )
        reference = None if self.withholds_reference else today.reference
        return replace(today, view=view, reference=reference)

    def note_reference(self) -> None:
        """The operator has taken a reference, and so vouches for the view as it is now."""
        self.is_being_set_up = False
        if self._is_scene_changed:
            self._keeper.restart()

    def forget(self, name: str, is_same_point: bool = False) -> None:
        """Note that a landmark has been seeded or removed."""
        self._keeper.forget(name)
        if not is_same_point:
            self.finder.forget(name)
            self._names.discard(name)
            self._snapshot = None

    def restart(self) -> None:
        """Forget today's picture, because it has become another."""
        self._keeper.restart()
        self.comparison, self._compared, self.is_matched = None, None, False
        if self.is_being_set_up:
            self.finder.doubt_all()

    def note(
        self, frame: Frame, seen: Mapping[str, Landmark], settings: SessionSettings, scene: Verdict
    ) -> None:
        """Take a frame's final observations. The work waits for `learn`."""
        self._is_scene_changed = scene.is_changed
        if scene.repeat:
            return
        points_mm = {name: mm for name, one in seen.items() if (mm := _tracked_mm(one))}
        image_to_room: Vector = ()
        if (calibration := settings.calibration) and any(one.room_mm for one in seen.values()):
            pose = np.reshape(np.asarray(calibration.probe_to_room or frame.probe_to_room), (4, 4))
            image_to_room = tuple((pose @ np.reshape(calibration.image_to_probe, (4, 4))).flat)
        self._unlearned = frame, points_mm, image_to_room, settings.still_phantom

    def learn(self) -> None:
        if self._unlearned:
            unlearned, self._unlearned = self._unlearned, None
            self._keeper.add(*unlearned)

    def look(self, frame: Frame, seen: Mapping[str, Observation], is_armed: bool) -> None:
        """Compare a frame with the plan, if it is time to. This takes some milliseconds."""
        planned, finder, ndim = self._planned, self.finder, frame.geometry.ndim
        if planned is None or planned.view.frame.geometry.ndim != ndim:
            return
        is_seeking = finder.is_seeking
        if is_armed and not (self.withholds_reference or is_seeking):
            self.is_being_set_up = False
            self.comparison = self._compared = None  # Treatment has the processor to itself.
            return
        rested = self._keeper.current if planned.view.rest else None
        if rested and rested is not self._compared:
            self._compare_at_rest(planned, rested)
        if rested and self.comparison and self.comparison.is_same_phase:
            return
        if planned.view.rest and not rested:
            self.is_matched = False
            if self.comparison and self.comparison.is_same_phase:
                self.comparison = None
        since_s = abs(frame.captured_at_s - self._looked_at_s)
        is_urgent = is_seeking or self._awaits_place
        if since_s >= (_SEEKING_GAP_S if is_urgent else _GUIDING_GAP_S[ndim]):
            self._looked_at_s = frame.captured_at_s
            self._compare_now(planned, frame, seen, is_armed)

    def seed_again(self, trackers: TrackerSet) -> tuple[str, SeedReport] | None:
        """Seed one restored landmark anew in today's view, if one is due."""
        if (seed := self.finder.next_seed()) is None:
            return None
        ((name, point_px),) = seed.points_px.items()
        try:
            report = trackers.seed(name, seed.frame, point_px, keep_old=False, may_coincide=True)
        except (InvalidInputError, LimitError):
            return None  # It stays unrecognised, and so is tried again.
        self.finder.unrecognised.discard(name)
        return name, report

    def guard(self, watch: SceneWatch, verdict: Verdict) -> None:
        """While being set up, have the scene watch a matching view, and let any other change."""
        if self.is_being_set_up and verdict.is_changed_for_certain:
            watch.drop_standard()
            watch.restart()
            self.restart()
        elif self.is_being_set_up and self.is_matched and self._guards_reference:
            watch.keep_standard(is_new=False)

    def watching(self, tracker: Tracker, is_armed: bool) -> Tracker:
        """Return a 3D target's tracker, made to `look` too, on the thread that volumes have."""
        return _Looking(tracker, self, is_armed) if self._planned else tracker

    def _compare_at_rest(self, planned: Planned, rested: View) -> None:
        self._compared, self.comparison = rested, planned.compare(rested, self._names)
        offset = self.comparison and self.comparison.view_offset
        self.is_matched = bool(
            offset
            and self._is_on_grid(rested.frame)
            and math.hypot(*offset.shift_mm) <= MATCH_MM
            and math.hypot(*offset.rotation_deg) <= MATCH_DEG
        )

    def _compare_now(
        self, planned: Planned, frame: Frame, seen: Mapping[str, Observation], is_armed: bool
    ) -> None:
        tracked_mm = {name: _tracked_mm(one) for name, one in seen.items()}
        self.comparison = None
        if (texture := Texture.of(frame)) is None:
            return
        if self._awaits_place and self._is_on_grid(frame):
            self.is_matched = planned.is_in_place(texture)
        if frame.geometry.ndim == 2 and (self.is_being_set_up or self.finder.unrecognised):
            fit = self.finder.look(frame, texture, tracked_mm, is_armed)
            self.comparison = fit and planned.roughly(fit, frame, texture)
        else:
            points_mm = {name: mm for name, mm in tracked_mm.items() if mm}
            self.comparison = planned.compare(View(frame, points_mm), self._names)

    @property
    def _awaits_place(self) -> bool:
        """A plan that knows no end-exhale matches only when a frame repeats its picture."""
        return self.withholds_reference and not (self._planned and self._planned.view.rest)

    def _is_on_grid(self, frame: Frame) -> bool:
        return self._grid is not None and self._grid.is_same_grid(frame.geometry)


@dataclass(frozen=True)
class _Looking:
    tracker: Tracker
    plan: PlanWatch
    is_armed: bool

    def update(self, request: Request) -> list[Observation]:
        (seen,) = self.tracker.update(request)
        self.plan.look(request.frame, {TARGET_NAME: seen}, self.is_armed)
        return [seen]

    def close(self) -> None:
        self.tracker.close()


def _view_of(seed: Seed) -> View:
    grid = seed.frame.geometry
    return View(seed.frame, {name: grid.point_to_mm(px) for name, px in seed.points_px.items()})


def _tracked_mm(seen: Observation) -> Vector | None:
    return seen.position_mm if seen.state is State.TRACKING else None
