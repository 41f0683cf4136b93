"""Fits the error bound to the errors that the tracker really makes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import QuantileRegressor

from sonolock.core.errors import SonolockError
from sonolock.core.frame import Vector

# Above the promised 95%: real scans are harder, and one landmark's errors can all lie in the tail.
COVERAGE = 0.98


class Outcome(NamedTuple):
    """One tracked position whose truth is known."""

    error_mm: float
    evidence: Vector


def calibrate(outcomes: Iterable[Outcome]) -> Vector:
    """Return the bound's coefficients: a quantile regression of log error on the evidence."""
    table = np.array([(outcome.error_mm, *outcome.evidence) for outcome in outcomes])
    if not len(table):
        raise SonolockError("these weights track nothing in the phantom; train for more steps")
    # The evidence has a constant term of its own.
    model = QuantileRegressor(quantile=COVERAGE, alpha=0, fit_intercept=False, solver="highs-ipm")
    return tuple(model.fit(table[:, 1:], np.log(table[:, 0] + 1e-3)).coef_.tolist())
