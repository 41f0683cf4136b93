"""What error and latency cost: a margin, and the dose to the coldest part of a target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import chndtr
from scipy.stats import qmc

from sonolock.core.frame import Floats
from sonolock.qa.commissioning.outcome import Check, Line, Outcome, Panel
from sonolock.qa.commissioning.record import Record, is_known, mean_and_sd
from sonolock.qa.commissioning.settings import Protocol

EXPANSION_MM = 3.0
BLUR_MM = 4.0
_POINTS, _SHIFTS = 4096, 2000


def margin_mm(errors_mm: Sequence[Floats]) -> Floats:
    """Return van Herk's 2.5 Σ + 0.7 σ per axis, given the errors of each trace.

    Σ is taken about zero, not about the mean of the means, so that a bias common to all counts.
    """  # noqa: RUF002
    means_mm, sds_mm = np.swapaxes([mean_and_sd(errors) for errors in errors_mm], 0, 1)
    return np.asarray(2.5 * _rms(means_mm) + 0.7 * _rms(sds_mm))


def relative_d98(errors_mm: Floats, target_mm: float) -> float:
    """Return a round target's D98 under these errors of aim, as a share of that with none."""
    count, axes = errors_mm.shape
    if not count:
        return math.nan
    points_mm = (qmc.Halton(axes, scramble=False).random(_POINTS) - 0.5) * target_mm
    points_mm = points_mm[np.linalg.norm(points_mm, axis=1) <= target_mm / 2]
    # A blurred ball is the chance that a normal vector falls in it: a non-central chi-square.
    field_mm = target_mm / 2 + EXPANSION_MM
    radii_mm = np.linspace(0, field_mm + 6 * BLUR_MM, 1000)
    profile = chndtr((field_mm / BLUR_MM) ** 2, axes, (radii_mm / BLUR_MM) ** 2)

    def d98(shifts_mm: Floats) -> float:
        dose = np.interp(cdist(points_mm, shifts_mm), radii_mm, profile).mean(axis=1)
        return float(np.percentile(dose, 2))

    some = np.random.default_rng(0).permutation(count)[:_SHIFTS]
    return d98(errors_mm[some]) / d98(np.zeros((1, axes)))


@dataclass(frozen=True)
class _Aim:
    """A way to aim the beam, and its errors on each trace."""

    name: str
    errors_mm: list[Floats]
    first_times_s: Floats


def margin_and_dose(records: Sequence[Record], protocol: Protocol, horizon_s: float) -> Outcome:
    """Judge a beam that follows the newest result, the outside delay after it arrives."""
    tolerances, delay_s = protocol.tolerances, protocol.outside_delay_ms / 1000

    def following(name: str, positions_mm: Sequence[Floats]) -> _Aim:
        aims = [r.as_known(mm, delay_s) for r, mm in zip(records, positions_mm, strict=True)]
        errors_mm = [mm - r.true_mm(at_s) for r, (at_s, mm) in zip(records, aims, strict=True)]
        return _Aim(name, errors_mm, aims[0][0])

    paths_mm = [record.true_mm(record.captured_s) for record in records]
    aims = [
        _Aim("No tracking", [mm.mean(axis=0) - mm for mm in paths_mm], records[0].captured_s),
        following("Without prediction", [record.measured_mm for record in records]),
    ]
    if horizon_s:
        aims.append(following("With prediction", [record.predicted_mm for record in records]))

    checks, lines = [], []
    for aim in aims:
        judged = aim is aims[-1]
        most_mm = tolerances.margin_mm if judged else math.inf
        least = tolerances.d98_percent if judged else -math.inf
        for axis, mm in zip(records[0].axes, margin_mm(aim.errors_mm), strict=True):
            checks.append(Check(f"{aim.name}: margin in {axis}", mm, "mm", high=most_mm))
        worst = np.min([relative_d98(mm[is_known(mm)], protocol.target_mm) for mm in aim.errors_mm])
        checks.append(Check(f"{aim.name}: relative D98, worst trace", 100 * worst, "%", low=least))
        every = max(1, len(aim.first_times_s) // 1200)
        distances_mm = np.linalg.norm(aim.errors_mm[0], axis=1)
        lines.append(Line(aim.name.lower(), aim.first_times_s[::every], distances_mm[::every]))

    predicting = f"Prediction looks {1000 * horizon_s:.0f} ms ahead of the capture, and is judged."
    method = (
        f"A beam follows the newest position {protocol.outside_delay_ms:g} ms after it arrives, "
        "and is held while there is none. Its error is its aim less the truth at that instant, so "
        f"latency is in it. {predicting if horizon_s else 'There was no prediction.'} "
        "With no tracking it aims at the trace's mean. "
        "The margin is 2.5 Σ + 0.7 \N{GREEK SMALL LETTER SIGMA}, from the root mean square of "
        "the traces' mean errors and of their SDs. For D98, a round target of "
        f"{protocol.target_mm:g} mm is expanded by {EXPANSION_MM:g} mm, blurred with an SD of "
        f"{BLUR_MM:g} mm, shifted by each error and averaged."
    )
    notes = (
        "This margin covers tracking error and latency on these axes alone. It is one term of a "
        "treatment margin, beside set-up, calibration, deformation, delineation and motion "
        "through the image plane.",
        *(["The plot is of the first trace."] if len(records) > 1 else []),
    )
    panel = Panel("Error of aim (mm)", tuple(lines))
    return Outcome(method, tuple(checks), (panel,), notes)


def _rms(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.mean(values**2, axis=0)))
