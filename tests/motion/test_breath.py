import pickle

import numpy as np
import pytest

from sonolock.motion.breath import Breath
from tests.motion.breathing import breathing

TIMES_S = np.arange(0, 60, 0.05)


def follow(times_s, truth_mm, period_s=0.05):
    """Return the velocities and phases, with NaN for None, from positions with 0.2 mm of noise."""
    seen_mm = truth_mm + np.random.default_rng(0).normal(0, 0.2, truth_mm.shape)
    breath, unknown = Breath(period_s), [np.nan] * truth_mm.shape[1]
    states = list(map(breath.update, times_s.tolist(), map(tuple, seen_mm.tolist())))
    velocities_mm_s = np.array([state.velocity_mm_s or unknown for state in states])
    return velocities_mm_s, np.array([state.phase for state in states], float)


def phase_errors(phases, true_phases):
    return np.abs((phases - true_phases + 0.5) % 1 - 0.5)[~np.isnan(phases)]


def velocity_error_mm_s(velocities_mm_s, trace, times_s):
    true_mm_s = (trace(times_s + 1e-3) - trace(times_s - 1e-3)) / 2e-3
    return np.nanmean(np.linalg.norm(velocities_mm_s - true_mm_s, axis=1))


@pytest.mark.parametrize("hz", [2, 5, 20, 60])
@pytest.mark.parametrize("to_image", [[[1, 0], [0, 1]], [[-1, 0, 0.5], [0, -1, -0.3]]])
def test_the_phase_is_zero_at_end_inhale_whichever_way_that_lies(hz, to_image):
    times_s, trace = np.arange(0, 60, 1 / hz), breathing(hz)
    _, phases = follow(times_s, trace(times_s) @ to_image + 80, 1 / hz)
    assert np.isnan(phases[times_s < 6]).all()
    assert np.isfinite(phases[times_s > 15]).mean() > 0.9
    assert 0 <= np.nanmin(phases) < np.nanmax(phases) < 1
    errors = phase_errors(phases, trace.phase(times_s))
    assert errors.mean() < 0.05
    assert errors.max() < 0.2


@pytest.mark.parametrize(("hz", "most_mm_s", "lag_s"), [(2, 3, 0.15), (20, 1.8, 0.06)])
def test_the_velocity_is_close_and_lags_little(hz, most_mm_s, lag_s):
    times_s, trace = np.arange(0, 60, 1 / hz), breathing(0)
    velocities_mm_s, _ = follow(times_s, trace(times_s), 1 / hz)
    assert np.isnan(velocities_mm_s[0]).all()
    assert np.isfinite(velocities_mm_s[times_s >= 1]).all()
    now, earlier = (
        velocity_error_mm_s(velocities_mm_s, trace, times_s - s) for s in (0, 2 * lag_s)
    )
    assert now < min(most_mm_s, earlier)


def test_irregular_times_and_a_gap():
    rng, trace = np.random.default_rng(0), breathing(2)
    times_s = TIMES_S + rng.uniform(0, 0.04, len(TIMES_S))
    times_s = times_s[(rng.random(len(times_s)) > 0.2) & (np.abs(times_s - 30) > 1.5)]
    velocities_mm_s, phases = follow(times_s, trace(times_s))
    assert np.isnan(velocities_mm_s[times_s > 30][0]).all()
    assert np.isnan(phases[(times_s > 30) & (times_s < 35)]).all()
    assert np.isfinite(phases[times_s > 42]).mean() > 0.9
    assert phase_errors(phases, trace.phase(times_s)).max() < 0.2
    assert velocity_error_mm_s(velocities_mm_s, trace, times_s) < 2


@pytest.mark.parametrize("start_s", np.arange(20, 24, 0.5))
def test_a_breath_hold_has_no_phase_and_does_not_swap_inhale_and_exhale(start_s):
    trace = breathing(3, hold_s=(start_s, 40))
    heart_mm = 0.5 * np.sin(2 * np.pi * 1.1 * TIMES_S)[:, None]
    _, phases = follow(TIMES_S, trace(TIMES_S) + heart_mm)
    assert np.isnan(phases[(start_s + 4 < TIMES_S) & (TIMES_S < 40)]).all()
    assert np.isfinite(phases[TIMES_S > 52]).mean() > 0.7
    assert phase_errors(phases, trace.phase(TIMES_S))[-100:].max() < 0.2


def test_a_cough_at_exhale_takes_the_phase_away():
    trace = breathing(0)
    start_s = TIMES_S[(TIMES_S > 30) & (np.abs(trace.phase(TIMES_S) - 0.45) < 0.01)][0]
    cough_mm = np.outer(np.interp(TIMES_S - start_s, [0, 0.1, 1], [0, 10, 0]), (0.4, 0.9))
    _, phases = follow(TIMES_S, trace(TIMES_S) + cough_mm)
    assert np.isnan(phases[np.abs(TIMES_S - start_s - 0.6) < 0.4]).all()
    assert phase_errors(phases, trace.phase(TIMES_S)).max() < 0.2


@pytest.mark.parametrize(
    "swing_mm",
    [0 * TIMES_S, 0.3 * TIMES_S, 4 * np.sin(3.5 * TIMES_S) ** 4],
    ids=["still", "drift", "heart"],
)
def test_what_does_not_show_an_inhale_has_no_phase(swing_mm):
    assert np.isnan(follow(TIMES_S, np.outer(swing_mm, (0.6, 0.8)))[1]).all()


@pytest.mark.parametrize("step_s", [5.0, 0.0, -0.05])
def test_samples_that_do_not_resolve_a_breath_give_nothing(step_s):
    times_s = 100 + step_s * np.arange(40)
    assert all(np.isnan(values).all() for values in follow(times_s, breathing(0)(times_s), 5))


def test_memory_does_not_grow():
    breath, times_s, sizes = Breath(0.2), np.arange(0, 200, 0.2), []
    for half in np.split(times_s, 2):
        list(map(breath.update, half.tolist(), map(tuple, breathing(0)(half).tolist())))
        sizes.append(len(pickle.dumps(breath)))
    assert sizes[1] < sizes[0] + 50


def test_a_symmetric_breath_has_a_phase_that_never_flips():
    phases = follow(TIMES_S, np.outer(6 * np.sin(1.5 * TIMES_S), (0.6, 0.8)))[1][TIMES_S > 15]
    assert np.abs((np.diff(phases) + 0.5) % 1 - 0.5).max() < 0.1
