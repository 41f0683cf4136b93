"""The protocol against real servers, sound and faulty.

These run in real time. Frames are few and small, and each fault is far larger than any delay
that a loaded machine adds.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from sonolock.client import Client
from sonolock.phantom.liver import Phantom
from sonolock.qa.commissioning.faults import FAULTS
from sonolock.qa.commissioning.injection import inject
from sonolock.qa.commissioning.outcome import Outcome
from sonolock.qa.commissioning.protocol import run_protocol, untested
from sonolock.qa.commissioning.set_ups import SET_UPS
from sonolock.qa.commissioning.settings import Protocol, Tolerances
from tests.commissioning.relay import relayed
from tests.serving import LocalServer

PATIENT = Protocol(
    quick=True,
    size_px=(224, 208),
    spacing_mm=0.5,
    fps=5,
    max_age_ms=900,
    trace_s=6,
    # It ends between two frames. On one, that frame's result would race the last one's expiry.
    interrupt_s=2.1,
    tolerances=Tolerances(available_percent=60, latency_ms=900, hold_ms=1500, recover_ms=2000),
)


def run(client, *tests, protocol=PATIENT):
    """Return each test's outcome. They run side by side, since they mostly wait."""
    with ThreadPoolExecutor(len(tests)) as pool:
        outcomes = pool.map(lambda test: next(run_protocol(client, protocol, only=[test])), tests)
        return dict(zip(tests, outcomes, strict=True))


def failures(outcome):
    assert not outcome.error
    return {check.name: check.value for check in outcome.checks if check.passed is False}


def value(outcome, name):
    (check,) = [check for check in outcome.checks if check.name.endswith(name)]
    return check.value


def test_a_sound_server_passes(client):
    for outcome in run(client, "static", "latency", "dynamic", "interruption").values():
        assert failures(outcome) == {}
        assert outcome.passed
    assert not [session for session in client.sessions() if session.id.startswith("commission")]


def test_frames_that_this_computer_could_not_send_fail_the_test(client, monkeypatch):
    draw = Phantom.at
    monkeypatch.setattr(Phantom, "at", lambda *args: time.sleep(0.6) or draw(*args))
    outcomes = run(client, "dynamic")
    frames = outcomes["dynamic"].frames
    assert (frames.due, frames.delivered <= 13) == (30, True)
    share = pytest.approx(100 * frames.delivered / 30)
    assert failures(outcomes["dynamic"]) == {
        f"Frames delivered, {frames.delivered} of 30 due at 5 Hz": share,
        "Frames with a position, of those due": share,
    }
    assert "could not keep up" in outcomes["dynamic"].notes[-1]


def test_wrong_spacing_fails_the_static_test_and_not_latency(server):
    with relayed(server, spacing=(1.3, 1)) as client:
        outcomes = run(client, "static", "latency")
    assert failures(outcomes["static"]) == {
        "+Y (towards the gantry): mean error in Y": pytest.approx(1.5, abs=0.3),
        "-Y (away from the gantry): mean error in Y": pytest.approx(-1.5, abs=0.3),
        "Scale error in Y": pytest.approx(30, abs=4),
    }
    assert failures(outcomes["latency"]) == {}


def test_added_delay_fails_latency_and_not_the_static_test(server):
    with relayed(server, delay_s=0.8) as client:
        outcomes = run(client, "static", "latency")
    assert failures(outcomes["latency"]).keys() == {"Total latency"}
    # The delay, and half a period. Load can only add to them.
    assert 880 < value(outcomes["latency"], "from the phase") < 1400
    assert failures(outcomes["static"]) == {}


def test_a_reversed_axis_fails_its_directions(server):
    def reverse(result):
        if result.target.room_mm:
            result.target.room_mm[2] *= -1

    with relayed(server, result=reverse) as client:
        failed = failures(run(client, "static")["static"])
    assert {name.split()[0] for name in failed if "direction" in name} == {"+Z", "-Z"}


def test_a_gate_that_never_holds_fails_interruption_and_faults(server):
    def allow(result):
        result.beam_on, result.valid_for_s = True, 60
        del result.reasons[:]

    with relayed(server, result=allow) as client, ThreadPoolExecutor() as pool:
        unbreathing = pool.submit(SET_UPS["No breath"], client, PATIENT)
        outcomes = run(client, "interruption", "faults")
    for outcome in outcomes.values():
        assert any("time to hold" in name.lower() for name in failures(outcome))
    assert "Held while armed" in failures(unbreathing.result())


def test_every_fault_is_held_for_its_reason_and_recovered_from(client):
    def at_its_rate(fault, client, protocol):
        return inject(
            client, replace(protocol, fps=max(protocol.fps, 1.5 * fault.least_fps)), fault
        )

    tests = SET_UPS | {fault.name: partial(at_its_rate, fault) for fault in reversed(FAULTS)}
    # Each draws its own frames. More at once would leave one slow core behind its scanner.
    with ThreadPoolExecutor(4) as pool:
        ran = pool.map(lambda test: test(client, PATIENT), tests.values())
        outcomes = dict(zip(tests, ran, strict=True))
    assert {name: (failures(o), o.notes) for name, o in outcomes.items() if failures(o)} == {}
    still = {name for name, one in outcomes.items() if "still_phantom" in "".join(one.notes)}
    assert still == {fault.name for fault in FAULTS if not fault.needs_breath}


@pytest.mark.parametrize("fps", [11, 12])
def test_averaging_is_either_tested_or_said_to_be_left_out(monkeypatch, fps):
    monkeypatch.setattr("sonolock.qa.commissioning.protocol.inject", lambda *_: Outcome())
    monkeypatch.setattr("sonolock.qa.commissioning.protocol.SET_UPS", {})
    protocol = Protocol(fps=fps)
    titles = [outcome.title for outcome in run_protocol(None, protocol, only=["faults"])]
    assert ("Fault: Frame averaging turned up" in titles) == (fps == 12)
    assert ("at 11 Hz it does not hold" in "".join(untested(protocol, ["faults"]))) == (fps == 11)


def test_the_full_form_also_checks_that_the_beam_is_not_held_needlessly(client):
    tolerances = replace(PATIENT.tolerances, hold_ms=800, recover_ms=1500)
    protocol = replace(PATIENT, quick=False, interrupt_s=1.7, tolerances=tolerances)
    outcomes = run(client, "interruption", "clinical", protocol=protocol)
    assert sum("stays on" in check.name for check in outcomes["interruption"].checks) == 2
    assert [failures(outcome) for outcome in outcomes.values()] == [{}, {}]


def test_a_server_that_stops_fails_the_tests_that_are_left():
    with LocalServer() as server, Client(server.address, timeout_s=60) as client:
        threading.Timer(1.5, server.process.terminate).start()
        outcomes = list(run_protocol(client, PATIENT, only=["dynamic", "margin", "interruption"]))
    assert [(bool(outcome.error), outcome.passed) for outcome in outcomes] == [(True, False)] * 3
