"""A frame's path through a session.

A frame takes three steps: `screen` it, update the tracker, and `decide`. They are separate so that
a server can update many sessions' trackers in one launch. Between `screen` and `decide`, only
`tick` and `Session.disarm` may be called.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.journal import EntryKind
from sonolock.core.observation import Observation, SeedReport, SeedWarning
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.core.state import TARGET_NAME, Status, Subject
from sonolock.core.tracker import Request
from sonolock.motion.rule import Findings, SetUp
from sonolock.session.estimator import LOST, Estimate, Measurement, TargetEstimator
from sonolock.session.restored import PlanWatch
from sonolock.session.screening import Screening
from sonolock.session.supervisor import GateSupervisor, Journal
from sonolock.session.timeline import Arrival, Timeline, Timing
from sonolock.session.trackers import Seen, TrackerSet
from sonolock.session.watch import SceneWatch

if TYPE_CHECKING:
    from sonolock.landmark.tracker import LandmarkTracker


class FramePath:
    """Frames and ticks in; results and journal entries out. `Session` adds the control calls.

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
        self._fed_geometry: Geometry | None = None  # of the last frame, tracked or not
        chosen = ", ".join(f"{name}={value}" for name, value in vars(settings).items())
        self._edited(f"opened with {chosen}", now_s, author, Subject.ARMING, "opened")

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

    def screen(
        self, frame: Frame, arrival: Arrival | None = None, with_mask: bool = False
    ) -> Screening:
        """Check a frame's time and grid. Without `arrival`, it arrives as it is captured."""
        self._check_open()
        self.learn()
        self._fed_geometry = frame.geometry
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
