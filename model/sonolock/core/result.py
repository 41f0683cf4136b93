"""What a session answers: positions, the target, and whether the beam may be on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sonolock.core.frame import Vector
from sonolock.core.observation import Observation, SeedWarning
from sonolock.core.plan import PlanComparison
from sonolock.core.settings import Purpose
from sonolock.core.words import Word


class HoldReason(Word):
    """Why the beam must be held."""

    # The session is not set up to gate.
    OFFLINE = "offline"
    DISARMED = "disarmed"
    NO_REFERENCE = "no_reference"
    NO_WINDOW = "no_window"
    UNOBSERVED_AXIS = "unobserved_axis"  # the window limits an axis that a 2D image cannot see
    CALIBRATION_VOID = "calibration_void"  # it was made for another size or spacing
    AWAITING_MOTION = "awaiting_motion"  # the landmarks have not yet been seen to breathe
    UNFIT_LANDMARK = "unfit_landmark"  # the quorum needs one that cannot count; see its warnings
    VIEW_UNMATCHED = "view_unmatched"  # the restored reference needs the view that it was made in
    # Faults.
    TOO_FEW_TRACKING = "too_few_tracking"
    TOO_FEW_AGREEING = "too_few_agreeing"
    STALE_FRAME = "stale_frame"
    SILENCE = "silence"
    FROZEN_IMAGE = "frozen_image"
    LOOPED_IMAGE = "looped_image"
    AVERAGED_IMAGE = "averaged_image"  # it is blended with earlier frames, and so lags
    SCENE_CHANGED = "scene_changed"  # the probe slipped, or the zoom or the patient is another
    TIME_WENT_BACK = "time_went_back"
    TIME_LEAPT_AHEAD = "time_leapt_ahead"
    GEOMETRY_CHANGED = "geometry_changed"
    POSE_MISSING = "pose_missing"
    POSE_STALE = "pose_stale"
    BAD_FRAME = "bad_frame"
    TRACKER_FAULT = "tracker_fault"
    SHUTDOWN = "shutdown"  # of the server, or of this session
    NO_TARGET = "no_target"  # the target is unknown, and no other reason says why
    # Breathing.
    OUT_OF_WINDOW = "out_of_window"
    PREDICTED_OUT_OF_WINDOW = "predicted_out_of_window"
    NO_BREATH_HOLD = "no_breath_hold"  # the session needs one, and the target is not steady
    DWELL = "dwell"
    # The receiver's own findings.
    EXPIRED = "expired"
    DISCONNECTED = "disconnected"


@dataclass(frozen=True, slots=True)
class Prediction:
    """Where a landmark will be at the session's horizon."""

    position_px: Vector
    position_mm: Vector
    error_bound_mm: float  # a 95% bound, tracking error included


@dataclass(frozen=True, slots=True)
class Landmark(Observation):
    """One landmark, or the 3D target, in one result."""

    room_mm: Vector | None = None  # with a calibration and a pose
    prediction: Prediction | None = None  # with a horizon, while tracking
    warnings: tuple[SeedWarning, ...] = ()  # why it does not count for the gate


@dataclass(frozen=True, slots=True)
class Displacement:
    """How far the target is from its reference."""

    image_mm: Vector  # along the image's 2 or 3 axes
    room_mm: Vector | None  # with a calibration
    error_bound_mm: float  # in 2D, of the in-plane part alone


@dataclass(frozen=True, slots=True)
class BreathHold:
    """A time through which the target has been steady, whether or not inside the window."""

    length_s: float
    level_mm: Vector  # the mean displacement, along the window's axes
    stability_mm: float  # the root mean square distance from that level
    drift_mm: float  # from end to end of a straight line through the positions


@dataclass(frozen=True, slots=True)
class Result:
    """A session's answer to a frame, or its word that something happened between frames."""

    beam_on: bool = False
    reasons: tuple[HoldReason, ...] = ()  # every one that is active
    detail: str = ""  # a fault's cause, in words
    purpose: Purpose = Purpose.OFFLINE
    epoch: int = 0
    sequence: int = 0  # from 1, within the epoch
    revision: int = 0  # what Arm must quote
    captured_at_s: float | None = None  # None if no frame is being answered
    age_s: float = 0.0  # of the image when the result was made, the scanner's delay included
    valid_for_s: float = 0.0  # from then; afterwards the result means hold
    landmarks: Mapping[str, Landmark] = field(default_factory=dict)
    target: Displacement | None = None
    predicted_target: Displacement | None = None
    plane_normal: Vector | None = None  # 2D: the unobserved direction, in the room if calibrated
    jump_mm: float = 0.0  # the largest jump that an edit has brought since the last Arm
    dropped: int = 0  # frames since the session was opened
    velocity_mm_s: Vector | None = None  # of the target, along the window's axes
    breath_phase: float | None = None  # from 0 to 1, with 0 at end-inhale
    breath_hold: BreathHold | None = None  # the one under way, if the session needs them
    from_plan: PlanComparison | None = None  # after a restore, except during treatment

    def __getitem__(self, name: str) -> Landmark:
        return self.landmarks[name]

    def held(self, reason: HoldReason) -> "Result":
        """Return this result with one more reason to hold."""
        reasons = self.reasons if reason in self.reasons else (*self.reasons, reason)
        return replace(self, beam_on=False, reasons=reasons, valid_for_s=0.0, breath_hold=None)
