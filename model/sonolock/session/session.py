"""One patient's trackers, predictors and gate.

A session reads no clock. Every call brings its time, `now_s`, on the host's monotonic clock, so
the same calls always give the same results. Use a session from one thread at a time.
"""

from __future__ import annotations

from dataclasses import fields, replace
from typing import TYPE_CHECKING

from sonolock.core.errors import InvalidInputError, PreconditionError
from sonolock.core.frame import Frame, Vector
from sonolock.core.observation import SeedReport
from sonolock.core.settings import SessionSettings
from sonolock.core.state import TARGET_NAME, Reference, Snapshot, Subject
from sonolock.session.estimator import TargetEstimator
from sonolock.session.frame_path import FramePath
from sonolock.session.restored import PlanWatch
from sonolock.session.seed_images import on_grid, shrunk
from sonolock.session.watch import SceneWatch

if TYPE_CHECKING:
    from sonolock.volume.library import Library

SNAPSHOT_PIXELS = 32 << 20  # of all seed frames together, which is sixteen frames of 1080p


class Session(FramePath):
    """The frame's path, with the calls that control it. Every edit disarms."""

    def seed(
        self,
        name: str,
        frame: Frame,
        point_px: Vector,
        now_s: float = 0.0,
        author: str = "",
        *,
        is_restored: bool = False,
    ) -> SeedReport:
        """Add a 2D landmark, or re-seed one, on a frame that may be some seconds old."""
        self._begin(now_s)
        target, known = self._estimator.target, name in self.names
        tied = bool(target and target.is_tied(name))
        report = self._trackers.seed(name, self._on_timeline(frame), point_px, tied, is_restored)
        self._note_seeding(name, report, is_restored)
        self._follow_geometry(now_s)
        where = ",".join(f"{px:g}" for px in point_px)
        self._edited(f"{'re-seeded' if known else 'added'} {name!r} at {where}", now_s, author)
        return report

    def set_target(self, library: Library, now_s: float = 0.0, author: str = "") -> None:
        """Add or replace the 3D target."""
        self._begin(now_s)
        replaced = self.has_target
        self._trackers.set_target(library)
        self._plan.forget(TARGET_NAME)
        self._estimator.forget_motion()
        if replaced and self._estimator.target:  # another library may put the centre elsewhere
            self._estimator.target.untie([TARGET_NAME])
        self._edited(f"{'replaced' if replaced else 'added'} the 3D target", now_s, author)

    def remove(self, name: str, now_s: float, author: str = "") -> None:
        self._begin(now_s)
        self._trackers.remove(name)
        self._plan.forget(name)
        self._estimator.forget_motion(name)
        jump_mm = self._estimator.target.remove(name) if self._estimator.target else 0.0
        self._edited(f"removed {name!r}", now_s, author)
        if jump_mm:
            self._supervisor.report_jump(jump_mm, f"bridged the removal of {name!r}", now_s)

    def update(self, settings: SessionSettings, now_s: float, author: str = "") -> None:
        """Replace the settings, except for the purpose."""
        self._begin(now_s)
        before = self.settings
        if settings.purpose is not before.purpose:
            raise InvalidInputError("a session's purpose cannot change; open another session")
        old, new = before.calibration, settings.calibration
        if new and not (old and old.image_to_probe == new.image_to_probe):
            self._calibrated_for = self._geometry
        self._supervisor.settings = settings
        self._estimator.update(settings)
        self._watch.update(settings)
        changes = {
            field.name: f"{field.name}={getattr(settings, field.name)}"
            for field in fields(settings)
            if getattr(settings, field.name) != getattr(before, field.name)
        }
        what, brief = (
            f"set {', '.join(words) or 'the same settings'}"
            for words in (changes.values(), [f"the {name}" for name in changes])
        )
        subject = Subject.WINDOW if "window" in changes else Subject.SETTINGS
        self._edited(what, now_s, author, subject, brief)

    def set_reference(
        self, reference: Reference, now_s: float, author: str = "", *, confirm_grid: bool = False
    ) -> None:
        """Load a reference, which vouches that landmarks of the same name are the same points."""
        self._begin(now_s)
        if confirm_grid and reference.geometry is None:
            reference = replace(reference, geometry=self._geometry)
        self._estimator.check_fits(reference, self._geometry)
        self._watch.drop_standard()  # The user vouches for the probe's position when arming.
        self._take_reference(reference, "loaded the reference", now_s, author)

    def zero_here(self, duration_s: float, now_s: float, author: str = "") -> Reference:
        """Make the mean position of the last `duration_s` the reference."""
        self._begin(now_s)
        if self._supervisor.is_blind:
            raise PreconditionError("cannot zero while no usable frames arrive; check the stream")
        reference = self._estimator.average(self.names, duration_s, self._geometry)
        self._watch.keep_standard(is_new=True)
        self._take_reference(reference, f"zeroed over {duration_s:g} s", now_s, author)
        return reference

    def reconnect(self, now_s: float, author: str = "") -> None:
        """Take a feeder back after a broken connection. It may be on another clock now."""
        self._begin(now_s)
        self._timeline.restart()
        self._supervisor.latch("the feeder reconnected", now_s, by=author)

    def arm(self, revision: int, now_s: float, author: str = "") -> None:
        """Allow the beam, provided that nothing has changed since the caller saw `revision`."""
        self._begin(now_s)
        if revision != self._supervisor.revision:
            raise PreconditionError(
                f"the session is at revision {self._supervisor.revision}, not {revision}: "
                "check what has changed, then arm again"
            )
        if self._supervisor.set_up.has_reference:
            self._watch.keep_standard(is_new=False)
        self._supervisor.arm(now_s, author)

    def disarm(self, now_s: float, author: str = "") -> None:
        self._begin(now_s)
        self._edited("disarmed", now_s, author, Subject.ARMING)

    # Snapshots

    def snapshot(self, most_seed_pixels: int = SNAPSHOT_PIXELS) -> Snapshot:
        """Export what is valid: void landmarks, zeros and calibrations are left out."""
        trackers, target, settings = self._trackers, self._estimator.target, self.settings
        library = None if trackers.void else trackers.library
        today = Snapshot(
            replace(settings, calibration=None) if self._calibration_void else settings,
            shrunk(trackers.seeds(), most_seed_pixels),
            b"" if library is None else library.to_bytes(),
            target.trusted_reference(trackers.names) if target else None,
            trackers.geometry,
        )
        return self._plan.export(today, most_seed_pixels)

    def fitted(self, snapshot: Snapshot) -> Snapshot:
        """Return a snapshot as it can be restored into this open session, whose settings stay."""
        if self.names:
            raise PreconditionError("remove the session's landmarks before loading a snapshot")
        return snapshot.with_settings(self.settings)

    def restore(self, snapshot: Snapshot, now_s: float, author: str = "") -> None:
        """Fill a session that has no landmarks from a snapshot, or from each of its parts."""
        self._begin(now_s)
        if not self.names:  # Nothing that is left of an earlier set-up belongs with the plan.
            self._plan, self._watch = PlanWatch(), SceneWatch(self.settings)
            self._estimator = TargetEstimator(self.settings)
        # A session that is being fed keeps its own calibration, which is for the grid that it sees.
        self._calibrated_for = self._calibrated_for or self._fed_geometry
        if snapshot.geometry:
            self._trackers.adopt(snapshot.geometry)
        self._follow_geometry(now_s)
        if snapshot.library:
            from sonolock.volume.library import Library

            self.set_target(Library.from_bytes(snapshot.library), now_s, author)
        seeds = [on_grid(one, snapshot.geometry or one.frame.geometry) for one in snapshot.seeds]
        for seed in seeds:
            for name, point_px in seed.points_px.items():
                self.seed(name, seed.frame, point_px, now_s, author, is_restored=True)
        if snapshot.reference:
            reference = replace(snapshot.reference, geometry=snapshot.geometry)
            self._take_reference(reference, "restored the reference", now_s, author)
        self._plan.restore(snapshot, seeds)

    def _begin(self, now_s: float) -> None:
        self._check_open()
        self.learn()
        self._supervisor.catch_up(now_s)

    def _take_reference(self, reference: Reference, what: str, now_s: float, author: str) -> None:
        self._plan.note_reference()
        jump_mm = self._estimator.set_reference(reference)
        for name in self.names:
            self._trackers.drop_old_point(name)
        places = ", ".join(
            f"{name!r} at ({', '.join(f'{mm:.3f}' for mm in position_mm)}) mm"
            for name, position_mm in reference.positions_mm.items()
        )
        self._edited(f"{what}: {places}", now_s, author, Subject.REFERENCE, what)
        if jump_mm:
            self._supervisor.report_jump(jump_mm, "the reference moved", now_s)
