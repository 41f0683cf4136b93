"""One patient's trackers, predictors and gate.

A session reads no clock. Every call brings its time, `now_s`, on the host's monotonic clock, so
the same calls always give the same results. Use a session from one thread at a time.

A frame takes three steps: `screen` it, update the tracker, and `decide`. They are separate so that
a server can update many sessions' trackers in one launch. Between `screen` and `decide`, only
`tick` and `disarm` may be called.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING

from sonolock.core.errors import InvalidInputError, PreconditionError
from sonolock.core.frame import Frame, Geometry, Vector
from sonolock.core.journal import EntryKind
from sonolock.core.observation import Observation, SeedReport, SeedWarning
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.core.state import TARGET_NAME, Reference, Snapshot, Status, Subject
from sonolock.core.tracker import Request
from sonolock.motion.rule import Findings, SetUp
from sonolock.session.estimator import LOST, Estimate, Measurement, TargetEstimator
from sonolock.session.restored import PlanWatch
from sonolock.session.screening import Screening
from sonolock.session.seed_images import on_grid, shrunk
from sonolock.session.supervisor import GateSupervisor, Journal
from sonolock.session.timeline import Arrival, Timeline, Timing
from sonolock.session.trackers import Seen, TrackerSet
from sonolock.session.watch import SceneWatch

if TYPE_CHECKING:
    from sonolock.landmark.tracker import LandmarkTracker
    from sonolock.volume.library import Library

SNAPSHOT_PIXELS = 32 << 20  # of all seed frames together, which is sixteen frames of 1080p


class Session:
    """Frames, ticks and control calls in; results and journal entries out.

    `open_tracker` is called for the first 2D landmark. `utc_s` is the wall time at `now_s`.
    """

    def __init__(
        self,
        settings: SessionSettings,
        open_tracker: Callable[[], LandmarkTracker],
        *,
        epoch: int = 0,
        now_s: float = 0.0,
        utc_s: float = 0.0,
        author: str = "",
        journal: Journal | None = None,
    ) -> None:
        self._trackers = TrackerSet(open_tracker)
        self._timeline = Timeline()
        self._watch = SceneWatch(settings)
        self._plan = PlanWatch()
        self._was_changed = False
        self._estimator = TargetEstimator(settings)
        self._supervisor = GateSupervisor(settings, epoch, utc_s - now_s, journal)
        self._live = settings.purpose is Purpose.LIVE
        self._closed = False
        self._geometry: Geometry | None = None
        self._calibrated_for: Geometry | None = None
        self._edited(f"opened with {settings}", now_s, author, Subject.ARMING, "opened")

    @property
    def settings(self) -> SessionSettings:
        return self._supervisor.settings

    @property
    def names(self) -> tuple[str, ...]:
        """The landmarks' names. Any thread may read them."""
        return self._trackers.names

    @property
    def has_target(self) -> bool:
        """Whether it tracks volumes, whose tracker needs no engine and may run on any thread."""
        return self._trackers.library is not None

    @property
    def deadline_s(self) -> float:
        """When `tick` will next have something to say, unless another event comes first."""
        return self._supervisor.deadline_s

    @property
    def duty_s(self) -> tuple[float, float]:
        """The time spent armed and with the beam on, without the cost of a whole `status`."""
        return self._supervisor.gate.armed_s, self._supervisor.gate.beam_on_s

    @property
    def status(self) -> Status:
        supervisor, gate, target = self._supervisor, self._supervisor.gate, self._estimator.target
        names = self.names
        return Status(
            settings=supervisor.settings,
            epoch=supervisor.epoch,
            revision=supervisor.revision,
            armed=gate.armed,
            landmarks=names,
            # Loading a reference vouches for all of it, so guesses are not exported.
            reference=(target.trusted_reference(names) or target.reference) if target else None,
            armed_s=gate.armed_s,
            beam_on_s=gate.beam_on_s,
            changes=supervisor.changes,
        )

    # Frames and time

    def screen(
        self, frame: Frame, arrival: Arrival | None = None, with_mask: bool = False
    ) -> Screening:
        """Check a frame's time and grid. Without `arrival`, it arrives as it is captured."""
        self._check_open()
        self.learn()
        arrival, timing = arrival or Arrival(frame.captured_at_s), Timing(None)
        if self._live:
            period_s = self.settings.frame_period_s
            timing = self._timeline.judge(frame.captured_at_s, arrival, period_s)
        request = Request(self._on_timeline(frame), with_mask, self._live)
        screening = Screening(frame, arrival, timing, request)
        if timing.fault:
            screening.refusal = timing.fault
            screening.detail = "capture times must advance in real time; for files, work offline"
        elif self.has_target and frame.geometry.ndim != 3:
            screening.refusal = HoldReason.BAD_FRAME
            screening.detail = "a 3D target needs volumes, and this frame is 2D"
        elif self.names:
            self._trackers.adopt(frame.geometry)
            if self._plan.is_being_set_up and self._trackers.library and self._trackers.void:
                self._trackers.set_target(self._trackers.library)  # A library fits any grid.
            screening.tracker = tracker = self._trackers.tracker
            if tracker and self.has_target:
                tracker = self._plan.watching(tracker, self._supervisor.gate.armed)
                screening.tracker = self._watch.watching(tracker, self._trackers.keys[TARGET_NAME])
            elif tracker:
                screening.request = request._replace(surroundings=self._watch.show(request.frame))
        return screening

    def decide(
        self, screening: Screening, observations: Sequence[Observation], now_s: float
    ) -> Result:
        """Estimate the target and apply the gate's rule, when the result is ready to leave."""
        supervisor, arrival, detail = self._supervisor, screening.arrival, screening.detail
        named = None if screening.refusal else self._trackers.name(observations)
        supervisor.catch_up(now_s)
        supervisor.count_drops(arrival.dropped, now_s)
        self._follow_geometry(now_s)
        if screening.timing.stepped:
            supervisor.latch("the feeder's clock was set", now_s)
        if named is None:
            estimate = self._nothing(screening.refusal)
        else:
            estimate = self._estimate(screening, *named, now_s)
        age_s = 0.0
        if self._live:
            age_s = self.settings.scanner_delay_s + screening.timing.age_s
            age_s += now_s - arrival.received_at_s
        supervisor.judge(estimate.findings, age_s, now_s, detail)
        return supervisor.result(estimate, now_s, screening.frame.captured_at_s, age_s, detail)

    def learn(self) -> None:
        """Let the scene learn from the last frame, whose pixels must not have changed since.

        Call it once the answer has left. Otherwise the next call does it, with the same outcome.
        """
        self._watch.learn()
        self._plan.learn()

    def reject(
        self,
        reason: HoldReason,
        detail: str,
        now_s: float,
        captured_at_s: float | None = None,
        dropped: int = 0,
    ) -> Result:
        """Answer a frame that could not be decoded, or on which a tracker raised."""
        supervisor, estimate = self._supervisor, self._nothing(reason)
        supervisor.catch_up(now_s)
        supervisor.count_drops(dropped, now_s)
        self._follow_geometry(now_s)
        supervisor.judge(estimate.findings, 0.0, now_s, detail)
        if reason is HoldReason.TRACKER_FAULT and supervisor.gate.armed:
            supervisor.latch("a tracker failed, so its state is in doubt", now_s)
        return supervisor.result(estimate, now_s, captured_at_s, detail=detail)

    def tick(self, now_s: float) -> Result | None:
        """Let time pass. Return a result if the gate or the revision has changed since the last."""
        self._supervisor.catch_up(now_s)
        return (
            self._supervisor.result(self._nothing(), now_s) if self._supervisor.has_news else None
        )

    def close(self, now_s: float, detail: str = "") -> Result:
        """Free the trackers and return the last result."""
        estimate = self._nothing()
        self._supervisor.catch_up(now_s)
        self._supervisor.count_drops(0, now_s, flush=True)
        self._closed = True
        self._trackers.close()
        self._edited(f"closed: {detail}" if detail else "closed", now_s, "", Subject.ARMING)
        return self._supervisor.result(estimate, now_s, detail=detail)

    # Edits. Each one disarms.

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

    def restore(self, snapshot: Snapshot, now_s: float, author: str = "") -> None:
        """Fill a session that has no landmarks from a snapshot, or from each of its parts."""
        self._begin(now_s)
        if not self.names:  # Nothing that is left of an earlier set-up belongs with the plan.
            self._plan, self._watch = PlanWatch(), SceneWatch(self.settings)
            self._estimator = TargetEstimator(self.settings)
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

    def _estimate(self, screening: Screening, seen: Seen, old: Seen, now_s: float) -> Estimate:
        frame = screening.request.frame
        verdict = self._watch.judge(frame, seen, self._trackers.keys)
        if frame.geometry.ndim == 2:
            self._plan.look(frame, seen, self._supervisor.gate.armed)
        self._plan.guard(self._watch, verdict)
        if not self.settings.still_phantom:
            verdict.unrecognised = self._plan.finder.unrecognised
        if verdict.is_changed_for_certain and not self._was_changed:
            self._supervisor.latch("the scene changed", now_s)
        self._was_changed = verdict.is_changed_for_certain
        measured = Measurement(frame, seen, old, screening.arrival.pose_age_s, verdict)
        estimate = self._estimator.estimate(measured, self.names, self._calibration_void)
        for name, jump_mm in estimate.handed_over.items():
            self._trackers.drop_old_point(name)
            self._review_set_up()
            if jump_mm is None:
                what = f"{name!r} was lost when re-seeded: unknown"
                self._supervisor.note(EntryKind.JUMP, what, now_s)
            else:
                what = f"{name!r} from its old point to its new"
                self._supervisor.report_jump(jump_mm, what, now_s)
        estimate.comparison = self._plan.comparison
        estimate.findings.is_view_unmatched = self._plan.withholds_reference
        self._plan.note(frame, estimate.landmarks, self.settings, verdict)
        if found := self._plan.seed_again(self._trackers):
            name, report = found
            self._note_seeding(name, report, is_same_point=True)
            if self._estimator.target and not self._plan.is_being_set_up:
                self._estimator.target.untie([name])  # Its zero may be that of a look-alike.
            self._edited(f"found {name!r} again in today's view", now_s, "")
        return estimate

    def _note_seeding(self, name: str, report: SeedReport, is_same_point: bool) -> None:
        self._watch.add(self._trackers.keys[name], SeedWarning.BARE_EDGE in report.warnings)
        self._plan.forget(name, is_same_point)
        self._estimator.forget_motion(name)

    @property
    def _calibration_void(self) -> bool:
        return self.settings.calibration is not None and self._calibrated_for != self._geometry

    def _on_timeline(self, frame: Frame) -> Frame:
        shift_s = self._timeline.shift_s
        return replace(frame, captured_at_s=frame.captured_at_s + shift_s) if shift_s else frame

    def _nothing(self, refusal: HoldReason | None = None) -> Estimate:
        return Estimate(dict.fromkeys(self.names, LOST), Findings(refusal))

    def _begin(self, now_s: float) -> None:
        self._check_open()
        self.learn()
        self._supervisor.catch_up(now_s)

    def _check_open(self) -> None:
        if self._closed:
            raise PreconditionError("the session is closed")

    def _edited(
        self,
        what: str,
        now_s: float,
        author: str,
        subject: Subject = Subject.LANDMARKS,
        brief: str = "",
    ) -> None:
        self._review_set_up()
        self._supervisor.latch(what, now_s, EntryKind.EDIT, author, subject, brief)

    def _take_reference(self, reference: Reference, what: str, now_s: float, author: str) -> None:
        self._plan.note_reference()
        jump_mm = self._estimator.set_reference(reference)
        for name in self.names:
            self._trackers.drop_old_point(name)
        in_full = f"{what}: {dict(reference.positions_mm)}"
        self._edited(in_full, now_s, author, Subject.REFERENCE, what)
        if jump_mm:
            self._supervisor.report_jump(jump_mm, "the reference moved", now_s)

    def _follow_geometry(self, now_s: float) -> None:
        """Draw the consequences if the trackers have moved to another grid."""
        before, geometry = self._geometry, self._trackers.geometry
        if geometry is None or geometry is before or geometry == before:
            return
        self._geometry = geometry
        self._calibrated_for = self._calibrated_for or geometry
        if before and (target := self._estimator.target):
            # A zoom moves the image's own frame. The room stays, but the landmarks are new.
            target.untie(self.names)
            self._estimator.target = target if target.in_room else None
        self._review_set_up()
        if before:
            self._watch.drop_standard()
            self._watch.restart()
            self._plan.restart()
            self._estimator.forget_motion()
            self._supervisor.latch(f"the image changed from {before} to {geometry}", now_s)

    def _review_set_up(self) -> None:
        geometry = self._geometry
        self._supervisor.set_up = SetUp(
            is_closed=self._closed,
            axes=self._estimator.axes(geometry) if geometry else None,
            has_reference=self._estimator.has_reference(geometry, self.names),
            is_calibration_void=self._calibration_void,
            has_void_landmarks=bool(self._trackers.void),
        )
