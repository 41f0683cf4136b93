"""The GPU's form of the step: on CUDA where there is a device, and on the CPU everywhere."""

import math
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
import torch

from sonolock.core.errors import DeviceError
from sonolock.landmark import onnx_runtime
from sonolock.landmark.engine import Engine, EngineSettings, PatchRequest, Rates
from sonolock.landmark.inputs import Layout
from sonolock.landmark.patches import region_px
from sonolock.landmark.peaks import output_width
from sonolock.landmark.presets import ARCHITECTURES, FAST, PAPER, PRESETS
from sonolock.landmark.resampler import Resampler
from sonolock.landmark.selftest import self_test
from sonolock.landmark.step import Step
from tests.landmark.following import follow, small_phantom

HAS_CUDA = {
    "torch": torch.cuda.is_available(),
    "onnx": torch.cuda.is_available() and onnx_runtime.has_cuda(),
}
PARTS = ("locate", "remember", "learn")


def on_cuda(runtime, *values):
    absent = pytest.mark.skipif(not HAS_CUDA[runtime], reason=f"no CUDA device for {runtime}")
    return pytest.param(runtime, *values, marks=[pytest.mark.gpu, absent])


everywhere = pytest.mark.parametrize(
    ("runtime", "device"),
    [("torch", "cpu"), ("onnx", "cpu"), on_cuda("torch", "cuda"), on_cuda("onnx", "cuda")],
)


def as_on_gpu(preset, runtime, device, capacity):
    return Engine(EngineSettings(preset, None, runtime, device, capacity, as_on_gpu=True))


@pytest.mark.parametrize("preset", PRESETS)
@everywhere
def test_the_gpus_form_gives_the_tracks_of_the_cpus_form(preset, runtime, device):
    scene = {"lifts_s": ((1.0, 1.5),)} if preset == "fast" else {"landmarks": 1}
    shots = list(small_phantom(seed=5, **scene).play(2.5 if preset == "fast" else 0.3))
    capacity = len(shots[0].truth_px)
    other = as_on_gpu(preset, runtime, device, capacity)
    in_floats = Engine(EngineSettings(preset, runtime="torch", capacity=capacity))
    expected, got = follow(in_floats, shots), follow(other, shots)
    assert other.info.device == device
    assert expected.tracking.mean() > 0.7
    assert (got.tracking == expected.tracking).all()
    np.testing.assert_allclose(got.positions_mm, expected.positions_mm, atol=2e-3)
    np.testing.assert_allclose(got.bounds_mm, expected.bounds_mm, rtol=0.02)
    self_test(other)


@everywhere
def test_padding_and_other_sizes_leave_a_landmarks_filters_alone(runtime, device):
    engine, frame = as_on_gpu("fast", runtime, device, 10), small_phantom().at(0).frame
    requests = [PatchRequest(slot, frame, 50 + 50j + 2 * slot) for slot in range(10)]
    for request in requests:
        engine.update_filters(request, Rates(1, 1, 0, 0))
    before = engine.search(requests)
    assert [peak.score for peak in before] == pytest.approx([1] * 10, abs=0.02)
    for count in (9, 1):  # each launch has rows to spare, which named other slots last time
        engine.search(requests[::-1][: max(count + 1, 8)])
        for request in requests[:count]:
            engine.update_filters(request, Rates(0, 0.5, 0.5, 0))
        engine.apply_deferred_updates()
    np.testing.assert_allclose(engine.search(requests), before, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
@pytest.mark.parametrize("form", ["cpu", "gpu"])
def test_no_launch_is_larger_than_the_capacity(architecture, form):
    for capacity in (1, 3, 8, 9, 100, 5000):
        sizes = Layout(architecture, capacity, form).sizes
        assert 0 < sizes[0] <= sizes[-1] <= capacity


def test_the_papers_largest_intermediate_on_a_gpu_is_bounded():
    context_windows = 4 * 4 * math.prod(PAPER.architecture.template_shape)  # at most, in bytes
    assert Layout(PAPER.architecture, 5000, "gpu").sizes[-1] * context_windows < 200e6
    assert Layout(FAST.architecture, 5000, "gpu").sizes[-1] > 100


@pytest.mark.parametrize(("runtime", "form"), [("onnx", "cpu"), ("onnx", "gpu"), ("torch", "gpu")])
def test_every_launch_has_run_before_the_engine_is_ready(runtime, form, monkeypatch):
    module, runs = import_module(f"sonolock.landmark.{runtime}_runtime"), []

    def noting(launcher):
        def note(part):
            return lambda: runs.append((part, launcher.inputs.size)) or getattr(launcher, part)()

        return launcher._replace(**{part: note(part) for part in PARTS})

    real = module.launchers
    monkeypatch.setattr(module, "launchers", lambda *given: list(map(noting, real(*given))))
    engine = Engine(EngineSettings(runtime=runtime, capacity=9, as_on_gpu=form == "gpu"))
    warmed, frame = set(runs), small_phantom().at(0).frame
    runs.clear()
    for count in range(1, 10):
        requests = [PatchRequest(slot, frame, 60 + 50j) for slot in range(count)]
        for request in requests:
            engine.update_filters(request, Rates(1, 1, 0, 0))
        engine.search(requests)
    assert set(runs) == warmed

    runs.clear()
    for request in requests[:5]:
        engine.update_filters(request, Rates(0, 0.1, 0, 0))
    engine.apply_deferred_updates()
    engine.search(requests[:5])
    assert [part for part, _ in runs] == ["learn", "locate"]  # the templates are not rewritten

    runs.clear()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(engine.search, requests).result() == engine.search(requests)
    assert (set(runs) == warmed) == (form == "gpu")  # whose graphs belong to a thread


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_the_step_needs_nothing_from_the_host_so_cuda_can_capture_it(preset):
    """A meta tensor has no values to read back, and does not mix with the host's tensors."""
    shapes, side = preset.architecture, preset.architecture.patch_px
    step, region = Step(shapes).to("meta"), (region_px(side),) * 2
    filters, templates, regions, samplings, rates = (
        torch.empty(4, *shape, device="meta")
        for shape in (shapes.filter_shape, shapes.template_shape, region, (16,), (4,))
    )
    patches = Resampler(side).to("meta")(regions.byte(), samplings)
    assert step.locate(filters, patches).shape == (4, output_width(shapes))
    assert step.remember(templates, patches, rates).shape == templates.shape
    assert step.learn(filters, templates, patches, rates).shape == filters.shape


@pytest.mark.parametrize("runtime", [on_cuda("torch")])
def test_landmarks_come_and_go_without_allocating_on_the_gpu(runtime):
    engine = Engine(EngineSettings(runtime=runtime, device="cuda"))
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    for landmarks in (1, 5, 3):
        assert follow(engine, small_phantom(landmarks=landmarks).play(1)).tracking.all()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before


@pytest.mark.parametrize("runtime", [name for name, has in HAS_CUDA.items() if not has])
def test_cuda_that_is_absent_fails_loudly_and_auto_says_why_it_takes_the_cpu(runtime, caplog):
    with pytest.raises(DeviceError, match=r"(?i)cuda") as refusal:
        Engine(EngineSettings(runtime=runtime, device="cuda"))
    assert Engine(EngineSettings(runtime=runtime, device="auto")).info.device == "cpu"
    assert str(refusal.value) in caplog.text


def test_running_out_of_memory_at_the_start_is_a_device_error(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Step, "learn", exhausted)
    with pytest.raises(DeviceError, match="out of memory"):
        Engine(EngineSettings(runtime="torch", capacity=1))
