"""One patient's trackers, predictors and gate.

A session reads no clock. Every call brings its time, `now_s`, on the host's monotonic clock, so
the same calls always give the same results. Use a session from one thread at a time; only `tick`
may run beside the work of `measure`.
"""

from __future__ import annotations

from dataclasses import fields, replace
from typing import TYPE_CHECKING

from sonolock.core.errors import InvalidInputError, PreconditionError
from sonolock.core.frame import Frame, Geometry, Vector
from sonolock.core.journal import EntryKind
from sonolock.core.observation import SeedReport
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.core.state import TARGET_NAME, Reference, Snapshot, Status
from sonolock.session.freeze import FreezeWatch
from sonolock.session.locator import LOST, Located, Locator
from sonolock.session.measurement import Measurement
from sonolock.session.roster import Roster
from sonolock.session.timeline import Arrival, Timeline, Timing
from sonolock.session.warden import Journal, Warden

if TYPE_CHECKING:
    from sonolock.landmark.engine import Work
    from sonolock.landmark.tracker import LandmarkTracker
    from sonolock.volume.library import Library


class Session:
    """Frames, ticks and control calls in; results and journal entries out.

    `tracker` may be None for a 3D target. `utc_s` is the wall time at `now_s`.
    """

    def __init__(
        self,
        settings: SessionSettings,
        tracker: LandmarkTracker | None = None,
        *,
        epoch: int = 0,
        now_s: float = 0.0,
        utc_s: float = 0.0,
        author: str = "",
        journal: Journal | None = None,
    ) -> None:
        self._roster = Roster(tracker)
        self._timeline = Timeline()
        self._freeze = FreezeWatch()
        self._locator = Locator(settings)
        self._warden = Warden(settings, epoch, utc_s - now_s, journal)
        self._live = settings.purpose is Purpose.LIVE
        self._closed = False
        self._geometry: Geometry | None = None
        self._calibrated_for: Geometry | None = None
        self._edited(f"opened with {settings}", now_s, author)

    @property
    def settings(self) -> SessionSettings:
        return self._warden.settings

    @property
    def has_target(self) -> bool:
        """Whether it tracks volumes, in which case its work yields no job and blocks instead."""
        return self._roster.library is not None

    @property
    def deadline_s(self) -> float:
        """When `tick` will next have something to say, unless another event comes first."""
        return self._warden.deadline_s

    @property
    def duty_s(self) -> tuple[float, float]:
        """The time spent armed and with the beam on, without the cost of a whole `status`."""
        return self._warden.gate.armed_s, self._warden.gate.beam_on_s

    @property
    def status(self) -> Status:
        warden, gate, target = self._warden, self._warden.gate, self._locator.target
        names = self._roster.names
        return Status(
            settings=warden.settings,
            epoch=warden.epoch,
            revision=warden.revision,
            armed=gate.armed,
            landmarks=names,
            # Loading a reference vouches for all of it, so guesses are not exported.
            reference=(target.trusted_reference(names) or target.reference) if target else None,
            armed_s=gate.armed_s,
            beam_on_s=gate.beam_on_s,
        )

    # Frames and time

    def measure(
        self, frame: Frame, arrival: Arrival | None = None, with_mask: bool = False
    ) -> Work[Measurement]:
        """Screen a frame and track it. Without `arrival`, it arrives as it is captured."""
        settings, captured_at_s = self.settings, frame.captured_at_s
        arrival = arrival or Arrival(captured_at_s)
        timing = Timing(None)
        if self._live:
            timing = self._timeline.judge(captured_at_s, arrival, settings.frame_period_s)
        measured = Measurement(
            frame, arrival, timing, captured_at_s + self._timeline.shift_s, set()
        )
        if timing.fault:
            measured.faults.add(timing.fault)
            measured.detail = "capture times must advance in real time; for files, work offline"
        elif self.has_target and frame.geometry.ndim != 3:
            measured.faults.add(HoldReason.BAD_FRAME)
            measured.detail = "a 3D target needs volumes, and this frame is 2D"
        else:
            frame = self._on_timeline(frame)
            measured.seen, measured.old_points = yield from self._roster.track(frame, with_mask)
            measured.tracked = True
            watched = self._live or settings.window
            if watched and self._freeze.lasted_s(frame, measured.seen) > settings.frozen_after_s:
                measured.faults.add(HoldReason.FROZEN_IMAGE)
        return measured

    def conclude(self, measured: Measurement, now_s: float) -> Result:
        """Judge a measured frame, at the time when its result is ready to leave."""
        warden, arrival = self._warden, measured.arrival
        warden.catch_up(now_s)
        warden.count_drops(arrival.dropped, now_s)
        self._follow_geometry(now_s)
        if measured.timing.stepped:
            warden.latch("the feeder's clock was set", now_s)
        if measured.tracked:
            located = self._locator.locate(measured, self._roster.names, self._calibration_void)
        else:
            located = self._nothing(*measured.faults)
        for name, jump_mm in located.handed_over.items():
            self._roster.retire(name)
            if jump_mm is None:
                warden.note(EntryKind.JUMP, f"{name!r} was lost when re-seeded: unknown", now_s)
            else:
                warden.report_jump(jump_mm, f"{name!r} from its old point to its new", now_s)
        age_s = 0.0
        if self._live:
            age_s = self.settings.scanner_delay_s + measured.timing.age_s
            age_s += now_s - arrival.received_at_s
        warden.judge(located.findings, age_s, now_s, measured.detail)
        return warden.result(located, now_s, measured.frame.captured_at_s, age_s, measured.detail)

    def reject(
        self,
        reason: HoldReason,
        detail: str,
        now_s: float,
        captured_at_s: float | None = None,
        dropped: int = 0,
    ) -> Result:
        """Answer a frame that could not be decoded, or on which a tracker raised."""
        warden, located = self._warden, self._nothing(reason)
        warden.catch_up(now_s)
        warden.count_drops(dropped, now_s)
        self._follow_geometry(now_s)
        warden.judge(located.findings, 0.0, now_s, detail)
        if reason is HoldReason.TRACKER_FAULT and warden.gate.armed:
            warden.latch("a tracker failed, so its state is in doubt", now_s)
        return warden.result(located, now_s, captured_at_s, detail=detail)

    def tick(self, now_s: float) -> Result | None:
        """Let time pass. Return a result if the gate or the revision has changed since the last."""
        self._warden.catch_up(now_s)
        return self._warden.result(self._nothing(), now_s) if self._warden.has_news else None

    def close(self, now_s: float, detail: str = "") -> Result:
        """Free the trackers and return the last result."""
        located = self._nothing()
        self._warden.catch_up(now_s)
        self._warden.count_drops(0, now_s, flush=True)
        self._closed = True
        self._roster.close()
        self._edited(f"closed: {detail}" if detail else "closed", now_s, "")
        return self._warden.result(located, now_s, detail=detail)

    # Edits. Each one disarms.

    def seed(
        self, name: str, frame: Frame, point_px: Vector, now_s: float = 0.0, author: str = ""
    ) -> Work[SeedReport]:
        """Add a 2D landmark, or re-seed one, on a frame that may be some seconds old."""
        self._begin(now_s)
        target, known = self._locator.target, name in self._roster.names
        tied = bool(target and target.is_tied(name))
        report = yield from self._roster.seed(name, self._on_timeline(frame), point_px, tied)
        self._locator.forget_motion(name)
        self._follow_geometry(now_s)
        where = ",".join(f"{px:g}" for px in point_px)
        self._edited(f"{'re-seeded' if known else 'added'} {name!r} at {where}", now_s, author)
        return report

    def set_target(self, library: Library, now_s: float = 0.0, author: str = "") -> None:
        """Add or replace the 3D target."""
        self._begin(now_s)
        replaced = self.has_target
        self._roster.set_target(library)
        self._locator.forget_motion()
        if replaced and self._locator.target:  # another library may put the centre elsewhere
            self._locator.target.untie([TARGET_NAME])
        self._edited(f"{'replaced' if replaced else 'added'} the 3D target", now_s, author)

    def remove(self, name: str, now_s: float, author: str = "") -> None:
        self._begin(now_s)
        self._roster.remove(name)
        self._locator.forget_motion(name)
        jump_mm = self._locator.target.remove(name) if self._locator.target else 0.0
        self._edited(f"removed {name!r}", now_s, author)
        if jump_mm:
            self._warden.report_jump(jump_mm, f"bridged the removal of {name!r}", now_s)

    def update(self, settings: SessionSettings, now_s: float, author: str = "") -> None:
        """Replace the settings, except for the purpose."""
        self._begin(now_s)
        before = self.settings
        if settings.purpose is not before.purpose:
            raise InvalidInputError("a session's purpose cannot change; open another session")
        old, new = before.calibration, settings.calibration
        if new and not (old and old.image_to_probe == new.image_to_probe):
            self._calibrated_for = self._geometry
        self._warden.settings = settings
        self._locator.update(settings)
        changes = [
            f"{field.name}={getattr(settings, field.name)}"
            for field in fields(settings)
            if getattr(settings, field.name) != getattr(before, field.name)
        ]
        self._edited(f"set {', '.join(changes) or 'the same settings'}", now_s, author)

    def set_reference(
        self, reference: Reference, now_s: float, author: str = "", *, confirm_grid: bool = False
    ) -> None:
        """Load a reference, which vouches that landmarks of the same name are the same points."""
        self._begin(now_s)
        if confirm_grid and reference.geometry is None:
            reference = replace(reference, geometry=self._geometry)
        self._locator.check_fits(reference, self._geometry)
        self._take_reference(reference, "loaded the reference", now_s, author)

    def zero_here(self, duration_s: float, now_s: float, author: str = "") -> Reference:
        """Make the mean position of the last `duration_s` the reference."""
        self._begin(now_s)
        if self._warden.is_blind:
            raise PreconditionError("cannot zero while no usable frames arrive; check the stream")
        reference = self._locator.average(self._roster.names, duration_s, self._geometry)
        self._take_reference(reference, f"zeroed over {duration_s:g} s", now_s, author)
        return reference

    def reconnect(self, now_s: float, author: str = "") -> None:
        """Take a feeder back after a broken connection. It may be on another clock now."""
        self._begin(now_s)
        self._timeline.restart()
        self._warden.latch("the feeder reconnected", now_s, by=author)

    def arm(self, revision: int, now_s: float, author: str = "") -> None:
        """Allow the beam, provided that nothing has changed since the caller saw `revision`."""
        self._begin(now_s)
        if revision != self._warden.revision:
            raise PreconditionError(
                f"the session is at revision {self._warden.revision}, not {revision}: "
                "check what has changed, then arm again"
            )
        self._warden.arm(now_s, author)

    def disarm(self, now_s: float, author: str = "") -> None:
        self._begin(now_s)
        self._edited("disarmed", now_s, author)

    # Snapshots

    def snapshot(self) -> Snapshot:
        """Export what is valid: void landmarks, anchors and calibrations are left out."""
        roster, target, settings = self._roster, self._locator.target, self.settings
        return Snapshot(
            replace(settings, calibration=None) if self._calibration_void else settings,
            roster.seeds(),
            roster.library.to_bytes() if roster.library is not None and not roster.invalid else b"",
            target.trusted_reference(roster.names) if target else None,
            roster.geometry,
        )

    def restore(self, snapshot: Snapshot, now_s: float, author: str = "") -> Work[None]:
        """Fill a new session, opened with the snapshot's settings. It stays disarmed."""
        self._roster.geometry = snapshot.geometry
        self._follow_geometry(now_s)
        if snapshot.library:
            from sonolock.volume.library import Library

            self.set_target(Library.from_bytes(snapshot.library), now_s, author)
        for seed in snapshot.seeds:
            for name, point_px in seed.points_px.items():
                yield from self.seed(name, seed.frame, point_px, now_s, author)
        if snapshot.reference:
            reference = replace(snapshot.reference, geometry=snapshot.geometry)
            self._take_reference(reference, "restored the reference", now_s, author)

    @property
    def _calibration_void(self) -> bool:
        return self.settings.calibration is not None and self._calibrated_for != self._geometry

    def _on_timeline(self, frame: Frame) -> Frame:
        shift_s = self._timeline.shift_s
        return replace(frame, captured_at_s=frame.captured_at_s + shift_s) if shift_s else frame

    def _nothing(self, *findings: HoldReason) -> Located:
        return Located(dict.fromkeys(self._roster.names, LOST), set(findings))

    def _begin(self, now_s: float) -> None:
        if self._closed:
            raise PreconditionError("the session is closed")
        self._warden.catch_up(now_s)

    def _edited(self, what: str, now_s: float, author: str) -> None:
        self._review_set_up()
        self._warden.latch(what, now_s, EntryKind.EDIT, author)

    def _take_reference(self, reference: Reference, what: str, now_s: float, author: str) -> None:
        jump_mm = self._locator.set_reference(reference)
        for name in self._roster.names:
            self._roster.retire(name)
        self._edited(f"{what}: {dict(reference.positions_mm)}", now_s, author)
        if jump_mm:
            self._warden.report_jump(jump_mm, "the reference moved", now_s)

    def _follow_geometry(self, now_s: float) -> None:
        """Draw the consequences if the roster has moved to another grid."""
        before, geometry = self._geometry, self._roster.geometry
        if geometry is None or geometry is before or geometry == before:
            return
        self._geometry = geometry
        self._calibrated_for = self._calibrated_for or geometry
        if before and (target := self._locator.target):
            # A zoom moves the image's own frame. The room stays, but the landmarks are new.
            target.untie(self._roster.names)
            self._locator.target = target if target.in_room else None
        self._review_set_up()
        if before:
            self._locator.forget_motion()
            self._warden.latch(f"the image changed from {before} to {geometry}", now_s)

    def _review_set_up(self) -> None:
        window, geometry = self.settings.window, self._geometry
        target = self._locator.usable_target(geometry)
        misfit = window and geometry and len(window.low_mm) != self._locator.axes(geometry)
        wrong = {
            HoldReason.OFFLINE: not self._live,
            HoldReason.SHUTDOWN: self._closed,
            HoldReason.NO_WINDOW: window is None or misfit,
            HoldReason.NO_REFERENCE: target is None or target.reference is None,
            HoldReason.CALIBRATION_VOID: self._calibration_void,
            HoldReason.GEOMETRY_CHANGED: self._roster.invalid,
        }
        self._warden.standing = {reason for reason, active in wrong.items() if active}
