"""One session's model of its whole picture, learned in the first breaths.

`show` hands it a frame, and costs nothing. `learn` does the work, and is meant to run after the
frame's answer has left, so its findings apply from the next frame on. Only a tracker in doubt has
the current frame analysed at once, through `expect`. It reads no clock.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from sonolock.core.frame import Frame, Pixels, Vector
from sonolock.core.result import HoldReason
from sonolock.core.settings import SessionSettings
from sonolock.core.tracker import Expectation
from sonolock.scene.change import ChangeWatch
from sonolock.scene.flow import Sites, View
from sonolock.scene.keyframes import Comparison, Keyframes, Place, upper_half
from sonolock.scene.landmarks import LandmarkCheck
from sonolock.scene.liveness import Liveness
from sonolock.scene.motion import STILL_MOBILITY, MotionModel
from sonolock.scene.places import TRACKER_MM2, expected_place, note_place
from sonolock.scene.screen import Fan

ANALYSIS_GAP_S = 0.19  # five times a second at the usual frame rates
_WARY_GAP_S = 0.07  # while the scene may be changing
_SEARCH_GAP_S = 0.5  # between searches for a fan on a blank screen
_LEAST_SITES = 12


@dataclass(eq=False)
class _Learned:
    """Everything that is forgotten when the scene is learned again."""

    fan: Fan
    liveness: Liveness
    keyframes: Keyframes
    change: ChangeWatch


class Scene:
    """Landmarks are known by keys, which stand for one seeding each."""

    def __init__(self, settings: SessionSettings) -> None:
        self.settings = settings
        self.repeat: HoldReason | None = None  # if the picture is frozen, looped or averaged
        self.checks: dict[Hashable, LandmarkCheck] = {}
        self._learned: _Learned | None = None
        self._has_standard = False
        self._misses: dict[Hashable, Expectation] = {}
        self._frame: Frame | None = None
        self._picture: Pixels | None = None
        self._comparison: Comparison | None = None
        self._analysed_at_s = -math.inf

    @property
    def is_changed(self) -> bool:
        """Whether the picture may no longer be the one on which the reference was taken."""
        return self._has_standard and bool(self._learned and self._learned.change.is_suspected)

    @property
    def is_changed_for_certain(self) -> bool:
        return self._has_standard and bool(self._learned and self._learned.change.is_certain)

    @property
    def has_confirmed(self) -> bool:
        return any(check.is_confirmed for check in self.checks.values())

    @property
    def tissue(self) -> tuple[Fan, MotionModel] | None:
        """The fan and how its parts move, once enough of a breath has been seen to tell."""
        learned = self._learned
        has_breathed = learned and learned.keyframes.has_breathed
        return (learned.fan, learned.keyframes.model) if learned and has_breathed else None

    @property
    def has_breathed(self) -> bool:
        """Whether it has seen enough of the breath to tell the body wall from the liver."""
        return bool(self._learned and self._learned.keyframes.has_breathed)

    @property
    def has_wall(self) -> bool:
        return bool(self._learned and self._learned.keyframes.has_wall)

    def keep_standard(self, is_new: bool) -> None:
        """From now on, report a change instead of learning it. A new standard starts now."""
        if is_new or not self._has_standard:
            if self._learned and self._learned.change.is_suspected:
                self._forget()
            elif self._learned:
                self._learned.change.rebase()
                for keyframe in self._learned.keyframes.all:
                    keyframe.is_standard = True
        self._has_standard = True

    def drop_standard(self) -> None:
        self._has_standard = False

    def show(self, frame: Frame) -> None:
        self._frame, self._picture, self._comparison = frame, None, None

    def expect(self, key: Hashable) -> Expectation | None:
        """See `Surroundings`."""
        learned, frame = self._learned, self._frame
        if not (learned and frame):
            return None
        if learned.change.is_suspected and not self._is_due(frame, learned):
            return None  # A picture that is not recognised is the costliest to compare.
        seen = self._compare(frame, learned)
        place = expected_place(learned.keyframes, seen, key)
        if place is None or not learned.change.recognises(seen):
            return None
        return Expectation(place.mm - learned.fan.to_mm((0, 0)), math.sqrt(place.variance_mm2))

    def last_miss(self, key: Hashable) -> Expectation | None:
        """See `Surroundings`."""
        return self._misses.get(key)

    def learn(self, tracked_px: Mapping[Hashable, Vector | None]) -> None:
        """Finish with the frame, given each landmark's position if it was tracking."""
        frame, learned = self._frame, self._learned
        if frame is None:
            return
        time_s = frame.captured_at_s
        if learned is None:
            if abs(time_s - self._analysed_at_s) >= _SEARCH_GAP_S:
                self._start(frame, tracked_px)
        else:
            learned.liveness.add(frame.pixels, time_s)
            is_due = self._is_due(frame, learned) or learned.liveness.has_leapt
            after_s = self.settings.frozen_after_s
            self.repeat = learned.liveness.judge(after_s, is_due, not self._has_standard)
            if is_due:
                self._analysed_at_s = time_s
                self._digest(learned, frame, tracked_px)
            elif self._comparison:  # the tracker has weighed a newer opinion than the last misses
                self._note_misses(learned, self._comparison, tracked_px)
        self._frame = self._picture = self._comparison = None

    def _is_due(self, frame: Frame, learned: _Learned) -> bool:
        gap_s = _WARY_GAP_S if learned.change.is_wary else ANALYSIS_GAP_S
        return abs(frame.captured_at_s - self._analysed_at_s) >= gap_s

    def _start(self, frame: Frame, tracked_px: Mapping[Hashable, Vector | None]) -> None:
        self._analysed_at_s = time_s = frame.captured_at_s
        fan = Fan.find(frame.pixels, frame.geometry.spacing_mm)
        if fan is None or len(sites := Sites(fan)) < _LEAST_SITES:
            return
        keyframes = Keyframes(sites, View(fan.texture(fan.picture(frame.pixels))), time_s)
        self._learned = learned = _Learned(fan, Liveness(fan), keyframes, ChangeWatch(keyframes))
        learned.liveness.add(frame.pixels, time_s)
        for key, point_px in tracked_px.items():
            if point_px:
                keyframes.all[0].places[key] = Place(fan.to_mm(point_px), TRACKER_MM2)

    def _forget(self) -> None:
        self._learned, self._analysed_at_s, self.repeat = None, -math.inf, None
        self.checks, self._misses = {}, {}

    def _shrunk(self, frame: Frame, learned: _Learned) -> Pixels:
        if self._picture is None:
            self._picture = learned.fan.picture(frame.pixels)
        return self._picture

    def _compare(self, frame: Frame, learned: _Learned) -> Comparison:
        if self._comparison is None:
            view = View(learned.fan.texture(self._shrunk(frame, learned)))
            trusts_wall = not self.settings.probe_may_move
            self._comparison = learned.keyframes.compare(view, frame.captured_at_s, trusts_wall)
        return self._comparison

    def _digest(
        self, learned: _Learned, frame: Frame, tracked_px: Mapping[Hashable, Vector | None]
    ) -> None:
        """Judge whether the scene has changed and, if it has not, learn from the frame."""
        seen = self._compare(frame, learned)
        for key in self.checks.keys() - tracked_px.keys():
            del self.checks[key]
            for keyframe in learned.keyframes.all:
                keyframe.places.pop(key, None)
        self.checks = {key: self.checks.get(key) or LandmarkCheck() for key in tracked_px}
        places_mm = {key: learned.fan.to_mm(px) for key, px in tracked_px.items() if px}
        brightness = upper_half(self._shrunk(frame, learned)[::6, ::6].ravel())
        watched_mm = [] if self.settings.probe_may_move else list(places_mm.values())
        learned.change.judge(seen, brightness, watched_mm, frame.captured_at_s)
        if learned.change.is_certain and not self._has_standard:
            self._forget()
        if learned.change.is_suspected or self.repeat:
            self._misses = {}
            return

        expected = self._note_misses(learned, seen, tracked_px)
        is_standard = not self._has_standard or self.settings.probe_may_move
        new = learned.keyframes.learn(seen, frame.captured_at_s, is_standard)
        for key, point_px in tracked_px.items():
            note_place(learned.keyframes, seen, new, key, expected[key], places_mm.get(key))
            if point_px and seen.is_linked:
                check, model = self.checks[key], learned.keyframes.model
                check.breath.add(seen.breath_mm, seen.keyframe.chain, places_mm[key])
                check.ink.add(frame.pixels, frame.geometry.spacing_mm, point_px, seen.breath_mm)
                if check.breath.follows is False:
                    check.is_off_fan = not learned.fan.covers(point_px)
                    mobility = model.mobility_at(places_mm[key])
                    check.is_in_wall = check.is_off_fan or mobility < 2 * STILL_MOBILITY

    def _note_misses(
        self, learned: _Learned, seen: Comparison, tracked_px: Mapping[Hashable, Vector | None]
    ) -> dict[Hashable, Place | None]:
        expected = {key: expected_place(learned.keyframes, seen, key) for key in tracked_px}
        self._misses = {
            key: Expectation(place.mm - learned.fan.to_mm(point_px), math.sqrt(place.variance_mm2))
            for key, place in expected.items()
            if place and (point_px := tracked_px[key])
        }
        return expected
