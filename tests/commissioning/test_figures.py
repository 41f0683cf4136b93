"""Latency, margin and dose, against answers that are known another way."""

import numpy as np
import pytest
from scipy import ndimage

from sonolock.qa.commissioning.dose import margin_and_dose, margin_mm, relative_d98
from sonolock.qa.commissioning.latency import PERIOD_S, lag_s
from sonolock.qa.commissioning.outcome import FrameCount
from sonolock.qa.commissioning.record import Record, accuracy
from sonolock.qa.commissioning.settings import Protocol, Tolerances

TIMES_S = np.arange(0, 40, 0.05)
RATE = 2 * np.pi / PERIOD_S


def sine_mm(times_s):
    return np.multiply.outer(np.sin(RATE * times_s), (10, 0))


def followed(delay_s, gain=1.0, horizon_s=0.0):
    positions_mm = gain * sine_mm(TIMES_S), sine_mm(TIMES_S + horizon_s)
    frames = FrameCount(len(TIMES_S), len(TIMES_S), 20)
    return Record(("Y", "Z"), TIMES_S, TIMES_S + delay_s, *positions_mm, sine_mm, frames)


@pytest.mark.parametrize("delay_s", [0, 0.12, 1.9, 2.5, 4.1])
def test_latency_is_the_delay_and_half_a_period_however_the_phase_wraps(delay_s):
    assert lag_s(followed(delay_s, gain=0.8)) == pytest.approx(delay_s + 0.025, abs=0.003)


@pytest.mark.parametrize("gain", [0, np.nan])
def test_a_tracker_that_is_stuck_or_lost_gets_no_latency_and_fails(gain):
    record = followed(0.1, gain)
    assert np.isnan(lag_s(record))
    assert False in {check.passed for check in accuracy(record, Tolerances())}


def test_a_tracker_that_is_always_lost_gets_no_margin():
    assert not margin_and_dose([followed(0.1, np.nan)], Protocol(), 0).passed


def test_a_bias_common_to_all_traces_costs_more_than_jitter():
    errors_mm = np.transpose([np.ones(1000), np.resize([-1, 1], 1000)])
    assert margin_mm([errors_mm, errors_mm]) == pytest.approx([2.5, 0.7], abs=0.001)


def test_d98_agrees_with_blurring_and_shifting_a_grid():
    step_mm, errors_mm = 0.25, np.array([[4.0, 0], [-2, 3], [0, 0], [5, 5]])
    radii_mm = np.hypot(*(np.indices((321, 321)) - 160)) * step_mm
    dose = ndimage.gaussian_filter((radii_mm <= 18).astype(float), 4 / step_mm)
    moved = np.mean([ndimage.shift(dose, mm / step_mm, order=0) for mm in errors_mm], axis=0)
    expected = np.percentile(moved[radii_mm <= 15], 2) / np.percentile(dose[radii_mm <= 15], 2)
    assert expected < 0.85
    assert relative_d98(errors_mm, 30) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_d98_is_whole_without_error_and_falls_with_it(axes):
    shares = [relative_d98(np.full((5, axes), mm), 30) for mm in (0.0, 1.0, 3.0)]
    assert shares[0] == pytest.approx(1)
    assert shares == sorted(shares, reverse=True)
    assert shares[-1] < 0.8


def test_latency_costs_a_margin_that_prediction_wins_back():
    record = followed(0.075, horizon_s=0.3)
    outcome = margin_and_dose([record], Protocol(outside_delay_ms=200), 0.3)
    values = {check.name: check.value for check in outcome.checks}
    late_sd_mm = 2 * 10 * np.sin(RATE * 0.3 / 2) / np.sqrt(2)
    assert values["No tracking: margin in Y"] == pytest.approx(0.7 * 10 / np.sqrt(2), abs=0.05)
    assert values["Without prediction: margin in Y"] == pytest.approx(0.7 * late_sd_mm, abs=0.08)
    assert values["With prediction: margin in Y"] < 0.15
    assert values["Without prediction: relative D98, worst trace"] < 95
    assert values["With prediction: relative D98, worst trace"] > 99.5
    assert outcome.passed
    assert not margin_and_dose([record], Protocol(outside_delay_ms=200), 0).passed
