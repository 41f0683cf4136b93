"""Fits the tracker's judgement of identity and of error to what really happened."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import QuantileRegressor

from sonolock.core.errors import SonolockError
from sonolock.core.frame import Floats, Vector

COVERAGE = 0.95
_RIDGE = 0.1  # keeps the fit finite when a few clips are told apart perfectly
_MOST_OUTCOMES = 20_000  # neighbouring frames say much the same, and the solver slows with more


class Outcome(NamedTuple):
    """One tracked position whose truth is known."""

    error_mm: float
    evidence: Vector


class Choice(NamedTuple):
    """The peaks of one search, with the evidence about each and whether it was the landmark."""

    clues: Sequence[Vector]
    is_right: Sequence[bool]


def fit_identity(choices: Sequence[Choice]) -> Vector:
    """Return the weights of a multinomial logistic regression, in which "none" is one answer."""
    if not choices:
        raise SonolockError("these weights track nothing in the phantom; train for more steps")
    clues = np.array([one for choice in choices for one in choice.clues])
    is_right = np.array([one for choice in choices for one in choice.is_right])
    groups = np.repeat(np.arange(len(choices)), [len(choice.clues) for choice in choices])
    is_none = np.bincount(groups, is_right) == 0

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds = np.exp(np.clip(clues @ weights, -50, 50))
        total, right = 1 + np.bincount(groups, odds), is_none + np.bincount(groups, odds * is_right)
        slopes = odds * (1 / total[groups] - is_right / right[groups])
        ridge = _RIDGE * weights
        return float(np.log(total / right).sum() + ridge @ weights / 2), slopes @ clues + ridge

    return tuple(minimize(loss, np.zeros(clues.shape[1]), jac=True).x.tolist())


def fit_bound(outcomes: Iterable[Outcome]) -> Vector:
    """Return the bound's coefficients: a quantile regression of log error on the evidence."""
    table = np.array([(outcome.error_mm, *outcome.evidence) for outcome in outcomes])
    if not len(table):
        raise SonolockError("these weights track nothing in the phantom; train for more steps")
    table = table[:: 1 + len(table) // _MOST_OUTCOMES]
    # The evidence has a constant term of its own.
    model = QuantileRegressor(quantile=COVERAGE, alpha=0, fit_intercept=False, solver="highs-ipm")
    return tuple(model.fit(table[:, 1:], np.log(table[:, 0] + 1e-3)).coef_.tolist())
