"""What the whole picture says about a session's landmarks: which count, and what is wrong."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from sonolock.core.frame import Frame, Vector
from sonolock.core.observation import Observation, SeedWarning, State
from sonolock.core.result import HoldReason
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.core.tracker import Request, Surroundings, Tracker
from sonolock.scene.freeze import FreezeWatch
from sonolock.scene.scene import Scene
from sonolock.scene.slices import Slices


@dataclass(slots=True)
class Verdict:
    """The scene's word on one frame. With the defaults it has nothing against any landmark."""

    repeat: HoldReason | None = None
    is_changed: bool = False
    is_changed_for_certain: bool = False
    unconfirmed: set[str] = field(default_factory=set)  # not seen to move with the tissue
    unrecognised: set[str] = field(default_factory=set)  # restored, perhaps on another patient
    warnings: dict[str, tuple[SeedWarning, ...]] = field(default_factory=dict)

    def doubt(self, name: str, seen: Observation) -> Observation:
        """Take from an observation any certainty that the picture does not support."""
        if seen.state is State.TRACKING and (self.is_changed or name in self.unrecognised):
            return replace(seen, state=State.UNCERTAIN, error_bound_mm=None)
        return seen


class SceneWatch:
    """Keeps one scene for 2D frames, or one for each slice of a volume."""

    def __init__(self, settings: SessionSettings) -> None:
        self._settings = settings
        self._has_standard = False
        self._bare_edges: set[Hashable] = set()
        self.restart()

    def restart(self) -> None:
        """Forget the picture, as when its grid has changed."""
        self._scene, self._freeze = self._new_scene(), FreezeWatch()
        self._slices = Slices(self._new_scene)
        self._unlearned: dict[Hashable, Vector | None] | None = None

    def update(self, settings: SessionSettings) -> None:
        self._settings = settings
        for scene in self._scenes:
            scene.settings = settings

    def keep_standard(self, is_new: bool) -> None:
        """See `Scene.keep_standard`."""
        self._has_standard = True
        for scene in self._scenes:
            scene.keep_standard(is_new)

    def drop_standard(self) -> None:
        self._has_standard = False
        for scene in self._scenes:
            scene.drop_standard()

    def add(self, key: Hashable, is_bare_edge: bool) -> None:
        """Note a new landmark."""
        if is_bare_edge:
            self._bare_edges.add(key)

    def show(self, frame: Frame) -> Surroundings:
        """Take the next 2D frame, and return what its tracker may ask about it."""
        self._scene.show(frame)
        return self._scene

    def watching(self, tracker: Tracker, key: Hashable) -> Tracker:
        """Return a 3D target's tracker, made to update the scene too.

        Volumes come too seldom for a finding to wait for the next, and have a thread of their own.
        """
        return _Watching(tracker, self, key)

    def learn(self) -> None:
        """Do the last 2D frame's deferred work, unless it has been done."""
        if self._unlearned is not None:
            tracked_px, self._unlearned = self._unlearned, None
            self._scene.learn(tracked_px)

    def learn_volume(self, volume: Frame, key: Hashable, seen: Observation) -> None:
        self._slices.learn(volume, key, _tracked_px(seen))

    def judge(
        self, frame: Frame, seen: Mapping[str, Observation], keys: Mapping[str, Hashable]
    ) -> Verdict:
        settings, verdict = self._settings, Verdict()
        if self._bare_edges:
            self._bare_edges.intersection_update(keys.values())
        scenes = self._slices.heard if frame.geometry.ndim == 3 else [self._scene]
        verdict.is_changed = any(scene.is_changed for scene in scenes)
        verdict.is_changed_for_certain = any(scene.is_changed_for_certain for scene in scenes)
        if settings.purpose is Purpose.LIVE or settings.window:
            repeats = [scene.repeat for scene in scenes or self._scenes]
            verdict.repeat = next(filter(None, repeats), None)
            if self._freeze.lasted_s(frame, seen) > settings.frozen_after_s:
                verdict.repeat = HoldReason.FROZEN_IMAGE
        for name, key in keys.items():
            checks = [scene.checks[key] for scene in scenes if key in scene.checks]
            warnings = {check.warning for check in checks} - {None}
            if key in self._bare_edges:
                verdict.warnings[name] = (SeedWarning.BARE_EDGE,)
            elif settings.still_phantom or any(check.is_confirmed for check in checks):
                continue
            elif warnings and all(check.warning for check in checks):
                verdict.warnings[name] = (min(filter(None, warnings)),)
            verdict.unconfirmed.add(name)

        if frame.geometry.ndim == 2:
            self._unlearned = {keys[name]: _tracked_px(one) for name, one in seen.items()}
        return verdict

    @property
    def _scenes(self) -> list[Scene]:
        return self._slices.scenes or [self._scene]

    def _new_scene(self) -> Scene:
        scene = Scene(self._settings)
        if self._has_standard:
            scene.keep_standard(is_new=True)
        return scene


@dataclass(frozen=True)
class _Watching:
    tracker: Tracker
    watch: SceneWatch
    key: Hashable

    def update(self, request: Request) -> list[Observation]:
        (seen,) = self.tracker.update(request)
        self.watch.learn_volume(request.frame, self.key, seen)
        return [seen]

    def close(self) -> None:
        self.tracker.close()


def _tracked_px(seen: Observation) -> Vector | None:
    return seen.position_px if seen.state is State.TRACKING else None
