"""Owns the device: hands out slots, and runs the patches of many sessions in shared launches."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from sonolock.core.errors import DeviceError, InvalidInputError, LimitError
from sonolock.core.frame import Frame
from sonolock.landmark.patches import Patch, Point, crop
from sonolock.landmark.peaks import Peak, read_peak
from sonolock.landmark.presets import preset_named
from sonolock.landmark.runtime import Runtime
from sonolock.landmark.weights import Weights, load_weights


class PatchRequest(NamedTuple):
    """Where to cut a patch for the landmark whose filters are in a slot."""

    slot: int
    frame: Frame
    centre: Point
    scale: float = 1.0


class Rates(NamedTuple):
    """How much a filter update takes from its patch. See `Step.learn`."""

    seed: float
    adaptive: float
    fusion: float
    symmetry: float


@dataclass(frozen=True)
class EngineSettings:
    preset: str = "fast"
    weights: Path | None = None
    runtime: str = "onnx"  # or torch
    device: str = "cpu"  # or cuda, or auto
    capacity: int = 256  # landmarks


@dataclass(frozen=True)
class EngineInfo:
    preset: str
    runtime: str
    device: str
    weights_sha256: str


class Engine:
    """Use it from one thread at a time. `weights` stands in for the settings' preset and file."""

    def __init__(self, settings: EngineSettings | None = None, weights: Weights | None = None):
        settings = settings or EngineSettings()
        self.weights = weights or load_weights(preset_named(settings.preset), settings.weights)
        self.preset = self.weights.preset
        self.runtime = _open_runtime(settings, self.weights)
        self._free = list(reversed(range(settings.capacity)))
        self.info = EngineInfo(
            self.preset.name, settings.runtime, self.runtime.device, self.weights.sha256
        )
        self.launches = 0
        self.max_batch = len(self.runtime.inputs.slots)
        self._deferred: dict[int, tuple[Patch, Rates]] = {}  # filter updates, by slot
        cv2.setNumThreads(1)  # waking its threads takes longer than cutting a patch

    @property
    def free_slots(self) -> int:
        return len(self._free)

    @property
    def has_deferred_updates(self) -> bool:
        return bool(self._deferred)

    def acquire(self) -> int:
        if not self._free:
            raise LimitError("no room for another landmark: remove one, or close a session")
        return self._free.pop()

    def release(self, slot: int) -> None:
        self._deferred.pop(slot, None)
        self._free.append(slot)

    def search(self, requests: Sequence[PatchRequest]) -> list[Peak]:
        """Return the best match in each patch."""
        if self._deferred:
            self._apply_updates({request.slot for request in requests})
        inputs, architecture, peaks = self.runtime.inputs, self.preset.architecture, []
        for start in range(0, len(requests), self.max_batch):
            batch = requests[start : start + self.max_batch]
            for row, request in enumerate(batch):
                inputs.slots[row] = request.slot
                self._crop(request, inputs.patches[row])
            self.launches += 1
            for request, out in zip(batch, self.runtime.locate(len(batch)).tolist(), strict=True):
                peaks.append(read_peak(out, request.centre, request.scale, architecture))
        return peaks

    def update_filters(self, request: PatchRequest, rates: Rates) -> None:
        """Learn a landmark's appearance from a patch centred on it.

        A filter update does not affect this frame's result, so only the patch is cut now. The rest
        is deferred until the slot is next searched, or until the caller has time to spare.
        """
        self._apply_updates([request.slot])
        patch = np.empty_like(self.runtime.inputs.patches[0])
        self._deferred[request.slot] = self._crop(request, patch), rates

    def apply_deferred_updates(self) -> None:
        """Launch one batch of the filter updates that are waiting."""
        self._apply_updates(list(self._deferred)[: self.max_batch])

    def _apply_updates(self, slots: Iterable[int]) -> None:
        inputs, due = self.runtime.inputs, [slot for slot in slots if slot in self._deferred]
        for start in range(0, len(due), self.max_batch):
            batch = due[start : start + self.max_batch]
            for row, slot in enumerate(batch):
                inputs.slots[row] = slot
                inputs.patches[row], inputs.rates[row] = self._deferred[slot]
            self.launches += 1
            self.runtime.learn(len(batch))
            for slot in batch:  # only now, so that an update whose launch failed is tried again
                del self._deferred[slot]

    def _crop(self, request: PatchRequest, out: Patch) -> Patch:
        cell_mm = self.preset.architecture.cell_mm * request.scale
        return crop(request.frame, request.centre, cell_mm, out)


def _open_runtime(settings: EngineSettings, weights: Weights) -> Runtime:
    """Import and start a runtime. Only `auto` may end up on another device than the one asked."""
    device, capacity = settings.device, settings.capacity
    if device not in ("cpu", "cuda", "auto"):
        raise InvalidInputError(f"unknown device {device!r}; choose cpu, cuda or auto")
    kind: type[Runtime]
    if settings.runtime == "onnx":
        from sonolock.landmark.onnx_runtime import OnnxRuntime

        kind = OnnxRuntime
    elif settings.runtime == "torch":
        if not find_spec("torch"):
            raise DeviceError('the torch runtime needs torch: pip install ".[train]"')
        from sonolock.landmark.torch_runtime import TorchRuntime

        kind = TorchRuntime
    else:
        raise InvalidInputError(f"unknown runtime {settings.runtime!r}; choose onnx or torch")
    if device == "auto" and kind.has_cuda():
        with suppress(DeviceError):  # a CUDA build on a machine without a GPU
            return kind(weights, "cuda", capacity)
    return kind(weights, "cuda" if device == "cuda" else "cpu", capacity)
