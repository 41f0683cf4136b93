import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from tests.motion.breathing import as_tracked, breathing, error_ratio, forecast

TIMES_S = np.arange(0, 60, 0.05)
FIRST_LOOP_S = 67


@pytest.mark.parametrize(("lead_s", "most"), [(0.13, 0.6), (0.2, 0.5), (0.4, 0.45), (1.0, 0.65)])
def test_prediction_cuts_the_error_of_latency(lead_s, most):
    assert error_ratio(breathing(0), TIMES_S, lead_s) < most


def test_it_helps_from_the_first_breath():
    assert error_ratio(breathing(1), TIMES_S[:80], 0.2) < 0.7


def test_a_forecast_depends_on_no_later_sample():
    seen_mm = as_tracked(breathing(0)(TIMES_S))
    whole = forecast(TIMES_S, seen_mm, 0.4)
    for cut in (3, 200, 777):
        other_mm = seen_mm.copy()
        other_mm[cut:] += 9
        for ours, theirs in zip(whole, forecast(TIMES_S, other_mm, 0.4), strict=True):
            assert np.array_equal(ours[:cut], theirs[:cut])
            assert not np.array_equal(ours[cut:], theirs[cut:])


def test_irregular_times_and_gaps():
    rng = np.random.default_rng(0)
    times_s = TIMES_S + rng.uniform(-0.02, 0.02, len(TIMES_S)) + 0.02
    times_s = times_s[(rng.random(len(times_s)) > 0.2) & (times_s % 20 < 18)]
    assert error_ratio(breathing(2), times_s, 0.2) < 0.55


def test_in_a_breath_hold_it_stops_extrapolating():
    trace = breathing(3, hold_s=(30, 60))
    assert error_ratio(trace, TIMES_S[:-10], 0.4, judged=slice(700, None)) < 1.15


@pytest.mark.parametrize("lead_s", [0.2, 0.6])
def test_the_bound_covers_about_95_percent(lead_s):
    seen_mm = as_tracked(breathing(4)(TIMES_S))
    ahead_mm, bounds_mm = forecast(TIMES_S, seen_mm, lead_s)
    steps = round(lead_s / 0.05)
    errors_mm = np.linalg.norm(ahead_mm[:-steps] - seen_mm[steps:], axis=1)
    assert 0.92 < np.mean(errors_mm <= bounds_mm[:-steps]) < 0.995


def test_frames_seconds_apart_give_the_last_position_and_a_wide_bound():
    times_s = np.arange(0, 150, 5.0)
    seen_mm = breathing(0)(times_s)
    ahead_mm, bounds_mm = forecast(times_s, seen_mm, 0.2, period_s=5)
    assert np.array_equal(ahead_mm, seen_mm)
    assert bounds_mm.min() > 5


def test_volumes_at_a_low_rate():
    def trace(times_s):
        return breathing(5)(times_s) @ [[1, 0, 0.5], [0, 1, -0.3]]

    assert error_ratio(trace, np.arange(0, 60, 0.25), 0.3, period_s=0.25) < 0.6


def test_a_point_that_never_moves_stays_put():
    ahead_mm, _ = forecast(TIMES_S, np.full((len(TIMES_S), 2), 7.0), 0.2)
    assert np.allclose(ahead_mm, 7)


@pytest.mark.parametrize("lead_s", [0.1, 0.2, 0.4, 1.0])
def test_never_worse_than_none_on_real_livers(shared_data, lead_s):
    files = sorted((shared_data / "traces" / "liver").glob("*.txt"))
    assert len(files) == 9
    for file in files:
        rows = np.loadtxt(file, usecols=range(4))
        trace = CubicSpline(rows[:, 0] - rows[0, 0], rows[:, 1:])
        times_s = np.arange(0, FIRST_LOOP_S - lead_s, 0.05)
        assert error_ratio(trace, times_s, lead_s) < 1, file.name
