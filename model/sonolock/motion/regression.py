"""The coming move as a weighted sum of the moves just made.

Breathing is mostly along one line, and across it noise is the larger part, so each has its own
weights. Both are ridge regressions that start from a generic breathing spectrum and forget.
"""

import math
from functools import lru_cache

import numpy as np

from sonolock.core.frame import Floats, Vector

MEMORY_S = 60.0
PRIOR_S = 0.7  # the generic spectrum counts as this much of the patient's own breathing
ACROSS = 0.1  # the prior's share of breathing that is across the main line
OUTLIER_MM = 0.6


class Regression:
    """A past is (axes, 1 + lags): the position now, then at each lag, or at the first few."""

    def __init__(self, lags_s: Vector, lead_s: float, axes: int) -> None:
        self._priors = PRIOR_S * np.array(
            [_generic(lags_s, lead_s, share) for share in (1, ACROSS)]
        )
        self._moments = np.zeros((axes, len(lags_s) + 1) * 2)
        self._along_and_across = self._priors[[0, 0]]
        self._projections = np.array([np.eye(axes), np.zeros((axes, axes))])
        self._weights: Floats | None = None

    def predict(self, past_mm: Floats) -> list[float]:
        if self._weights is None or self._weights.shape[1] != past_mm.size:
            axes, lags = len(past_mm), past_mm.shape[1] - 1
            moments = self._along_and_across
            each = np.linalg.solve(moments[:, :lags, :lags], moments[:, :lags, -1:])[..., 0]
            each = np.hstack([-each.sum(axis=1, keepdims=True), each])  # moves, from positions
            self._weights = np.einsum("pab,pk->abk", self._projections, each).reshape(axes, -1)
        move_mm: list[float] = self._weights.dot(past_mm.ravel()).tolist()
        return move_mm

    def learn(self, pasts_mm: Floats, moves_mm: Floats, errors_mm: Floats, period_s: float) -> None:
        """Take a batch of pasts, the moves that followed, and the forecasts' errors."""
        past_moves_mm = pasts_mm[..., 1:] - pasts_mm[..., :1]
        rows = np.dstack([past_moves_mm, moves_mm]).reshape(len(pasts_mm), -1)
        # Huber's weights, so that one cough does not set the model for a minute.
        weights = period_s * OUTLIER_MM / np.maximum(errors_mm, OUTLIER_MM)
        self._moments *= math.exp(-len(rows) * period_s / MEMORY_S)
        self._moments += (rows.T * weights).dot(rows).reshape(self._moments.shape)

        line = np.linalg.eigh(self._moments[:, -1, :, -1]).eigenvectors[:, -1]
        along = np.outer(line, line)
        self._projections = np.array([along, np.eye(len(line)) - along])
        split = np.einsum("pab,akbj->pkj", self._projections, self._moments)
        self._along_and_across = self._priors + split
        self._weights = None


@lru_cache(maxsize=32)
def _generic(lags_s: Vector, lead_s: float, share: float) -> Floats:
    """Return the covariance of the past moves and the coming one, for breathing in general."""
    times_s = np.array([0.0, *(-lag_s for lag_s in lags_s), lead_s])
    apart_s = np.abs(times_s[:, None] - times_s)
    # A tracker's jitter and drift; then breaths of about 4 s and 3 mm RMS, a harmonic, the heart.
    covariance = 0.01 * np.eye(len(times_s)) + 0.1 * np.exp(-apart_s / 2)
    for variance_mm2, hz, width_hz in ((9.0, 0.25, 0.08), (0.6, 0.5, 0.16), (0.02, 1.1, 0.3)):
        envelope = np.exp(-2 * (np.pi * width_hz * apart_s) ** 2)
        covariance += share * variance_mm2 * envelope * np.cos(2 * np.pi * hz * apart_s)
    moves = np.eye(len(times_s))[1:]
    moves[:, 0] = -1
    return np.asarray(moves @ covariance @ moves.T)
