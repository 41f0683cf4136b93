"""The 95% error bound: log-linear in what a peak says about its own doubt."""

import math

from sonolock.landmark.peaks import Peak

_LEAST_MM = 0.1


def evidence(peak: Peak) -> tuple[float, ...]:
    """Return the terms that the calibration weighs."""
    return (
        1.0,
        math.log(max(1 - peak.core_score, 0) + 0.03),
        math.log(max(1 - peak.seed_score, 0) + 0.03),
        math.log(max(peak.sharpness, 0.005)),
        math.log(peak.drift_mm + 0.1),
        math.log(peak.slide_mm + 0.2),
    )


def error_bound_mm(terms: tuple[float, ...], calibration: tuple[float, ...]) -> float:
    exponent = sum(map(float.__mul__, calibration, terms))
    return max(math.exp(min(exponent, 5.0)), _LEAST_MM)
