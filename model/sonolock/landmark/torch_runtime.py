"""Runs the step in torch: eagerly on the CPU, and as captured graphs on CUDA."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from sonolock.core.errors import DeviceError
from sonolock.landmark.peaks import output_width
from sonolock.landmark.runtime import Inputs, launch_sizes, pad
from sonolock.landmark.step import Step
from sonolock.landmark.weights import Weights


def build_step(weights: Weights) -> Step:
    step = Step(weights.preset.architecture)
    step.load_state_dict({name: torch.tensor(t) for name, t in weights.tensors.items()})
    return step


class TorchRuntime:
    """See `Runtime`."""

    def __init__(self, weights: Weights, device: str, capacity: int) -> None:
        architecture = weights.preset.architecture
        if device == "cuda" and not self.has_cuda():
            raise DeviceError("torch finds no CUDA device: check the driver, or choose the CPU")
        self.device, self._spare_slot, self._sizes = device, capacity, launch_sizes(device)
        self._step = build_step(weights).requires_grad_(False).to(device)
        rows, side = self._sizes[-1], architecture.patch_px
        host = partial(torch.zeros, pin_memory=device == "cuda")  # so that copies can be captured
        self._slots = host(rows, dtype=torch.int64).fill_(capacity)
        self._patches, self._rates = host(rows, side, side), host(rows, 4)
        self._outputs = host(rows, output_width(architecture))
        self.inputs = Inputs(self._slots.numpy(), self._patches.numpy(), self._rates.numpy())
        self._filters = torch.zeros(capacity + 1, *architecture.filter_shape, device=device)
        self._templates = torch.zeros(capacity + 1, *architecture.template_shape, device=device)
        self._locates = {size: self._prepare(partial(self._locate, size)) for size in self._sizes}
        self._learns = {size: self._prepare(partial(self._learn, size)) for size in self._sizes}

    @staticmethod
    def has_cuda() -> bool:
        return torch.cuda.is_available()

    def locate(self, count: int) -> NDArray[np.float32]:
        self._locates[pad(self.inputs, count, self._sizes, self._spare_slot)]()
        return self._outputs.numpy()[:count]

    def learn(self, count: int) -> None:
        self._learns[pad(self.inputs, count, self._sizes, self._spare_slot)]()

    def _upload(self, size: int, *buffers: torch.Tensor) -> list[torch.Tensor]:
        return [buffer[:size].to(self.device, non_blocking=True) for buffer in buffers]

    def _locate(self, size: int) -> None:
        slots, patches = self._upload(size, self._slots, self._patches)
        outputs = self._step.locate(self._filters[slots], patches)
        self._outputs[:size].copy_(outputs, non_blocking=True)

    def _learn(self, size: int) -> None:
        slots, patches, rates = self._upload(size, self._slots, self._patches, self._rates)
        rows = self._step.learn(self._filters[slots], self._templates[slots], patches, rates)
        self._filters.index_copy_(0, slots, rows[0])
        self._templates.index_copy_(0, slots, rows[1])

    def _prepare(self, launch: Callable[[], None]) -> Callable[[], None]:
        """On CUDA, capture a launch with its copies, so that a frame costs one replay."""
        if self.device == "cpu":
            return launch
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        # TF32 would move tracks away from the CPU's.
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            with torch.cuda.stream(stream):
                launch()  # libraries allocate and choose kernels on a first run
            stream.synchronize()
            with torch.cuda.graph(graph, stream=stream):
                launch()

        def replay() -> None:
            graph.replay()
            torch.cuda.current_stream().synchronize()  # the host's buffers are about to be reused

        return replay
