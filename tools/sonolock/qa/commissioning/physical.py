"""A physical phantom's tracked motion against its own log.

Only the time between the two is fitted. A fitted scale, sign or rotation would hide the very
faults that the test is for.
"""

import math
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import minimize_scalar
from scipy.signal import correlate, correlation_lags

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats
from sonolock.qa.commissioning import record as records
from sonolock.qa.commissioning.dose import margin_and_dose
from sonolock.qa.commissioning.outcome import Check, Outcome
from sonolock.qa.commissioning.record import Record, is_known
from sonolock.qa.commissioning.settings import Protocol
from sonolock.qa.commissioning.sightings import Sightings
from sonolock.qa.commissioning.traces import Trace

GRID_S = 0.02
LEAST_OVERLAP = 0.8  # of the shorter of the two
NEAR_S = 0.5  # how far a given start may be refined
ZERO_S = 1.0
MOVING_MM = 3.0  # an axis that travels less tells nothing of scale


def score_physical(
    seen: Sightings, log: Trace, axes: str | None, log_start_s: float | None, protocol: Protocol
) -> list[Outcome]:
    """`log_start_s` is how far into the log the first frame was captured, if that is known."""
    tolerances = protocol.tolerances
    words = [word.strip().lower() for word in (axes or ",".join(seen.axes)).split(",")]
    kept, logged_mm = _choose_columns(seen, log, words)
    measured_mm = seen.measured_mm[:, kept]
    offset_s, misfit_mm = _align(seen.captured_s, measured_mm, log.times_s, logged_mm, log_start_s)
    signs = [(1, -1) if span_mm >= MOVING_MM else (1,) for span_mm in np.ptp(logged_mm, axis=0)]
    mirrored_mm = min(
        (
            _align(seen.captured_s, measured_mm, log.times_s, logged_mm * flips, log_start_s)[1]
            for flips in product(*signs)
            if -1 in flips
        ),
        default=0.0,
    )

    curve = PchipInterpolator(log.times_s - offset_s, logged_mm)
    both = (curve.x[0] <= seen.captured_s) & (seen.captured_s <= curve.x[-1])
    captured_s, measured_mm = seen.captured_s[both], measured_mm[both]
    known = is_known(measured_mm)
    first = known & (captured_s <= captured_s[known][0] + ZERO_S)
    true_zero_mm, zero_mm = curve(captured_s[first]).mean(axis=0), measured_mm[first].mean(axis=0)
    record = Record(
        tuple(seen.axes[axis] for axis in kept),
        captured_s,
        captured_s + seen.ages_s[both],
        measured_mm - zero_mm,
        seen.predicted_mm[both][:, kept] - zero_mm,
        lambda times_s: curve(times_s) - true_zero_mm,
    )

    moving = np.flatnonzero(np.ptp(record.true_mm(captured_s), axis=0) >= MOVING_MM)
    directed = mirrored_mm > 1.5 * misfit_mm + 0.1
    checks = (
        Check.that(f"The phantom moves by at least {MOVING_MM:g} mm", len(moving) > 0),
        Check.that("The directions are right: reversing any fits clearly worse", directed),
        *records.accuracy(record, tolerances),
        *(records.scale(record, int(axis), tolerances) for axis in moving),
    )
    pairs = ", ".join(f"{axis} = {word}" for axis, word in zip(seen.axes, words, strict=True))
    notes = [
        *log.notes,
        f"Tracked axes and the log's columns: {pairs}.",
        f"The first frame fits {offset_s:.3f} s into the log. {np.ptp(captured_s):.0f} s of the "
        f"{np.ptp(seen.captured_s):.0f} s tracked are covered by the log, and scored.",
    ]
    if log_start_s is not None:
        notes.append(
            f"The images trail the stated start by {1000 * (log_start_s - offset_s):.0f} ms. "
            "If the two clocks were synchronised, that is the scanner's delay."
        )
    if len(moving) and not directed:
        notes.append(
            f"The log fits to {misfit_mm:.2f} mm, and with axes reversed to {mirrored_mm:.2f} mm. "
            "Check --axes. A motion that repeats looks reversed half a period later: for such a "
            "one, give --log-start-s."
        )
    method = (
        "The landmarks' mean position is compared with the phantom's log. Both are zeroed over the "
        f"first {ZERO_S:g} s that they share. Only the time between them is fitted, so latency is "
        "not in these errors."
    )
    panels = records.panels(record, tolerances)
    margin = margin_and_dose([record], protocol, seen.horizon_s)
    return [
        Outcome(method, checks, panels, tuple(notes), test="physical", title="Physical phantom"),
        replace(margin, test="margin", title="Margin and dose"),
    ]


def _choose_columns(seen: Sightings, log: Trace, words: list[str]) -> tuple[list[int], Floats]:
    """Return the tracked axes that are scored, and the logged motion along each."""
    choices = {"0": 0 * log.times_s}
    for name, values_mm in log.columns_mm.items():
        choices |= {name: values_mm, f"+{name}": values_mm, f"-{name}": -values_mm}
    kept = [axis for axis, word in enumerate(words) if word != "skip"]
    if len(words) != len(seen.axes) or not kept or any(words[n] not in choices for n in kept):
        raise InvalidInputError(
            f"--axes must say what lies along each tracked axis ({', '.join(seen.axes)}): a column "
            f"of {log.name} ({', '.join(log.columns_mm)}) with its sign, 0 if the phantom is still "
            f"that way, or skip; not {','.join(words)!r}"
        )
    return kept, np.transpose([choices[words[axis]] for axis in kept])


def _align(
    captured_s: Floats,
    measured_mm: Floats,
    logged_s: Floats,
    logged_mm: Floats,
    near_s: float | None,
) -> tuple[float, float]:
    """Return the log's time at the first frame that fits best, and the SD of the difference."""
    known = is_known(measured_mm)
    times_s, seen_mm = captured_s[known], measured_mm[known]
    if len(times_s) < 10 or min(np.ptp(times_s), logged_s[-1]) < 2 * ZERO_S:
        raise InvalidInputError(f"the log and the tracking must each last {2 * ZERO_S:g} s or more")
    curve = PchipInterpolator(logged_s, logged_mm - logged_mm.mean(axis=0), extrapolate=False)
    log_mm = curve(np.arange(0, logged_s[-1] - 1e-9, GRID_S))
    cells = np.round(times_s / GRID_S).astype(int)
    filled, gridded_mm = np.zeros(cells[-1] + 1), np.zeros((cells[-1] + 1, seen_mm.shape[1]))
    filled[cells], gridded_mm[cells] = 1, seen_mm - seen_mm.mean(axis=0)

    # The variance of the difference at every offset at once, from sums over each overlap.
    ones = np.ones(len(log_mm))
    counts = np.maximum(correlate(ones, filled), 1)
    variances = np.zeros(len(counts))
    for a, b in zip(log_mm.T, gridded_mm.T, strict=True):
        squares = correlate(a * a, filled) - 2 * correlate(a, b) + correlate(ones, b * b)
        variances += squares / counts - ((correlate(a, filled) - correlate(ones, b)) / counts) ** 2
    offsets_s = GRID_S * correlation_lags(len(ones), len(filled))
    allowed = counts >= LEAST_OVERLAP * counts.max()
    if near_s is not None:
        allowed = (np.abs(offsets_s - near_s) <= NEAR_S) & (counts >= max(10, counts.max() / 4))
        if not allowed.any():
            raise InvalidInputError(f"from {near_s:g} s into the log, it hardly meets the tracking")
    rough_s = offsets_s[np.where(allowed, variances, math.inf).argmin()]

    def misfit_mm(offset_s: float) -> float:
        return math.sqrt(np.nanvar(seen_mm - curve(times_s + offset_s), axis=0).sum())

    best = minimize_scalar(misfit_mm, bounds=(rough_s - GRID_S, rough_s + GRID_S))
    return float(best.x), float(best.fun)
