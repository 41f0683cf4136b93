"""Forecasts of several landmarks, which share one breath."""

import numpy as np
import pytest

from sonolock.motion.predictor import Predictor
from tests.motion.breathing import as_tracked, breathing, forecast, forecast_all

TIMES_S = np.arange(0, 40, 0.05)
LEAD_S = 0.2
UNLIKE = [np.eye(2), [[0.7, 0.2], [-0.2, 0.7]], [[1.2, -0.2], [0.2, 1.2]]]


def landmarks(times_s, gains=UNLIKE):
    return np.stack([breathing(0)(times_s) @ gain + 20 * k for k, gain in enumerate(gains)], axis=1)


def errors_mm(seen_mm, gains=UNLIKE):
    """Return the errors as (times, landmarks): forecast together, and each on its own."""
    together_mm, _ = forecast_all(TIMES_S, seen_mm, LEAD_S)
    alone_mm = np.stack([forecast(TIMES_S, mm, LEAD_S)[0] for mm in seen_mm.swapaxes(0, 1)], axis=1)
    return np.linalg.norm([together_mm, alone_mm] - landmarks(TIMES_S + LEAD_S, gains), axis=3)


def test_every_landmark_gains_though_they_move_by_other_amounts_and_directions():
    together_mm, alone_mm = errors_mm(as_tracked(landmarks(TIMES_S)))
    assert (together_mm.mean(axis=0) < alone_mm.mean(axis=0)).all()
    assert together_mm.mean() < 0.95 * alone_mm.mean()


@pytest.mark.parametrize("gain", [0, -1])
def test_a_landmark_that_does_not_follow_the_others_keeps_its_own_motion(gain):
    gains = [np.eye(2), np.eye(2), gain * np.eye(2)]
    seen_mm = as_tracked(landmarks(TIMES_S, gains))
    together_mm, _ = errors_mm(seen_mm, gains)
    unpredicted_mm = np.linalg.norm(seen_mm - landmarks(TIMES_S + LEAD_S, gains), axis=2)
    assert (together_mm.mean(axis=0) < [0.6, 0.6, 1.1] * unpredicted_mm.mean(axis=0)).all()


@pytest.mark.parametrize("count", [2, 3])
def test_a_lock_that_jumps_does_not_shake_the_others(count):
    seen_mm = as_tracked(landmarks(TIMES_S, UNLIKE[:count]))
    seen_mm[500:, 0] += 8
    together_mm, _ = errors_mm(seen_mm, UNLIKE[:count])
    assert together_mm[495:600, 1:].max() < 1.2


def test_landmarks_come_and_go_and_one_that_returns_is_forecast_at_once():
    seen_mm = as_tracked(landmarks(TIMES_S))
    seen_mm[300:400, 0] = seen_mm[380:500, 1] = seen_mm[::7, 2] = np.nan
    together_mm, alone_mm = errors_mm(seen_mm)
    assert np.array_equal(np.isnan(together_mm), np.isnan(seen_mm[..., 0]))
    assert np.nanmean(together_mm) < np.nanmean(alone_mm)
    assert together_mm[400, 0] < 0.5 < alone_mm[400, 0]


def test_a_reseeded_landmark_starts_with_a_wide_bound_and_its_step_is_no_motion():
    predictor = Predictor(LEAD_S, 0.05, 2)
    for time_s in TIMES_S[:200].tolist():
        before = predictor.update(time_s, {"a": (1.0, 2.0)})["a"]
    predictor.forget("a")
    after = predictor.update(10.0, {"a": (2.0, 2.0)})["a"]
    assert after.position_mm == (2.0, 2.0)
    assert before.bound_mm < 0.1 < 5 < after.bound_mm
