"""The tests of where the target is: static shifts, and breathing."""

from dataclasses import replace

import numpy as np

from sonolock.client import Client
from sonolock.core.frame import Floats
from sonolock.phantom.liver import PhantomSettings
from sonolock.qa.commissioning import record as records
from sonolock.qa.commissioning.motions import Motion, stepping
from sonolock.qa.commissioning.outcome import Check, Outcome
from sonolock.qa.commissioning.record import Record
from sonolock.qa.commissioning.rig import measuring, open_rig, scene
from sonolock.qa.commissioning.settings import Protocol

SHIFT_MM = 5.0
MOST_OFF_DEG = 45.0  # beyond this, a shift looks more like one along the other axis
SHIFTS = {
    "+Y (towards the gantry)": (0.0, SHIFT_MM, 0.0),
    "-Y (away from the gantry)": (0.0, -SHIFT_MM, 0.0),
    "+Z (up)": (0.0, 0.0, SHIFT_MM),
    "-Z (down)": (0.0, 0.0, -SHIFT_MM),
}


def static_shifts(client: Client, protocol: Protocol) -> Outcome:
    tolerances, rest_s = protocol.tolerances, 1.0 if protocol.quick else 4.0
    motion, rests_s = stepping([(shift_mm, rest_s) for shift_mm in SHIFTS.values()])
    settings = replace(measuring(protocol), still_phantom=True)
    with open_rig(client, settings, scene(protocol), motion) as rig:
        record = rig.play()

    checks = []
    for (name, shift_mm), (start_s, end_s) in zip(SHIFTS.items(), rests_s, strict=True):
        resting = (start_s <= record.captured_s) & (record.captured_s <= end_s)
        moved_mm, sd_mm = records.mean_and_sd(record.measured_mm[resting])
        off_deg = _angle_deg(moved_mm, np.array(shift_mm[1:]))
        checks.append(Check(f"{name}: error of direction", off_deg, "deg", high=MOST_OFF_DEG))
        checks += [
            Check.within(f"{name}: mean error in {axis}", error_mm, "mm", tolerances.mean_mm)
            for axis, error_mm in zip(record.axes, moved_mm - shift_mm[1:], strict=True)
        ]
        checks.append(Check(f"{name}: larger SD", sd_mm.max(), "mm", high=tolerances.sd_mm))
    checks += [records.scale(record, axis, tolerances) for axis in range(len(record.axes))]
    checks += records.availability(record, tolerances)
    method = (
        f"The phantom is zeroed, then rests for {rest_s:g} s at {SHIFT_MM:g} mm each way along "
        "each axis that the image shows. Errors are measured less true, in the room's frame."
    )
    panels = records.panels(record, tolerances)
    return Outcome(method, tuple(checks), panels, rig.notes, record.frames)


def _angle_deg(one_mm: Floats, other_mm: Floats) -> float:
    """Return NaN if either has no length, and so no direction."""
    lengths = float(np.linalg.norm(one_mm) * np.linalg.norm(other_mm)) or np.nan
    return float(np.degrees(np.arccos(np.clip(one_mm @ other_mm / lengths, -1, 1))))


def dynamic_trace(
    client: Client, protocol: Protocol, motion: Motion, horizon_s: float
) -> tuple[Outcome, Record]:
    return _follow(client, protocol, motion, horizon_s, scene(protocol))


def clinical_conditions(client: Client, protocol: Protocol, motion: Motion) -> Outcome:
    appearance = replace(scene(protocol), seed=1, rib_db=10.0, clutter_db=-10.0, lookalikes=1)
    outcome, _ = _follow(client, protocol, motion, 0.0, appearance)
    conditions = (
        "The image has a rib's shadow and clutter, which stay with the probe, and a look-alike "
        "vessel near each landmark."
    )
    method = f"{motion.name}. {conditions} {outcome.method}"
    return replace(outcome, method=method)


def _follow(
    client: Client,
    protocol: Protocol,
    motion: Motion,
    horizon_s: float,
    appearance: PhantomSettings,
) -> tuple[Outcome, Record]:
    with open_rig(client, measuring(protocol, horizon_s), appearance, motion) as rig:
        record = rig.play()
    moved_mm = motion.at(record.captured_s) - motion.at(0)
    unseen_mm = np.ptp(moved_mm[:, 0])
    slid_mm = np.linalg.norm(record.true_mm(record.captured_s) - moved_mm[:, 1:], axis=1).max()
    method = (
        f"The phantom follows the trace for {motion.duration_s:.0f} s. Each position is compared "
        "with the landmarks' true place in the same frame, so latency is not in these errors. "
        f"It also moves {unseen_mm:.1f} mm through the image plane (X), which is not measured. "
        f"That slides the slanting vessels by up to {slid_mm:.1f} mm along the image, which is not "
        "counted as error."
    )
    outcome = Outcome(
        method,
        records.accuracy(record, protocol.tolerances),
        records.panels(record, protocol.tolerances),
        (*motion.notes, *rig.notes),
        record.frames,
    )
    return outcome, record
