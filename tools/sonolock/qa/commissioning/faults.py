"""Faults put into a stream while the beam is on: how soon it is held, and how soon it is back."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from sonolock.client import Client
from sonolock.core.frame import Frame, Geometry
from sonolock.core.result import HoldReason
from sonolock.qa.commissioning.interruption import beam_line, reasons_note
from sonolock.qa.commissioning.motions import still
from sonolock.qa.commissioning.outcome import Check, Outcome, Panel
from sonolock.qa.commissioning.rig import Rig, gating, open_rig, scene
from sonolock.qa.commissioning.settings import Protocol

WINDOW_MM = 5.0
LATCH_S = 3.0
LEAD_S = 0.2  # of beam before the fault


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong with the frames."""

    name: str
    reason: HoldReason
    corrupt: Callable[[Rig, Frame, Frame], Frame | None]  # given the fault's first frame, and each
    daily: bool = False
    extra_s: float = 0.0
    remedy: Callable[[Rig], None] | None = None  # without which the beam must stay held


def _lifted(rig: Rig, _: Frame, frame: Frame) -> Frame:
    return replace(frame, pixels=rig.in_air.at(frame.captured_at_s).frame.pixels)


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


FAULTS = (
    Fault("Probe lifted", HoldReason.TOO_FEW_TRACKING, _lifted, daily=True),
    Fault("Image frozen", HoldReason.FROZEN_IMAGE, _frozen, daily=True),
    Fault("Frames stop", HoldReason.SILENCE, lambda *_: None, daily=True),
    Fault("Frames lag", HoldReason.STALE_FRAME, _lagging),
    Fault("Time goes back", HoldReason.TIME_WENT_BACK, _stamped(-1)),
    Fault("Time leaps ahead", HoldReason.TIME_LEAPT_AHEAD, _stamped(3600)),
    Fault("Pose missing", HoldReason.POSE_MISSING, lambda *f: replace(f[2], probe_to_room=None)),
    Fault("Long loss", HoldReason.TOO_FEW_TRACKING, _lifted, extra_s=LATCH_S, remedy=Rig.arm),
    Fault("Feeder disconnected", HoldReason.SILENCE, _unplugged, remedy=Rig.arm),
    Fault("Zoom changed", HoldReason.GEOMETRY_CHANGED, _zoomed, remedy=_start_again),
)


def inject(client: Client, protocol: Protocol, fault: Fault) -> Outcome:
    """Test one fault, in a session of its own."""
    tolerances = protocol.tolerances
    lasts_s, recover_s = tolerances.hold_ms / 1000 + 0.5, tolerances.recover_ms / 1000
    # However long the tolerance, only the long loss may outlast the latch.
    settings = replace(gating(protocol, WINDOW_MM), latch_after_s=lasts_s + LATCH_S - 1)
    with open_rig(client, settings, scene(protocol), still()) as rig:
        rig.turn_beam_on()
        rig.wait_until(time.monotonic() + LEAD_S)
        injection = _Injection(rig, fault, lasts_s + fault.extra_s)
        rig.tamper = injection
        while not injection.end_s <= time.monotonic():
            rig.wait_until(time.monotonic() + 0.02)
        start_s, end_s = injection.start_s, injection.end_s
        cleared_s = end_s
        if fault.remedy:
            rig.wait_until(end_s + recover_s)
            cleared_s = time.monotonic()
            fault.remedy(rig)
            end_s = time.monotonic()
        back = rig.wait_for(lambda result: result.beam_on, end_s, 2 * recover_s)

    during = rig.between(start_s, cleared_s)
    holds = [received for received in during if not received.result.beam_on]
    # The hold that counts is the one that lasts.
    last_on_s = max(
        (received.at_s for received in during if received.result.beam_on), default=math.inf
    )
    held_s = next((received.at_s for received in holds if received.at_s > last_on_s), math.nan)
    reasons = {reason for received in holds for reason in received.result.reasons}
    back_ms = 1000 * (back.at_s - end_s) if back else math.nan
    checks = [
        Check("Time to hold", 1000 * (held_s - start_s), "ms", high=tolerances.hold_ms),
        Check.that(f"The reasons include {fault.reason}", fault.reason in reasons),
        Check("Time to recover", back_ms, "ms", high=tolerances.recover_ms),
    ]
    method = f"The fault lasts {injection.end_s - start_s:.1f} s from the first faulty frame. "
    if fault.remedy:
        checks.append(Check.that("Held until the operator acts", not during[-1].result.beam_on))
        method += (
            "The beam must stay held after it. The time to recover runs from when the session is "
            f"armed again, {recover_s:g} s later."
        )
    else:
        method += "The beam must stay held for as long, and then come back by itself."
    shown_s = start_s - LEAD_S
    frames = rig.count_frames(shown_s, math.inf)
    checks.append(frames.check(tolerances.available_percent))
    line = beam_line(rig.between(shown_s, math.inf), shown_s)
    panel = Panel("Beam", (line,), spans_s=((LEAD_S, injection.end_s - shown_s),))
    notes = (reasons_note(during), *rig.notes)
    return Outcome(method, tuple(checks), (panel,), notes, frames)


class _Injection:
    """Corrupts frames for a time, counted from the capture of the first."""

    def __init__(self, rig: Rig, fault: Fault, lasts_s: float) -> None:
        self._rig, self._fault, self._lasts_s = rig, fault, lasts_s
        self._first: Frame | None = None
        self.start_s = self.end_s = math.inf

    def __call__(self, frame: Frame) -> Frame | None:
        if self._first is None:
            self._first, self.start_s = frame, frame.captured_at_s
            self.end_s = self.start_s + self._lasts_s
        if frame.captured_at_s >= self.end_s:
            return frame
        return self._fault.corrupt(self._rig, self._first, frame)
