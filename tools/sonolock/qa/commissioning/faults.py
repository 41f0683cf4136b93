"""The faults that are put into a stream while the beam is on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sonolock.core.frame import Frame, Geometry
from sonolock.core.result import HoldReason
from sonolock.phantom.liver import PhantomSettings
from sonolock.phantom.probe import ProbeMove
from sonolock.phantom.screen import grabbed
from sonolock.qa.commissioning.motions import BREATH_S
from sonolock.qa.commissioning.rig import Rig

LATCH_S = 3.0
GRABBER_GREY = 2.0
SLIP_MM = 4.0
ZOOM = 1.1
AVERAGED_SHARE = 0.8  # of each frame that is the frame before
CALIPER_MM = 4.0  # the width of each cross, and the distance between the two

Look = Callable[[PhantomSettings], PhantomSettings]


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong with the frames."""

    name: str
    reason: HoldReason
    # It is given the fault's first frame, and each frame.
    corrupt: Callable[[Rig, Frame, Frame], Frame | None] = lambda _, __, frame: frame
    look: Look | None = None  # how the phantom is drawn meanwhile
    daily: bool = False
    extra_s: float = 0.0
    remedy: Callable[[Rig], None] | None = None  # without which the beam must stay held
    needs_breath: bool = False  # otherwise the phantom stands still, and is set up sooner
    shows_in_s: float = 0.0  # if no single frame can show it; this is added to the tolerances
    lingers_s: float = 0.0  # how long the server goes on giving the reason after the fault
    least_fps: float = 0.0  # below which the server cannot see it
    method: str = ""


def _lifted(look: PhantomSettings) -> PhantomSettings:
    return replace(look, lifts_s=((-math.inf, math.inf),))


def _moved(move: ProbeMove) -> Look:
    return lambda look: replace(look, probe=lambda _: move)


def _frozen_with_noise(_: Rig, first: Frame, frame: Frame) -> Frame:
    rng = np.random.default_rng(round(1e6 * (frame.captured_at_s - first.captured_at_s)))
    return replace(frame, pixels=grabbed(first.pixels, GRABBER_GREY, rng))


def _looped(rig: Rig, _: Frame, frame: Frame) -> Frame:
    return replace(frame, pixels=rig.last_breath[0])


def _averaged(rig: Rig, _: Frame, frame: Frame) -> Frame:
    blend = AVERAGED_SHARE * rig.last_breath[-1] + (1 - AVERAGED_SHARE) * frame.pixels
    return replace(frame, pixels=blend.round().astype(np.uint8))


def _with_calipers(rig: Rig, first: Frame, frame: Frame) -> Frame:
    """Two crosses stay where the first landmark was when the fault began."""
    earlier = (r.result.landmarks for r in reversed(rig.received) if r.at_s < first.captured_at_s)
    x_px, y_px = next(px for seen in earlier if "L1" in seen and (px := seen["L1"].position_px))
    pixels, width_px = frame.pixels.copy(), round(CALIPER_MM / frame.geometry.spacing_mm[0])
    for centre_px in (x_px - width_px / 2, x_px + width_px / 2):
        cv2.drawMarker(pixels, (round(centre_px), round(y_px)), 255, cv2.MARKER_CROSS, width_px - 2)
    return replace(frame, pixels=pixels)


def _frozen(_: Rig, first: Frame, frame: Frame) -> Frame:
    return replace(frame, pixels=first.pixels)


def _lagging(_: Rig, first: Frame, frame: Frame) -> Frame:
    """Capture times crawl, as behind a queue that hardly moves."""
    since_s = frame.captured_at_s - first.captured_at_s
    return replace(frame, captured_at_s=first.captured_at_s + since_s / 100)


def _stamped(offset_s: float) -> Callable[[Rig, Frame, Frame], Frame]:
    return lambda _, first, frame: replace(frame, captured_at_s=first.captured_at_s + offset_s)


def _zoomed(_: Rig, __: Frame, frame: Frame) -> Frame:
    spacing_mm = tuple(0.9 * mm for mm in frame.geometry.spacing_mm)
    return replace(frame, geometry=Geometry(frame.geometry.size_px, spacing_mm))


def _unplugged(rig: Rig, first: Frame, frame: Frame) -> None:
    if frame is first:
        rig.feeder.detach()


def _start_again(rig: Rig) -> None:
    rig.set_up()
    rig.arm()


def _changed_scene(name: str, look: Look, method: str) -> Fault:
    reason = HoldReason.SCENE_CHANGED
    return Fault(name, reason, look=look, remedy=Rig.arm, needs_breath=True, method=method)


FAULTS = (
    Fault("Probe lifted", HoldReason.TOO_FEW_TRACKING, look=_lifted, daily=True),
    Fault("Image frozen", HoldReason.FROZEN_IMAGE, _frozen, daily=True),
    Fault("Frames stop", HoldReason.SILENCE, lambda *_: None, daily=True),
    Fault("Frames lag", HoldReason.STALE_FRAME, _lagging),
    Fault("Time goes back", HoldReason.TIME_WENT_BACK, _stamped(-1)),
    Fault("Time leaps ahead", HoldReason.TIME_LEAPT_AHEAD, _stamped(3600)),
    Fault("Pose missing", HoldReason.POSE_MISSING, lambda *f: replace(f[2], probe_to_room=None)),
    Fault("Long loss", HoldReason.TOO_FEW_TRACKING, look=_lifted, extra_s=LATCH_S, remedy=Rig.arm),
    Fault("Feeder disconnected", HoldReason.SILENCE, _unplugged, remedy=Rig.arm),
    Fault("Zoom changed", HoldReason.GEOMETRY_CHANGED, _zoomed, remedy=_start_again),
    Fault(
        "Image frozen, with a grabber's noise",
        HoldReason.FROZEN_IMAGE,
        _frozen_with_noise,
        needs_breath=True,
        method=f"One frame is repeated, with fresh noise of {GRABBER_GREY:g} grey levels. ",
    ),
    Fault(
        "Cine loop",
        HoldReason.LOOPED_IMAGE,
        _looped,
        needs_breath=True,
        method="The last whole breath is replayed, so the motion goes on without a jump. ",
    ),
    Fault(
        "Frame averaging turned up",
        HoldReason.AVERAGED_IMAGE,
        _averaged,
        remedy=Rig.arm,
        needs_breath=True,
        shows_in_s=0.5,
        lingers_s=5.0,
        least_fps=12,
        method=(
            f"Each frame is blended with {AVERAGED_SHARE:.0%} of the one before. That shows only "
            "over several frames, so 0.5 s is added to the times that are allowed. The reason "
            "stands for 5 s after the fault, which disarms the session. "
        ),
    ),
    _changed_scene(
        "Zoom changed, and not reported",
        _moved(ProbeMove(zoom=ZOOM)),
        f"The picture grows by {ZOOM - 1:.0%}, and its stated spacing stays the same. ",
    ),
    _changed_scene(
        "Probe slipped",
        _moved(ProbeMove(slide_mm=SLIP_MM)),
        f"The probe slides {SLIP_MM:g} mm along the skin. ",
    ),
    _changed_scene(
        "Another anatomy",
        lambda look: replace(look, seed=look.seed + 1),
        "The picture is of another phantom, which breathes in the same way. ",
    ),
    Fault(
        "Calipers on a landmark",
        HoldReason.UNFIT_LANDMARK,
        _with_calipers,
        needs_breath=True,
        shows_in_s=BREATH_S,
        method=(
            "Two crosses are drawn on a vessel. They show only as the tissue passes under them, so "
            "one breath is added to the times that are allowed. "
        ),
    ),
)
