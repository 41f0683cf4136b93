"""A fault is put into a stream while the beam is on: how soon is it held, and how soon back?"""

import math
import time
from contextlib import AbstractContextManager
from dataclasses import replace

from sonolock.client import Client
from sonolock.core.frame import Frame
from sonolock.phantom.liver import Phantom
from sonolock.qa.commissioning.faults import LATCH_S, Fault
from sonolock.qa.commissioning.interruption import beam_line, reasons_note
from sonolock.qa.commissioning.motions import BREATH_MM, BREATH_S, still
from sonolock.qa.commissioning.outcome import Check, Outcome, Panel
from sonolock.qa.commissioning.rig import Rig, Tamper, gating, open_patient, open_rig, scene
from sonolock.qa.commissioning.settings import Protocol

WINDOW_MM = 5.0
LEAD_S = 0.2  # of beam before the fault
BREATHING_METHOD = (
    f"The liver breathes by ±{BREATH_MM:g} mm every {BREATH_S:g} s under a body wall and a clamped "
    "probe, and the picture is checked as a patient's is. "
)


def inject(client: Client, protocol: Protocol, fault: Fault) -> Outcome:
    """Test one fault, in a session of its own."""
    tolerances = protocol.tolerances
    hold_ms, recover_ms = (
        ms + 1000 * fault.shows_in_s for ms in (tolerances.hold_ms, tolerances.recover_ms)
    )
    lasts_s, recover_s = hold_ms / 1000 + 0.5, recover_ms / 1000
    # However long the tolerance, only the long loss and a reason that lingers outlast the latch.
    with _open(client, protocol, fault, lasts_s + fault.shows_in_s + LATCH_S - 1) as rig:
        rig.turn_beam_on()
        rig.wait_until(time.monotonic() + LEAD_S)
        injection = _Injection(rig, fault, lasts_s + fault.extra_s)
        rig.tamper = injection
        while not injection.end_s <= time.monotonic():
            rig.wait_until(time.monotonic() + 0.02)
        start_s, end_s = injection.start_s, injection.end_s
        cleared_s = end_s
        if fault.remedy:
            rig.wait_until(end_s + fault.lingers_s + recover_s)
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
    named_s = next((at_s for at_s, result in holds if fault.reason in result.reasons), math.nan)
    back_ms = 1000 * (back.at_s - end_s) if back else math.nan
    checks = [
        Check.that("The beam was on when the fault began", during[0].result.beam_on),
        Check("Time to hold", 1000 * (held_s - start_s), "ms", high=hold_ms),
        Check.that(f"The reasons include {fault.reason}", not math.isnan(named_s)),
        Check("Time to that reason", 1000 * (named_s - start_s), "ms"),
        Check("Time to recover", back_ms, "ms", high=recover_ms),
    ]
    method = (BREATHING_METHOD if fault.needs_breath else "") + fault.method
    method += f"The fault lasts {injection.end_s - start_s:.1f} s from the first faulty frame. "
    if fault.remedy:
        checks.append(Check.that("Held until the operator acts", not during[-1].result.beam_on))
        method += (
            "The beam must stay held after it. The time to recover runs from when the session is "
            f"armed again, {fault.lingers_s + recover_s:g} s later."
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


def _open(
    client: Client, protocol: Protocol, fault: Fault, latch_after_s: float
) -> AbstractContextManager[Rig]:
    if fault.needs_breath:
        return open_patient(client, protocol, latch_after_s)
    settings = replace(gating(protocol, WINDOW_MM), latch_after_s=latch_after_s, still_phantom=True)
    return open_rig(client, settings, scene(protocol), still())


class _Injection(Tamper):
    """Corrupts frames for a time, counted from the capture of the first."""

    def __init__(self, rig: Rig, fault: Fault, lasts_s: float) -> None:
        self._rig, self._fault, self._lasts_s = rig, fault, lasts_s
        self._phantom = rig.variant(fault.look) if fault.look else None
        self._first: Frame | None = None
        self.start_s = self.end_s = math.inf

    def stand_in(self, due_s: float) -> Phantom | None:
        return self._phantom if due_s < self.end_s else None

    def corrupt(self, frame: Frame) -> Frame | None:
        if self._first is None:
            self._first, self.start_s = frame, frame.captured_at_s
            self.end_s = self.start_s + self._lasts_s
        if frame.captured_at_s >= self.end_s:
            return frame
        return self._fault.corrupt(self._rig, self._first, frame)
