"""From the trackers' observations to room positions, predictions and the target."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Frame, Geometry, Vector
from sonolock.core.observation import Observation, State
from sonolock.core.plan import PlanComparison
from sonolock.core.result import Displacement, HoldReason, Landmark, Prediction
from sonolock.core.settings import SessionSettings, is_rigid
from sonolock.core.state import SAME_POINT_MM, Reference
from sonolock.motion.breath import BreathState
from sonolock.motion.predictor import Forecast, Predictor
from sonolock.motion.recent import Recent
from sonolock.motion.rule import Findings
from sonolock.motion.shared_breath import SharedBreath
from sonolock.motion.space import Pose, find_pose
from sonolock.motion.target import Target, minus, plus
from sonolock.session.watch import Verdict

LOST = Landmark()
_UNKNOWN_BREATH = BreathState(None, None)


@dataclass(slots=True)
class Measurement:
    """What the trackers saw in one frame."""

    frame: Frame
    seen: Mapping[str, Observation]
    old_points: Mapping[str, Observation] = field(default_factory=dict)  # of re-seeded landmarks
    pose_age_s: float = 0.0
    scene: Verdict = field(default_factory=Verdict)


@dataclass(slots=True)
class Estimate:
    """Where everything is in one frame."""

    landmarks: dict[str, Landmark]
    findings: Findings = field(default_factory=Findings)
    plane_normal: Vector | None = None
    breath: BreathState = _UNKNOWN_BREATH
    comparison: PlanComparison | None = None
    handed_over: dict[str, float | None] = field(default_factory=dict)  # each one's jump in mm


class TargetEstimator:
    """Works in the window's frame: the room's with a calibration, and otherwise the image's."""

    def __init__(self, settings: SessionSettings) -> None:
        self.target: Target | None = None
        self._settings = settings
        self._predictor: Predictor | None = None
        self._recent = Recent()
        self._breath = SharedBreath(settings.frame_period_s)

    def update(self, settings: SessionSettings) -> None:
        before, self._settings = self._settings, settings
        if settings.calibration != before.calibration:
            self.forget_motion()
        if settings.frame_period_s != before.frame_period_s:
            self._breath = SharedBreath(settings.frame_period_s)
        if _timing(settings) != _timing(before):
            self._predictor = None
        if self.target:
            self.target.agreement_mm = settings.agreement_mm

    def set_reference(self, reference: Reference) -> float:
        """Return how far the landmarks that both references name have been moved, in mm."""
        before = self.target.reference if self.target else None
        self.target = Target(reference, self._settings.agreement_mm)
        if before is None or before.in_room != reference.in_room:
            return 0.0
        old, new = before.positions_mm, reference.positions_mm
        return max((math.hypot(*minus(old[n], new[n])) for n in old if n in new), default=0.0)

    def average(
        self, names: Collection[str], duration_s: float, geometry: Geometry | None
    ) -> Reference:
        positions_mm = self._recent.average(names, duration_s, self._settings.frame_period_s)
        return Reference(positions_mm, self._settings.calibration is not None, geometry)

    def check_fits(self, reference: Reference, geometry: Geometry | None) -> None:
        """Refuse a reference that is in another frame than the window."""
        if reference.in_room != (self._settings.calibration is not None):
            raise PreconditionError(
                "a reference is in the room if, and only if, the session has a calibration"
            )
        axes = {len(position) for position in reference.positions_mm.values()}
        if geometry and axes != {self.axes(geometry)}:
            raise PreconditionError(f"this session's reference needs {self.axes(geometry)} axes")
        if reference.in_room:
            return
        if reference.geometry is None:
            raise PreconditionError(
                "this reference does not say on which grid it was made. Seed the landmarks, check "
                "that the image's size, depth and zoom are as they were, and load it with "
                "confirm_grid; or zero again"
            )
        if geometry and not geometry.is_same_grid(reference.geometry):
            raise PreconditionError(
                f"this reference was made on {reference.geometry}, but the image has {geometry}; "
                "set the scanner as it was, or zero again"
            )

    def axes(self, geometry: Geometry) -> int:
        return 3 if self._settings.calibration else geometry.ndim

    def has_reference(self, geometry: Geometry | None, names: Collection[str]) -> bool:
        """Whether there is a usable reference, and some landmark's zero in it can be trusted."""
        target = self.usable_target(geometry)
        if target is None or target.reference is None:
            return False
        return not names or any(map(target.is_tied, names))

    def usable_target(self, geometry: Geometry | None) -> Target | None:
        """Return the target, unless its reference is in another frame than the window."""
        target = self.target
        if target is None or target.in_room != (self._settings.calibration is not None):
            return None
        if geometry is None:
            return target
        made_on = target.geometry
        fits = target.in_room or (made_on is not None and geometry.is_same_grid(made_on))
        return target if fits and target.axes == self.axes(geometry) else None

    def forget_motion(self, name: str | None = None) -> None:
        """Drop the past of one landmark, or of all."""
        if name is None:
            self._predictor = None
            self._recent = Recent()
            self._breath = SharedBreath(self._settings.frame_period_s)
        else:
            if self._predictor:
                self._predictor.forget(name)
            self._recent.forget(name)
            self._breath.forget(name)

    def estimate(
        self, measured: Measurement, names: Collection[str], is_calibration_void: bool = False
    ) -> Estimate:
        """Place a tracked frame's landmarks, and combine them into the target."""
        settings, geometry = self._settings, measured.frame.geometry
        scene = measured.scene
        findings = Findings(
            repeat=scene.repeat,
            is_scene_changed=scene.is_changed,
            quorum=settings.quorum or len(names) or 1,
            landmarks=len(names),
            unconfirmed=len(scene.unconfirmed),
            unfit=len(scene.warnings),
            captured_at_s=measured.frame.captured_at_s,
        )
        estimate = Estimate(dict.fromkeys(names, LOST), findings)
        pose = None if is_calibration_void else self._pose(measured, findings)
        is_placed = pose is not None or settings.calibration is None
        findings.room_normal = pose.normal if pose else None
        if is_placed and geometry.ndim == 2:
            estimate.plane_normal = findings.room_normal or (0.0, 0.0, 1.0)

        found = {
            name: pose.point_to_room(position_mm) if pose else position_mm
            for name, seen in measured.seen.items()
            if (position_mm := _tracked_position(seen))
        }
        # In a changed scene nothing is `tracking`, but the operator may still zero anew on it.
        is_usable = is_placed and not scene.repeat
        self._recent.append(measured.frame.captured_at_s, found if is_usable else {})
        judged = {name: scene.doubt(name, seen) for name, seen in measured.seen.items()}
        points = {name: p for name, p in found.items() if judged[name].state is State.TRACKING}
        forecasts = self._forecast(points, measured) if is_placed and settings.horizon_s else {}
        ahead = {name: forecast.position_mm for name, forecast in forecasts.items()}
        for name, seen in judged.items():
            room_mm = pose.point_to_room(seen.position_mm) if pose and seen.position_mm else None
            prediction = None
            if name in forecasts:
                prediction = _prediction(forecasts[name], points[name], seen, geometry, pose)
            estimate.landmarks[name] = Landmark(
                *(seen.state, seen.position_px, seen.position_mm, seen.error_bound_mm),
                *(seen.apce, seen.mask, room_mm, prediction),
                warnings=scene.warnings.get(name, ()),
                evidence=seen.evidence,
            )
        # Until enough landmarks are confirmed the gate holds, and the others show the target.
        is_enough = len(names) - len(scene.unconfirmed) >= findings.quorum
        left_out = scene.unconfirmed if is_enough else ()
        counted = _distinct({name: p for name, p in points.items() if name not in left_out})
        if is_usable:
            breathing = {name: p for name, p in counted.items() if name not in scene.warnings}
            estimate.breath = self._breath.update(measured.frame.captured_at_s, breathing)
        findings.tracking = len(counted)

        target = self.usable_target(geometry)
        if target and points and is_placed:
            if measured.old_points:
                _hand_over(target, points, measured.old_points, pose, estimate)
            _find_target(target, counted, ahead, pose, estimate)
        return estimate

    def _pose(self, measured: Measurement, findings: Findings) -> Pose | None:
        calibration, frame = self._settings.calibration, measured.frame
        if calibration is None:
            return None
        probe_to_room = calibration.probe_to_room
        if not probe_to_room:
            if frame.probe_to_room is None or not is_rigid(frame.probe_to_room):
                findings.pose_fault = HoldReason.POSE_MISSING
                return None
            if not abs(measured.pose_age_s) <= calibration.max_pose_age_s:
                findings.pose_fault = HoldReason.POSE_STALE
                return None
            probe_to_room = tuple(np.ravel(frame.probe_to_room).tolist())
        return find_pose(probe_to_room, calibration.image_to_probe, frame.geometry.ndim)

    def _forecast(self, points: dict[str, Vector], measured: Measurement) -> dict[str, Forecast]:
        """Forecast all the tracked landmarks at once, in the window's frame."""
        axes = self.axes(measured.frame.geometry)
        if self._predictor is None or self._predictor.axes != axes:
            self._predictor = Predictor(*_timing(self._settings), axes)
        return self._predictor.update(measured.frame.captured_at_s, points)


def _prediction(
    forecast: Forecast, point_mm: Vector, seen: Observation, geometry: Geometry, pose: Pose | None
) -> Prediction:
    """Return a landmark's forecast in the image."""
    image_mm = forecast.position_mm
    if pose and seen.position_mm:
        image_mm = plus(seen.position_mm, pose.move_to_image(minus(image_mm, point_mm)))
    bound_mm = math.hypot(forecast.bound_mm, seen.error_bound_mm or 0.0)
    return Prediction(geometry.point_to_px(image_mm), image_mm, bound_mm)


def _timing(settings: SessionSettings) -> tuple[float, float]:
    """The lead and the period. The image is already a scanner's delay behind its capture time."""
    return settings.horizon_s + settings.scanner_delay_s, settings.frame_period_s


def _tracked_position(seen: Observation) -> Vector | None:
    """Return the position of an observation that is tracking and has a bound."""
    is_sure = seen.state is State.TRACKING and seen.error_bound_mm is not None
    return seen.position_mm if is_sure else None


def _distinct(points: Mapping[str, Vector]) -> dict[str, Vector]:
    """Leave out a landmark that lies on an earlier one, so that no vessel counts twice."""
    kept: dict[str, Vector] = {}
    for name, point in points.items():
        if all(math.dist(point, other) > SAME_POINT_MM for other in kept.values()):
            kept[name] = point
    return kept


def _hand_over(
    target: Target,
    points: dict[str, Vector],
    old_points: Mapping[str, Observation],
    pose: Pose | None,
    estimate: Estimate,
) -> None:
    """Pass each re-seeded landmark's zero from its old point to its new one."""
    before = {name: point for name, point in points.items() if name not in old_points}
    for name, seen in old_points.items():
        if position_mm := _tracked_position(seen):
            before[name] = pose.point_to_room(position_mm) if pose else position_mm
    new = {name: points[name] for name in old_points if name in points}
    target.hand_over(before, new)
    for name, point in new.items():
        estimate.handed_over[name] = math.dist(before[name], point) if name in before else None


def _find_target(
    target: Target,
    points: dict[str, Vector],
    ahead: dict[str, Vector],
    pose: Pose | None,
    estimate: Estimate,
) -> None:
    consensus, findings = target.locate(points), estimate.findings
    if consensus is None:
        findings.agreeing = 0 if any(map(target.is_tied, estimate.landmarks)) else None
        return
    findings.agreeing = consensus.agreeing
    leaders = [estimate.landmarks[name] for name in consensus.leaders]
    # Neighbours' errors are largely shared, so averaging is not taken to shrink the bound.
    bounds_mm = [leader.error_bound_mm or 0.0 for leader in leaders]
    findings.target = _displacement(consensus.move_mm, bounds_mm, pose)
    if ahead:
        bounds_mm = [leader.prediction.error_bound_mm for leader in leaders if leader.prediction]
        move_mm = target.move_of({name: ahead[name] for name in consensus.leaders})
        findings.predicted_target = _displacement(move_mm, bounds_mm, pose)


def _displacement(move_mm: Vector, bounds_mm: list[float], pose: Pose | None) -> Displacement:
    bound_mm = sum(bounds_mm) / len(bounds_mm)
    if pose is None:
        return Displacement(move_mm, None, bound_mm)
    return Displacement(pose.move_to_image(move_mm), move_mm, bound_mm)
