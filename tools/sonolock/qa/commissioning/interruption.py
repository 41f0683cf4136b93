"""The test that the beam is interrupted when the target stays out of its window, and only then."""

import math
from dataclasses import replace

import numpy as np

from sonolock.client import Client
from sonolock.core.result import HoldReason
from sonolock.qa.commissioning.motions import stepping
from sonolock.qa.commissioning.outcome import Check, Line, Outcome, Panel
from sonolock.qa.commissioning.rig import Received, gating, open_rig, scene
from sonolock.qa.commissioning.settings import Protocol

BEYOND_MM = 1.0
HOME = (0.0, 0.0, 0.0)


def interruption(client: Client, protocol: Protocol) -> Outcome:
    limit_mm, allowed_s = protocol.interrupt_mm, protocol.interrupt_s
    tolerances, out_mm = protocol.tolerances, limit_mm + BEYOND_MM
    long_s, home_s = allowed_s + tolerances.hold_ms / 1000 + 0.3, tolerances.recover_ms / 1000
    # Where the target goes, for how long, and whether that must hold the beam.
    trips = [(f"{out_mm:g} mm along +Y", (0.0, out_mm, 0.0), long_s, True)]
    if not protocol.quick:
        trips.append((f"{out_mm:g} mm along -Z", (0.0, 0.0, -out_mm), long_s, True))
        trips.append((f"{limit_mm / 2:g} mm along -Y", (0.0, -limit_mm / 2, 0.0), long_s, False))
        if allowed_s >= 1:
            trips.append((f"{out_mm:g} mm along +Z", (0.0, 0.0, out_mm), allowed_s / 2, False))
    stops = [stop for _, mm, rest_s, _ in trips for stop in ((mm, rest_s), (HOME, home_s))]
    motion, rests_s = stepping(stops)
    settings = replace(gating(protocol, limit_mm), out_of_tolerance_s=allowed_s, still_phantom=True)
    with open_rig(client, settings, scene(protocol), motion) as rig:
        rig.turn_beam_on()
        record = rig.play()

    times_s = np.arange(0, motion.duration_s, 0.002)
    outside_s = rig.start_s + times_s[np.abs(motion.at(times_s)).max(axis=1) > limit_mm]
    checks = []
    for number, (where, _, rest_s, must_hold) in enumerate(trips):
        name = f"{where} for {rest_s:.1f} s"
        there_s, (_, end_s) = rig.start_s + np.array(rests_s[2 * number : 2 * number + 2])
        holds = [r for r in rig.between(there_s[0], end_s) if not r.result.beam_on]
        if not must_hold:
            checks.append(Check.that(f"{name}: the beam stays on", not holds))
            continue
        left_s, back_s = outside_s[(outside_s > there_s[0] - 0.5) & (outside_s < end_s)][[0, -1]]
        held_s = holds[0].at_s if holds else math.nan
        on_s = next(
            (r.at_s for r in rig.received if r.at_s > held_s and r.result.beam_on), math.nan
        )
        rightly = any(HoldReason.OUT_OF_WINDOW in r.result.reasons for r in holds)
        limits_ms = 1000 * allowed_s - tolerances.hold_ms, 1000 * allowed_s + tolerances.hold_ms
        checks += [
            Check(f"{name}: time to hold", 1000 * (held_s - left_s), "ms", *limits_ms),
            Check.that(f"{name}: the reasons include out_of_window", rightly),
            Check(f"{name}: time to recover", 1000 * (on_s - back_s), "ms", 0, 1000 * home_s),
        ]
    checks.append(record.frames.check(tolerances.available_percent))
    true_mm = record.true_mm(record.captured_s).T
    lines = [Line(a, record.captured_s, mm) for a, mm in zip(record.axes, true_mm, strict=True)]
    panels = (
        Panel("Position (mm)", tuple(lines), (-limit_mm, limit_mm)),
        Panel("Beam", (beam_line(rig.between(rig.start_s, math.inf), rig.start_s),)),
    )
    method = (
        f"The gate's window is ±{limit_mm:g} mm, with {allowed_s:g} s allowed out of tolerance. "
        "Times run from when the phantom crosses the limit until a watcher has the decision. The "
        "gate widens the target by its error bound, so it may act a little early."
    )
    notes = (reasons_note(rig.between(rig.start_s, math.inf)), *rig.notes)
    return Outcome(method, tuple(checks), panels, notes, record.frames)


def reasons_note(received: list[Received]) -> str:
    reasons = dict.fromkeys(reason for _, result in received for reason in result.reasons)
    return f"Reasons given, in order: {', '.join(reasons) or 'none'}."


def beam_line(received: list[Received], start_s: float) -> Line:
    """Return the beam's state as a square wave."""
    times_s = np.repeat([max(0, at_s - start_s) for at_s, _ in received], 2)[1:]
    return Line("", times_s, np.repeat([float(result.beam_on) for _, result in received], 2)[:-1])
