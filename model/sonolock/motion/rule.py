"""The gate's rule: every reason to hold the beam, from what is known at one instant.

`gate.py` adds the only parts that need a memory: arming, the dwell time and the out-of-tolerance
time. The SDK adds `expired` and `disconnected`, which only a receiver can know.
"""

import math
from dataclasses import dataclass

from sonolock.core.frame import Vector
from sonolock.core.result import BreathHold, Displacement, HoldReason
from sonolock.core.settings import Purpose, SessionSettings, Window

# These say what the target is doing. Every other reason says that we cannot be sure of that.
BREATHING = frozenset(
    {HoldReason.OUT_OF_WINDOW, HoldReason.PREDICTED_OUT_OF_WINDOW, HoldReason.NO_BREATH_HOLD}
)
# With no reasons but these, a frame still shows where the target was when it was captured.
TRUSTED = BREATHING | {HoldReason.OFFLINE, HoldReason.NO_WINDOW, HoldReason.STALE_FRAME}
# What the operator should do about each finding that needs more than its name.
ADVICE = {
    HoldReason.FROZEN_IMAGE: "the picture is frozen: return the scanner to live imaging",
    HoldReason.LOOPED_IMAGE: "the scanner is replaying a cine loop: return it to live imaging",
    HoldReason.AVERAGED_IMAGE: "the picture lags: turn the scanner's frame averaging down again",
    HoldReason.SCENE_CHANGED: (
        "the probe has moved or lost contact, or the zoom or the patient has changed: "
        "put that right, or set up and zero again"
    ),
    HoldReason.POSE_MISSING: "the frame came without a valid, rigid probe pose",
    HoldReason.UNFIT_LANDMARK: (
        "a landmark is not on tissue that breathes: see its warning, and move it to a vessel "
        "or clear the calipers from it"
    ),
    HoldReason.VIEW_UNMATCHED: (
        "the restored reference needs the view in which it was made: place the probe until the "
        "view offset is nil and let the patient breathe freely, or zero again"
    ),
    HoldReason.AWAITING_MOTION: (
        "the landmarks have not yet been seen to move with the tissue: let the patient breathe "
        "freely, or for a phantom that does not move, set still_phantom"
    ),
}
# A limit on an axis within 30 degrees of a 2D image's normal would be a check that cannot fail.
_UNSEEN_COSINE = math.cos(math.radians(30))


@dataclass(frozen=True, slots=True)
class SetUp:
    """What is true of a session, whatever the frame."""

    is_closed: bool = False
    axes: int | None = None  # of the target's displacement, once the image's grid is known
    has_reference: bool = False
    is_calibration_void: bool = False  # it was made for another grid
    has_void_landmarks: bool = False  # they were seeded on another grid


@dataclass(slots=True)
class Findings:
    """What the latest frame showed."""

    refusal: HoldReason | None = None  # why the frame was not tracked
    pose_fault: HoldReason | None = None
    repeat: HoldReason | None = None  # if the picture is frozen, looped or averaged
    is_scene_changed: bool = False
    is_view_unmatched: bool = False  # to the plan's, in whose image the reference lies
    quorum: int = 0  # how many landmarks must count; 0 if no frame was tracked
    landmarks: int = 0
    unconfirmed: int = 0  # of those: not seen to move with the tissue
    unfit: int = 0  # of those: known to lie on the wall, an overlay or a bare edge
    tracking: int = 0  # of the landmarks that count; those on the same point count once
    agreeing: int | None = None  # None without a reference to agree about
    target: Displacement | None = None
    predicted_target: Displacement | None = None
    room_normal: Vector | None = None  # of a 2D image
    captured_at_s: float | None = None  # on the session's timeline; None if it was not tracked
    breath_hold: BreathHold | None = None


@dataclass(frozen=True, slots=True)
class Freshness:
    """Whether the latest frame still counts."""

    is_silent: bool = False  # the next frame is overdue
    is_stale: bool = False  # the image is older than `max_age_s`


def reasons_to_hold(
    settings: SessionSettings, set_up: SetUp, findings: Findings, freshness: Freshness
) -> frozenset[HoldReason]:
    """Return every reason that is active. There is none only for a known target in the window."""
    window = settings.window
    if window and set_up.axes not in (None, len(window.low_mm)):
        window = None
    target, predicted, agreeing = findings.target, findings.predicted_target, findings.agreeing
    spare = findings.landmarks - findings.quorum
    lacks_fit, lacks_confirmed = (n > max(spare, 0) for n in (findings.unfit, findings.unconfirmed))
    active = {
        # The session is not set up to gate.
        HoldReason.OFFLINE: settings.purpose is not Purpose.LIVE,
        HoldReason.SHUTDOWN: set_up.is_closed,
        HoldReason.NO_WINDOW: window is None,
        HoldReason.NO_REFERENCE: not set_up.has_reference,
        HoldReason.CALIBRATION_VOID: set_up.is_calibration_void,
        HoldReason.GEOMETRY_CHANGED: set_up.has_void_landmarks,
        HoldReason.UNOBSERVED_AXIS: _limits_unseen_axis(window, findings.room_normal),
        # The picture may not show the present.
        HoldReason.SILENCE: freshness.is_silent,
        HoldReason.STALE_FRAME: freshness.is_stale,
        # The picture is no longer the one on which the reference was taken.
        HoldReason.SCENE_CHANGED: findings.is_scene_changed,
        HoldReason.VIEW_UNMATCHED: findings.is_view_unmatched and set_up.has_reference,
        # The landmarks do not say where the target is.
        HoldReason.UNFIT_LANDMARK: lacks_fit,
        HoldReason.AWAITING_MOTION: lacks_confirmed and not lacks_fit,
        HoldReason.TOO_FEW_TRACKING: findings.tracking < findings.quorum,
        HoldReason.TOO_FEW_AGREEING: (
            agreeing is not None and agreeing < min(findings.quorum, findings.tracking)
        ),
        # The target is not where it should be.
        HoldReason.OUT_OF_WINDOW: _is_outside(target, window),
        HoldReason.PREDICTED_OUT_OF_WINDOW: _is_outside(predicted, window),
        HoldReason.NO_BREATH_HOLD: settings.breath_hold and findings.breath_hold is None,
    }
    reasons = {reason for reason, is_active in active.items() if is_active}
    reasons.update(filter(None, (findings.refusal, findings.repeat, findings.pose_fault)))

    # The absence of faults is not enough: the beam needs a target that was measured in this frame.
    is_known = target is not None and (predicted is not None or not settings.horizon_s)
    if not is_known and reasons <= BREATHING:
        reasons.add(HoldReason.NO_TARGET)
    return frozenset(reasons)


def _is_outside(target: Displacement | None, window: Window | None) -> bool:
    """Whether the target, widened by its bound, passes any limit. A NaN does."""
    if target is None or window is None:
        return False
    move_mm, bound_mm = target.room_mm or target.image_mm, target.error_bound_mm
    return len(move_mm) != len(window.low_mm) or not all(
        low <= mm - bound_mm and mm + bound_mm <= high
        for low, mm, high in zip(window.low_mm, move_mm, window.high_mm, strict=True)
    )


def _limits_unseen_axis(window: Window | None, normal: Vector | None) -> bool:
    """Whether the window limits an axis that lies along an image plane's normal."""
    if window is None or normal is None:
        return False
    return any(
        abs(cosine) > _UNSEEN_COSINE and (math.isfinite(low) or math.isfinite(high))
        for low, high, cosine in zip(window.low_mm, window.high_mm, normal, strict=False)
    )
