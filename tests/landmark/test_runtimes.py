"""The engine, its runtimes and its weights."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from sonolock.core.errors import DeviceError, InvalidInputError, LimitError
from sonolock.core.tracker import Request
from sonolock.landmark import presets
from sonolock.landmark.engine import Engine, EngineSettings, PatchRequest, Rates
from sonolock.landmark.onnx_runtime import OnnxRuntime
from sonolock.landmark.peaks import output_width
from sonolock.landmark.presets import FAST, PAPER, PRESETS
from sonolock.landmark.runtime import Inputs, launch_sizes, pad
from sonolock.landmark.selftest import self_test
from sonolock.landmark.step import Step
from sonolock.landmark.tracker import LandmarkTracker, update_many
from sonolock.landmark.weights import FORMAT, SHIPPED, load_weights
from tests.landmark.following import follow, small_phantom

HAS_CUDA = {
    "torch": torch.cuda.is_available(),
    "onnx": torch.cuda.is_available() and OnnxRuntime.has_cuda(),
}


def on_cuda(runtime, *values):
    absent = pytest.mark.skipif(not HAS_CUDA[runtime], reason=f"no CUDA device for {runtime}")
    return pytest.param(runtime, *values, marks=[pytest.mark.gpu, absent])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("runtime", "device"), [("torch", "cpu"), on_cuda("torch", "cuda"), on_cuda("onnx", "cuda")]
)
def test_every_runtime_gives_the_tracks_of_the_shipped_graphs(preset, runtime, device):
    """So this also fails when the step has changed and the graphs were not exported again."""
    scene = {"lifts_s": ((1.0, 1.5),)} if preset == "fast" else {"landmarks": 1}
    shots = list(small_phantom(seed=5, **scene).play(2.5 if preset == "fast" else 0.8))
    other = Engine(EngineSettings(preset, runtime=runtime, device=device, capacity=8))
    expected, got = follow(Engine(EngineSettings(preset)), shots), follow(other, shots)
    assert other.info.device == device
    assert expected.tracking.mean() > 0.7
    assert (got.tracking == expected.tracking).all()
    np.testing.assert_allclose(got.positions_mm, expected.positions_mm, atol=2e-3)
    np.testing.assert_allclose(got.bounds_mm, expected.bounds_mm, rtol=0.02)
    self_test(other)


@pytest.mark.parametrize("runtime", [on_cuda("torch")])
def test_landmarks_come_and_go_without_allocating_on_the_gpu(runtime):
    engine = Engine(EngineSettings(runtime=runtime, device="cuda"))
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    for landmarks in (1, 5, 3):
        assert follow(engine, small_phantom(landmarks=landmarks).play(1)).tracking.all()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before


@pytest.mark.parametrize("runtime", [name for name, has in HAS_CUDA.items() if not has])
def test_cuda_that_is_absent_fails_loudly_and_auto_takes_the_cpu(runtime):
    with pytest.raises(DeviceError, match=r"(?i)cuda"):
        Engine(EngineSettings(runtime=runtime, device="cuda"))
    assert Engine(EngineSettings(runtime=runtime, device="auto")).info.device == "cpu"


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_the_step_needs_nothing_from_the_host_so_cuda_can_capture_it(preset):
    """A meta tensor has no values to read back, and does not mix with the host's tensors."""
    shapes, side = preset.architecture, preset.architecture.patch_px
    step = Step(shapes).to("meta")
    filters, templates, patches, rates = (
        torch.empty(4, *shape, device="meta")
        for shape in (shapes.filter_shape, shapes.template_shape, (side, side), (4,))
    )
    assert step.locate(filters, patches).shape == (4, output_width(shapes))
    learned = step.learn(filters, templates, patches, rates)
    assert [one.shape for one in learned] == [filters.shape, templates.shape]


def test_a_gpu_batch_is_padded_with_the_spare_slot():
    inputs = Inputs(np.arange(256), np.empty(0), np.empty(0))
    assert pad(inputs, 5, launch_sizes("cuda"), spare_slot=999) == 8
    assert inputs.slots[:9].tolist() == [0, 1, 2, 3, 4, 999, 999, 999, 8]


def test_a_peak_is_bit_identical_in_any_slot_and_company():
    engine, phantom = Engine(), small_phantom()
    first, later = phantom.at(0).frame, phantom.at(0.4).frame

    def peaks(slots):
        for slot in slots:
            engine.update_filters(PatchRequest(slot, first, 60 + 50j + slot % 2), Rates(1, 1, 0, 1))
            engine.update_filters(PatchRequest(slot, later, 61 + 50j), Rates(0, 0.2, 0.5, 1))
        return engine.search([PatchRequest(slot, later, 60 + 50j) for slot in slots])

    (alone,) = peaks([0])
    assert peaks(range(11))[::2] == [alone] * 6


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
        engine.runtime.learn = lambda _: 1 / 0
        with pytest.raises(ZeroDivisionError):
            engine.apply_deferred_updates()
        del engine.runtime.learn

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
