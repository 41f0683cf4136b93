"""The engine, its runtimes and its weights."""

import json
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from sonolock.core.errors import DeviceError, InvalidInputError, LimitError
from sonolock.core.tracker import Request
from sonolock.landmark import presets
from sonolock.landmark.engine import Engine, EngineSettings, PatchRequest, Rates
from sonolock.landmark.presets import FAST, PAPER, PRESETS
from sonolock.landmark.selftest import self_test
from sonolock.landmark.tracker import LandmarkTracker, update_many
from sonolock.landmark.weights import FORMAT, SHIPPED, load_weights
from tests.landmark.following import follow, small_phantom


@pytest.mark.parametrize(("preset", "within_mm"), [("fast", 0.1), ("paper", 2e-3)])
def test_the_shipped_graphs_give_the_tracks_of_the_step(preset, within_mm):
    """So this fails when the step has changed and the graphs were not exported again."""
    shots = list(small_phantom(seed=5, landmarks=1).play(2.5 if preset == "fast" else 0.5))
    expected = follow(Engine(EngineSettings(preset, runtime="torch", capacity=3)), shots)
    got = follow(Engine(EngineSettings(preset, capacity=3)), shots)
    assert expected.tracking.all()
    assert got.tracking.all()
    np.testing.assert_allclose(got.positions_mm, expected.positions_mm, atol=within_mm)


def test_a_launch_lets_other_threads_run():
    launcher, ticks = Engine(EngineSettings("paper", capacity=2)).launchers[-1], []
    interval_s, launching = sys.getswitchinterval(), threading.Event()
    other = threading.Thread(target=lambda: ticks.append(launching.wait()))
    other.start()
    sys.setswitchinterval(1000)  # so that this thread gives way only where it chooses to
    try:
        launching.set()
        assert any(launcher.locate() is not None and ticks for _ in range(200))
    finally:
        sys.setswitchinterval(interval_s)
        other.join()


def test_a_peak_is_bit_identical_in_any_slot_and_company():
    engine, phantom = Engine(), small_phantom()
    first, later = phantom.at(0).frame, phantom.at(0.4).frame

    def peaks(slots):
        for slot in slots:
            engine.update_filters(PatchRequest(slot, first, 60 + 50j + slot % 2), Rates(1, 1, 0, 1))
            engine.update_filters(PatchRequest(slot, later, 61 + 50j), Rates(0, 0.2, 0.5, 1))
        return engine.search([PatchRequest(slot, later, 60 + 50j) for slot in slots])

    (alone,) = peaks([0])
    for count in range(2, 12):
        assert set(peaks(range(count))[::2]) == {alone}


def test_a_filter_update_waits_for_its_slot_and_does_the_same_whenever_it_runs():
    phantom = small_phantom()
    first, later = phantom.at(0).frame, phantom.at(0.4).frame

    def peak_after(between):
        engine, buffer = Engine(), replace(later, pixels=later.pixels.copy())
        for slot in (0, 1):
            engine.update_filters(PatchRequest(slot, first, 60 + 50j), Rates(1, 1, 0, 1))
        engine.update_filters(PatchRequest(0, buffer, 61 + 50j), Rates(1, 1, 0, 0))
        buffer.pixels[:] = 0  # as a frame grabber would
        engine.search([PatchRequest(1, later, 60 + 50j)])
        assert engine.has_deferred_updates
        between(engine)
        (peak,) = engine.search([PatchRequest(0, later, 61 + 50j)])
        assert not engine.has_deferred_updates
        return peak

    def fail_once(engine):
        working = engine.launchers[0]
        engine.launchers[0] = working._replace(learn=lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            engine.apply_deferred_updates()
        engine.launchers[0] = working

    at_search, when_idle, retried = map(peak_after, (id, Engine.apply_deferred_updates, fail_once))
    assert at_search == when_idle == retried
    assert (at_search.cell, at_search.score) == pytest.approx((61 + 50j, 1), abs=0.01)


def test_sessions_share_launches_and_one_fault_stays_its_own():
    engine, phantom = Engine(), small_phantom(landmarks=2)
    first, trackers = phantom.at(0), [LandmarkTracker(engine) for _ in range(4)]
    for tracker in trackers:
        for point_px in first.truth_px.tolist():
            tracker.add(first.frame, point_px)
    trackers[0].tracks[1].history.add = lambda *_: 1 / 0
    assert not engine.has_deferred_updates
    launches, request = engine.launches, Request(phantom.at(0.05).frame)
    fault, *seen = update_many([(tracker, request) for tracker in trackers])
    assert engine.launches == launches + 1
    assert isinstance(fault, ZeroDivisionError)
    assert seen[0][0].position_px
    assert seen[0] == seen[1] == seen[2]


def test_slots_run_out_with_a_clear_error():
    engine = Engine(EngineSettings(capacity=1))
    engine.acquire()
    with pytest.raises(LimitError, match="no room"):
        engine.acquire()


def test_the_self_test_refuses_weights_that_cannot_track():
    weights = load_weights(FAST)
    self_test(Engine(weights=weights))
    dead = {name: 0 * values for name, values in weights.tensors.items()}
    with pytest.raises(DeviceError, match="self-test failed"):
        self_test(Engine(weights=replace(weights, tensors=dead)))


def test_tracking_on_the_cpu_does_not_import_torch():
    code = (
        "import sys; from sonolock.landmark import engine, selftest;"
        "selftest.self_test(engine.Engine()); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_saved_weights_open_unchanged(tmp_path):
    weights = load_weights(FAST)
    weights.save(tmp_path / "w")
    assert load_weights(FAST, tmp_path / "w").sha256 == weights.sha256
    assert replace(weights, bound=weights.bound[::-1]).sha256 != weights.sha256


def test_weights_keep_working_when_the_default_network_changes(tmp_path, monkeypatch):
    load_weights(FAST).save(tmp_path / "saved")
    wider = replace(FAST.architecture, name="wider", layers=(presets.Layer(64, 5),))
    monkeypatch.setitem(PRESETS, "fast", replace(FAST, architecture=wider))
    released = Path(__file__).parents[1] / "released/78f0d04/fast.safetensors"
    for path in (tmp_path / "saved", released):
        engine = Engine(EngineSettings(weights=path))
        assert follow(engine, small_phantom(landmarks=1).play(0.5)).tracking.all()


def test_bad_weights_name_their_fault(tmp_path):
    weights, name = load_weights(FAST), "network.convolutions.0.bias"
    (tmp_path / "cut").write_bytes((SHIPPED / "fast.safetensors").read_bytes()[:-9])
    replace(weights, tensors=weights.tensors | {name: np.ones(3, "f4")}).save(tmp_path / "odd")
    nan = weights.tensors[name] * np.nan
    replace(weights, tensors=weights.tensors | {name: nan}).save(tmp_path / "nan")
    load_weights(PAPER).save(tmp_path / "paper")
    safetensors.numpy.save_file(
        weights.tensors, tmp_path / "new", {FORMAT: json.dumps({"version": 3})}
    )
    for file, cause in {
        "cut": "not a whole Sonolock weights file",
        "odd": "does not hold the values of the fast network",
        "nan": "not finite",
        "paper": "needs --preset paper",
        "new": "format version 3",
    }.items():
        with pytest.raises(InvalidInputError, match=cause):
            load_weights(FAST, tmp_path / file)
