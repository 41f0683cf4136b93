"""Breathing traces, and a tracker's view of them."""

import numpy as np
from scipy.signal import lfilter

from sonolock.motion.predictor import Predictor


def breathing(seed, hold_s=(0, 0)):
    """Return a function of time: uneven breaths in mm, which may be held for a while.

    Its `phase` is the true phase as a function of time.
    """
    rng = np.random.default_rng(seed)
    starts_s = np.r_[0, np.cumsum(rng.uniform(3.3, 4.7, 60))]
    depths_mm = rng.uniform(8, 14, 61)

    def breaths(times_s):
        return np.interp(times_s - np.clip(times_s, *hold_s) + hold_s[0], starts_s, range(61))

    def at(times_s):
        count = breaths(times_s)
        return np.outer(depths_mm[count.astype(int)] * np.sin(np.pi * count) ** 4, (0.4, 0.9))

    at.phase = lambda times_s: (breaths(times_s) + 0.5) % 1
    return at


def as_tracked(truth_mm, seed=0):
    """Add 0.2 mm of slow error and a little jitter."""
    slow, jitter = np.random.default_rng(seed).normal(size=(2, *truth_mm.shape))
    return truth_mm + lfilter([0.035], [1, -0.975], slow, axis=0) + 0.06 * jitter


def forecast_all(times_s, seen_mm, lead_s, period_s=0.05):
    """Forecast from (times, landmarks, axes), with NaN for the unseen. Return it and the bounds."""
    predictor = Predictor(lead_s, period_s, seen_mm.shape[2])
    ahead_mm, bounds_mm = np.full(seen_mm.shape, np.nan), np.full(seen_mm.shape[:2], np.nan)
    for row, (time_s, points) in enumerate(zip(times_s.tolist(), seen_mm.tolist(), strict=True)):
        seen = {k: tuple(point) for k, point in enumerate(points) if not np.isnan(point[0])}
        for k, answer in predictor.update(time_s, seen).items():
            ahead_mm[row, k], bounds_mm[row, k] = answer
    return ahead_mm, bounds_mm


def forecast(times_s, seen_mm, lead_s, period_s=0.05):
    """Return one landmark's forecast positions and their bounds."""
    ahead_mm, bounds_mm = forecast_all(times_s, seen_mm[:, None], lead_s, period_s)
    return ahead_mm[:, 0], bounds_mm[:, 0]


def error_ratio(trace, times_s, lead_s, period_s=0.05, judged=slice(None)):
    """Return the mean error with prediction over that without."""
    seen_mm, later_mm = as_tracked(trace(times_s)), trace(times_s + lead_s)
    ahead_mm, _ = forecast(times_s, seen_mm, lead_s, period_s)
    errors_mm = np.linalg.norm([ahead_mm - later_mm, seen_mm - later_mm], axis=2)[:, judged]
    return errors_mm[0].mean() / errors_mm[1].mean()
