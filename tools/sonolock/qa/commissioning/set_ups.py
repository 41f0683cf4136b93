"""Set-ups that are wrong from the start. They can be armed, but the beam must never come on."""

import math
import time
from collections.abc import Callable

from sonolock.client import Client
from sonolock.core.result import HoldReason
from sonolock.phantom.liver import as_on_screen
from sonolock.qa.commissioning.injection import BREATHING_METHOD
from sonolock.qa.commissioning.interruption import beam_line, reasons_note
from sonolock.qa.commissioning.motions import BREATH_S
from sonolock.qa.commissioning.outcome import Check, Outcome, Panel
from sonolock.qa.commissioning.rig import Rig, open_patient, scene
from sonolock.qa.commissioning.settings import Protocol

_LATCH_S = 60.0  # so long that the finding alone must hold the beam, and not a latch


def landmark_on_wall(client: Client, protocol: Protocol) -> Outcome:
    depth_px = 0.5 * as_on_screen(scene(protocol)).wall_mm / protocol.spacing_mm
    wall_px = [(share * protocol.size_px[0], depth_px) for share in (0.35, 0.65)]
    with open_patient(client, protocol, _LATCH_S, others_px=wall_px) as rig:
        _arm_for_a_breath(rig)
    last = next(result for _, result in reversed(rig.received) if result.landmarks)
    warnings = [landmark.warnings for landmark in last.landmarks.values()]
    of_vessels, of_wall = warnings[: -len(wall_px)], warnings[-len(wall_px) :]
    words = ", ".join(word for some in of_wall for word in some)
    return _outcome(
        rig,
        protocol,
        HoldReason.UNFIT_LANDMARK,
        f"{BREATHING_METHOD}Beside the vessels, two landmarks are placed in the wall. ",
        Check.that(f"Each landmark in the wall has a warning ({words})", all(of_wall)),
        Check.that("No vessel has one", not any(of_vessels)),
    )


def no_breath(client: Client, protocol: Protocol) -> Outcome:
    with open_patient(client, protocol, _LATCH_S, breath_mm=0) as rig:
        _arm_for_a_breath(rig)
    method = "The phantom stands still, and the picture is checked as a patient's is. "
    return _outcome(rig, protocol, HoldReason.AWAITING_MOTION, method)


SET_UPS: dict[str, Callable[[Client, Protocol], Outcome]] = {
    "Landmark on the body wall": landmark_on_wall,
    "No breath": no_breath,
}


def _arm_for_a_breath(rig: Rig) -> None:
    rig.arm()
    rig.wait_until(time.monotonic() + BREATH_S)


def _outcome(
    rig: Rig, protocol: Protocol, reason: HoldReason, method: str, *others: Check
) -> Outcome:
    seeded = [received for received in rig.received if received.result.landmarks]
    start_s = seeded[0].at_s
    armed = [result for _, result in seeded if HoldReason.DISARMED not in result.reasons]
    named_s = next((at_s for at_s, result in seeded if reason in result.reasons), math.nan)
    frames = rig.count_frames(start_s, math.inf)
    checks = (
        Check.that("Held while armed", bool(armed) and not any(r.beam_on for r in armed)),
        Check.that(f"The reasons include {reason}", any(reason in r.reasons for r in armed)),
        Check("Time to that reason", 1000 * (named_s - start_s), "ms"),
        *others,
        frames.check(protocol.tolerances.available_percent),
    )
    method += (
        f"The session is zeroed and armed, and the beam must stay held for {BREATH_S:g} s. The "
        "time runs from when the landmarks are placed."
    )
    panel = Panel("Beam", (beam_line(seeded, start_s),))
    return Outcome(method, checks, (panel,), (reasons_note(seeded), *rig.notes), frames)
