import numpy as np

from sonolock.phantom.breathing import Breathing


def test_a_breath_is_held_deep_and_the_rest_is_unchanged():
    times_s = np.arange(0, 24, 0.05)
    free, held = (
        np.array([Breathing(np.random.default_rng(1), (), spans_s).depth(t) for t in times_s])
        for spans_s in ((), ((8, 16),))
    )
    during, apart = abs(times_s - 12) <= 4, abs(times_s - 12) > 5
    assert np.ptp(held[during]) < 0.15
    assert held[during].min() > 1.1
    assert (held[apart] == free[apart]).all()
    assert np.abs(np.diff(held)).max() < 0.15
