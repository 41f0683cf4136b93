"""Latency, from the phase by which what control software knows trails a sine."""

import math

import numpy as np

from sonolock.client import Client
from sonolock.core.frame import Floats
from sonolock.qa.commissioning.motions import sine
from sonolock.qa.commissioning.outcome import Check, Line, Outcome, Panel
from sonolock.qa.commissioning.record import Record, availability
from sonolock.qa.commissioning.rig import measuring, open_rig, scene
from sonolock.qa.commissioning.settings import Protocol

AMPLITUDE_MM = 10.0
PERIOD_S = 4.0


def sine_latency(client: Client, protocol: Protocol) -> tuple[Outcome, float]:
    """Also return the latency in seconds, which is NaN if the sine was not followed."""
    motion = sine(AMPLITUDE_MM, PERIOD_S, PERIOD_S * (1.5 if protocol.quick else 5))
    with open_rig(client, measuring(protocol), scene(protocol), motion) as rig:
        record = rig.play()
    latency_s = lag_s(record)
    trips_ms = 1000 * (record.received_s - record.captured_s)
    answered_ms = trips_ms[np.isfinite(trips_ms)] if np.isfinite(trips_ms).any() else [np.nan]
    median_ms, slowest_ms = np.percentile(answered_ms, (50, 100))
    total_ms = 1000 * latency_s + protocol.outside_delay_ms
    checks = (
        Check("Total latency", total_ms, "ms", high=protocol.tolerances.latency_ms),
        Check("Of which measured, from the phase", 1000 * latency_s, "ms"),
        Check("Of which assumed, for the scanner and the beam", protocol.outside_delay_ms, "ms"),
        Check("Capture to result, median", median_ms, "ms"),
        Check("Capture to result, slowest", slowest_ms, "ms"),
        *availability(record, protocol.tolerances),
    )
    true = Line("true", record.captured_s, record.true_mm(record.captured_s)[:, 0])
    panels = (
        Panel("Y (mm)", (true, Line("as received", record.received_s, record.measured_mm[:, 0]))),
        Panel("Capture to result (ms)", (Line("", record.captured_s, trips_ms),)),
    )
    method = (
        f"The phantom follows a sine of ±{AMPLITUDE_MM:g} mm and {PERIOD_S:g} s. Sines are fitted "
        "to the truth and to the newest position that a watcher holds at each instant, without "
        "prediction. Their phase difference takes in the network, the server and the wait "
        "between frames."
    )
    return Outcome(method, checks, panels, rig.notes, record.frames), latency_s


def lag_s(record: Record) -> float:
    """Return how far the first axis, as it is known, lags behind a sine of `PERIOD_S`."""
    times_s, known_mm = record.as_known(record.measured_mm)
    if not len(times_s) or np.ptp(times_s) < PERIOD_S / 2:
        return math.nan
    ratio = _phasor(times_s, record.true_mm(times_s)[:, 0]) / _phasor(times_s, known_mm[:, 0])
    if not 0.5 < abs(ratio) < 2:
        return math.nan
    # A phase repeats, and a long delay must not pass for a short or negative one.
    phase_s = PERIOD_S * np.angle(ratio) / (2 * np.pi)
    least_s = np.nanmin(record.received_s - record.captured_s) - PERIOD_S / 8
    return float(least_s + (phase_s - least_s) % PERIOD_S)


def _phasor(times_s: Floats, values_mm: Floats) -> complex:
    angles = 2 * np.pi * times_s / PERIOD_S
    basis = np.transpose([np.sin(angles), np.cos(angles), np.ones_like(angles)])
    real, imaginary, _ = np.linalg.lstsq(basis, values_mm)[0]
    return complex(real, imaginary) or complex(math.nan)
