"""The 95% error bound: log-linear in what a reading says about its own doubt."""

import math

from sonolock.landmark.readings import Reading

_LEAST_MM = 0.1


def evidence(reading: Reading) -> tuple[float, ...]:
    """Return the terms that the calibration weighs."""
    return (
        1.0,
        math.log(max(1 - reading.core_score, 0) + 0.03),
        math.log(max(1 - reading.anchor_score, 0) + 0.03),
        math.log(max(reading.sharpness, 0.005)),
        math.log(reading.drift_mm + 0.1),
        math.log(reading.slide_mm + 0.2),
    )


def error_bound_mm(reading: Reading, calibration: tuple[float, ...]) -> float:
    exponent = sum(map(float.__mul__, calibration, evidence(reading)))
    return max(math.exp(min(exponent, 5.0)), _LEAST_MM)
