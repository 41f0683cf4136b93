"""A physical phantom's tracked motion against its own log.

Only the time between the two is fitted. A fitted scale, sign or rotation would hide the very
faults that the test is for.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.interpolate import PchipInterpolator

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats
from sonolock.qa.commissioning import record as records
from sonolock.qa.commissioning.alignment import align
from sonolock.qa.commissioning.dose import margin_and_dose
from sonolock.qa.commissioning.outcome import Check, FrameCount, Outcome
from sonolock.qa.commissioning.record import Record, is_known
from sonolock.qa.commissioning.settings import Protocol
from sonolock.qa.commissioning.traces import Trace
from sonolock.qa.commissioning.tracked import TrackedMotion

ZERO_S = 1.0
MOVING_MM = 3.0  # an axis that travels less tells nothing of scale or direction
LEAST_WORSE = 1.5  # how many times worse the log must fit when an axis is reversed


def score_physical(
    tracked: TrackedMotion,
    log: Trace,
    axes: str | None,
    log_start_s: float | None,
    protocol: Protocol,
) -> list[Outcome]:
    """`log_start_s` is how far into the log the first frame was captured, if that is known."""
    tolerances = protocol.tolerances
    words = [word.strip().lower() for word in (axes or ",".join(tracked.axes)).split(",")]
    kept, logged_mm = _choose_columns(tracked, log, words)
    measured_mm = tracked.measured_mm[:, kept]
    offset_s, misfit = align(tracked.captured_s, measured_mm, log.times_s, logged_mm, log_start_s)
    reversed_misfits = _reversed_misfits(
        tracked.captured_s, measured_mm, log, logged_mm, log_start_s
    )

    curve = PchipInterpolator(log.times_s - offset_s, logged_mm)
    both = (curve.x[0] <= tracked.captured_s) & (tracked.captured_s <= curve.x[-1])
    captured_s, measured_mm = tracked.captured_s[both], measured_mm[both]
    known = is_known(measured_mm)
    first = known & (captured_s <= captured_s[known][0] + ZERO_S)
    true_zero_mm, zero_mm = curve(captured_s[first]).mean(axis=0), measured_mm[first].mean(axis=0)
    record = Record(
        tuple(tracked.axes[axis] for axis in kept),
        captured_s,
        captured_s + tracked.ages_s[both],
        measured_mm - zero_mm,
        tracked.predicted_mm[both][:, kept] - zero_mm,
        lambda times_s: curve(times_s) - true_zero_mm,
        _count_frames(captured_s, tracked.period_s, int(np.ptp(tracked.dropped[both]))),
    )

    travels_mm = np.ptp(record.true_mm(captured_s), axis=0)
    moving = np.flatnonzero(travels_mm >= MOVING_MM)
    # A reversed axis can spoil the alignment, so that only the tracking shows that it moved.
    tracked_mm = np.ptp(tracked.measured_mm[is_known(tracked.measured_mm)][:, kept], axis=0)
    directions = [
        Check(
            f"Direction of {record.axes[axis]}: reversed, the log fits worse by",
            worse / misfit,
            "times",
            low=LEAST_WORSE,
        )
        for axis, worse in reversed_misfits.items()
        if max(travels_mm[axis], tracked_mm[axis]) >= MOVING_MM
    ]
    checks = (
        Check("The phantom's greatest travel", travels_mm.max(), "mm", low=MOVING_MM),
        *directions,
        *records.accuracy(record, tolerances),
        *(records.scale(record, int(axis), tolerances) for axis in moving),
    )
    pairs = ", ".join(f"{axis} = {word}" for axis, word in zip(tracked.axes, words, strict=True))
    notes = [
        *log.notes,
        f"Tracked axes and the log's columns: {pairs}.",
        f"The first frame fits {offset_s:.3f} s into the log. {np.ptp(captured_s):.0f} s of the "
        f"{np.ptp(tracked.captured_s):.0f} s tracked are covered by the log, and scored. The log "
        f"lasts {log.times_s[-1]:.0f} s.",
    ]
    if log_start_s is not None:
        notes.append(
            f"The images trail the stated start by {1000 * (log_start_s - offset_s):.0f} ms. "
            "If the two clocks were synchronised, that is the scanner's delay."
        )
    if not all(check.passed for check in directions):
        notes.append(
            "A figure below 1 for a direction means that the reversed log fits better: check "
            "--axes. Near 1, both fit alike. A motion that repeats looks reversed half a period "
            "later: for such a one, give --log-start-s."
        )
    method = (
        "The landmarks' mean position is compared with the phantom's log. Both are zeroed over the "
        f"first {ZERO_S:g} s that they share. Only the time between them is fitted, so latency is "
        "not in these errors. To test an axis's direction, the time is fitted again with that axis "
        "reversed. A misfit is the SD of the difference over the SD of the tracked motion, and "
        "is raised where the two overlap less than they could."
    )
    panels = records.panels(record, tolerances)
    margin = margin_and_dose([record], protocol, tracked.horizon_s)
    return [
        Outcome(
            method,
            checks,
            panels,
            tuple(notes),
            record.frames,
            test="physical",
            title="Physical phantom",
        ),
        replace(margin, test="margin", title="Margin and dose"),
    ]


def _reversed_misfits(
    captured_s: Floats, measured_mm: Floats, log: Trace, logged_mm: Floats, near_s: float | None
) -> dict[int, float]:
    """For each axis that the log moves, return the best misfit of any log with it reversed."""
    choices = [(1, -1) if span_mm >= MOVING_MM else (1,) for span_mm in np.ptp(logged_mm, axis=0)]
    misfits = {
        signs: align(captured_s, measured_mm, log.times_s, logged_mm * signs, near_s).misfit
        for signs in product(*choices)
        if -1 in signs
    }
    return {
        axis: min(misfit for signs, misfit in misfits.items() if signs[axis] == -1)
        for axis, choice in enumerate(choices)
        if -1 in choice
    }


def _count_frames(captured_s: Floats, declared_s: float, dropped: int) -> FrameCount:
    """Count as missing the frames that would fill each gap, or those that the server dropped.

    A scanner that is steadily slower than declared misses none, and its own rate is reported.
    """
    gaps_s = np.diff(captured_s)
    period_s = max(declared_s, float(np.median(gaps_s)))
    missing = max(int(np.maximum(np.round(gaps_s / period_s) - 1, 0).sum()), dropped)
    due = len(captured_s) + missing
    return FrameCount(len(captured_s), due, (due - 1) / float(np.ptp(captured_s)))


def _choose_columns(
    tracked: TrackedMotion, log: Trace, words: list[str]
) -> tuple[list[int], Floats]:
    """Return the tracked axes that are scored, and the logged motion along each."""
    choices = {"0": 0 * log.times_s}
    for name, values_mm in log.columns_mm.items():
        choices |= {name: values_mm, f"+{name}": values_mm, f"-{name}": -values_mm}
    kept = [axis for axis, word in enumerate(words) if word != "skip"]
    if len(words) != len(tracked.axes) or not kept or any(words[n] not in choices for n in kept):
        raise InvalidInputError(
            f"--axes must say what lies along each tracked axis ({', '.join(tracked.axes)}): a "
            f"column of {log.name} ({', '.join(log.columns_mm)}) with its sign, 0 if the phantom "
            f"is still that way, or skip; not {','.join(words)!r}"
        )
    return kept, np.transpose([choices[words[axis]] for axis in kept])
