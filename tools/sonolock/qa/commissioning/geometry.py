"""The tests of where the target is: static shifts, and breathing."""

from dataclasses import replace

import numpy as np

from sonolock.client import Client
from sonolock.phantom.liver import PhantomSettings
from sonolock.qa.commissioning import record as records
from sonolock.qa.commissioning.motions import Motion, stepping
from sonolock.qa.commissioning.outcome import Check, Outcome
from sonolock.qa.commissioning.record import Record
from sonolock.qa.commissioning.rig import measuring, open_rig, scene
from sonolock.qa.commissioning.settings import Protocol

SHIFT_MM = 5.0
SHIFTS = {
    "+Y (towards the gantry)": (0.0, SHIFT_MM, 0.0),
    "-Y (away from the gantry)": (0.0, -SHIFT_MM, 0.0),
    "+Z (up)": (0.0, 0.0, SHIFT_MM),
    "-Z (down)": (0.0, 0.0, -SHIFT_MM),
}


def static_shifts(client: Client, protocol: Protocol) -> Outcome:
    tolerances, rest_s = protocol.tolerances, 1.0 if protocol.quick else 4.0
    motion, rests_s = stepping([(shift_mm, rest_s) for shift_mm in SHIFTS.values()])
    with open_rig(client, measuring(protocol), scene(protocol), motion) as rig:
        record = rig.play()

    checks = []
    for (name, shift_mm), (start_s, end_s) in zip(SHIFTS.items(), rests_s, strict=True):
        resting = (start_s <= record.captured_s) & (record.captured_s <= end_s)
        moved_mm, sd_mm = records.mean_and_sd(record.measured_mm[resting])
        along_mm = moved_mm @ shift_mm[1:] / SHIFT_MM
        right_way = along_mm > np.linalg.norm(moved_mm) * np.cos(np.pi / 4)
        checks.append(Check.that(f"{name}: the direction is right", bool(right_way)))
        checks += [
            Check.within(f"{name}: mean error in {axis}", error_mm, "mm", tolerances.mean_mm)
            for axis, error_mm in zip(record.axes, moved_mm - shift_mm[1:], strict=True)
        ]
        checks.append(Check(f"{name}: larger SD", sd_mm.max(), "mm", high=tolerances.sd_mm))
    checks += [records.scale(record, axis, tolerances) for axis in range(len(record.axes))]
    checks.append(records.availability(record, tolerances))
    method = (
        f"The phantom is zeroed, then rests for {rest_s:g} s at {SHIFT_MM:g} mm each way along "
        "each axis that the image shows. Errors are measured less true, in the room's frame."
    )
    panels = records.panels(record, tolerances)
    return Outcome(method, tuple(checks), panels, rig.notes)


def dynamic_trace(
    client: Client, protocol: Protocol, motion: Motion, horizon_s: float
) -> tuple[Outcome, Record]:
    return _follow(client, protocol, motion, horizon_s, scene(protocol))


def clinical_conditions(client: Client, protocol: Protocol, motion: Motion) -> Outcome:
    looks = replace(scene(protocol), seed=1, rib_db=10.0, clutter_db=-10.0, lookalikes=1)
    outcome, _ = _follow(client, protocol, motion, 0.0, looks)
    hardships = (
        "The image has a rib's shadow and clutter, which stay with the probe, and a look-alike "
        "vessel near each landmark."
    )
    method = f"{motion.name}. {hardships} {outcome.method}"
    return replace(outcome, method=method)


def _follow(
    client: Client, protocol: Protocol, motion: Motion, horizon_s: float, looks: PhantomSettings
) -> tuple[Outcome, Record]:
    with open_rig(client, measuring(protocol, horizon_s), looks, motion) as rig:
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
    )
    return outcome, record
