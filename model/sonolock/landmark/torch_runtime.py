"""Runs the step in torch: eagerly on the CPU, and as captured graphs on CUDA."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sonolock.core.errors import DeviceError
from sonolock.landmark.inputs import Inputs, Layout
from sonolock.landmark.peaks import output_width
from sonolock.landmark.resampler import Resampler
from sonolock.landmark.runtime import Launcher
from sonolock.landmark.step import Step
from sonolock.landmark.weights import Weights

_RUNS_BEFORE_CAPTURE = 3  # libraries allocate and choose kernels in their first runs


def build_step(weights: Weights) -> Step:
    step = Step(weights.preset.architecture)
    step.load_state_dict({name: torch.tensor(t) for name, t in weights.tensors.items()})
    return step


def has_cuda() -> bool:
    return torch.cuda.is_available()


def launchers(weights: Weights, device: str, layout: Layout) -> list[Launcher]:
    if device == "cuda" and not has_cuda():
        raise DeviceError("torch finds no CUDA device: check the driver, or choose the CPU")
    try:
        state = _State(weights, device, layout)
        # The largest comes first, so that the others fit into the memory that it leaves.
        return [state.launcher(size) for size in reversed(layout.sizes)][::-1]
    except RuntimeError as error:  # as CUDA's errors are, running out of memory among them
        raise DeviceError(f"torch cannot run on {device}: {error}") from error


class _State:
    """The step and the landmarks' state, on the device."""

    def __init__(self, weights: Weights, device: str, layout: Layout) -> None:
        self._device, self._layout = device, layout
        self._step = build_step(weights).requires_grad_(False).to(device)
        self._resampler = Resampler(layout.architecture.patch_px).to(device)
        self._filters = torch.zeros(layout.pool_shapes["filters"], device=device)
        self._templates = torch.zeros(layout.pool_shapes["templates"], device=device)
        # Only copies from and to pinned memory can be captured.
        self._host = partial(torch.zeros, pin_memory=device == "cuda")
        self._prepare = _Capture() if device == "cuda" else lambda launch: launch

    def launcher(self, size: int) -> Launcher:
        step, filters, templates = self._step, self._filters, self._templates
        inputs = Inputs(self._layout, size, lambda n: self._host(n, dtype=torch.uint8).numpy())
        rows = self._host(size, output_width(step.architecture))

        def locate() -> None:
            slots, patches, _ = self._uploaded(inputs)
            rows.copy_(step.locate(filters[slots], patches), non_blocking=True)

        def remember() -> None:
            slots, patches, rates = self._uploaded(inputs)
            templates.index_copy_(0, slots, step.remember(templates[slots], patches, rates))

        def learn() -> None:
            slots, patches, rates = self._uploaded(inputs)
            learned = step.learn(filters[slots], templates[slots], patches, rates)
            filters.index_copy_(0, slots, learned)

        learning, remembering, locating = map(self._prepare, (learn, remember, locate))

        def located() -> NDArray[np.float32]:
            locating()
            return rows.numpy()

        return Launcher(inputs, located, remembering, learning)

    def _uploaded(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """Return the slots, patches and rates of a launch."""
        block = torch.from_numpy(inputs.block).to(self._device, non_blocking=True)
        fed = {
            name: block[inputs.spans[name]].view(torch.from_numpy(array).dtype).view(array.shape)
            for name, array in inputs.arrays.items()
        }
        if self._layout.form == "gpu":
            fed["patches"] = self._resampler(fed["regions"], fed["samplings"])
        return fed["slots"], fed["patches"], fed["rates"]


class _Capture:
    """Captures launches with their copies, so that each costs one replay.

    They can share one pool of memory, since they run one at a time and leave nothing in it.
    """

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, launch: Callable[[], None]) -> Callable[[], None]:
        stream, graph = self._stream, torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        # TF32 would move tracks away from the CPU's.
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            with torch.cuda.stream(stream):
                for _ in range(_RUNS_BEFORE_CAPTURE):
                    launch()
            with torch.cuda.graph(graph, self._pool, stream):
                launch()

        def replay() -> None:
            graph.replay()
            torch.cuda.current_stream().synchronize()  # the host's buffers are about to be reused

        return replay
