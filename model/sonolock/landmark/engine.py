"""Owns the device: hands out slots, and runs the patches of many sessions in shared launches."""

import logging
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2

from sonolock.core.errors import DeviceError, InvalidInputError, LimitError
from sonolock.core.frame import Frame
from sonolock.landmark.inputs import Layout
from sonolock.landmark.patches import Point, Region, region_round
from sonolock.landmark.peaks import Peak, read_peaks
from sonolock.landmark.presets import preset_named
from sonolock.landmark.runtime import Launcher
from sonolock.landmark.weights import Weights, load_weights

log = logging.getLogger(__name__)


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
    as_on_gpu: bool = False  # runs the GPU's form of the step on the CPU too, which is slow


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
        device, self.launchers = _start(settings, self.weights)
        self._free = list(reversed(range(settings.capacity)))
        self.info = EngineInfo(self.preset.name, settings.runtime, device, self.weights.sha256)
        self.launches = 0
        self.max_batch = self.launchers[-1].inputs.size
        self._deferred: dict[int, tuple[Region, Rates]] = {}  # filter updates, by slot
        self._is_captured, self._thread = device == "cuda" or settings.as_on_gpu, threading.local()
        self._thread.is_warm = True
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

    def warm_up(self) -> None:
        """Make ready to launch from this thread, as the thread that made the engine is.

        ONNX Runtime captures its CUDA graphs again for each thread, and runs a graph three times
        to do so. That is slow, and must not befall a landmark's filters.
        """
        if self._is_captured and not hasattr(self._thread, "is_warm"):
            for launcher in self.launchers:
                launcher.warm_up()
            self._thread.is_warm = True

    def search(self, requests: Sequence[PatchRequest]) -> list[Peak]:
        """Return the best match in each patch."""
        if self._deferred:
            self._apply_updates({request.slot for request in requests})
        architecture, peaks = self.preset.architecture, []
        for start in range(0, len(requests), self.max_batch):
            batch = requests[start : start + self.max_batch]
            slots, _, centres, scales = zip(*batch, strict=True)
            rows = self._filled(slots, list(map(self._region, batch))).locate()[: len(batch)]
            peaks += read_peaks(rows, centres, scales, architecture)
        return peaks

    def update_filters(self, request: PatchRequest, rates: Rates) -> None:
        """Learn a landmark's appearance from a patch centred on it.

        A filter update does not affect this frame's result, so only its pixels are copied now. The
        rest is deferred until the slot is next searched, or until the caller has time to spare.
        """
        self._apply_updates([request.slot])
        region = self._region(request)
        self._deferred[request.slot] = Region(region.pixels.copy(), *region[1:]), rates

    def apply_deferred_updates(self) -> None:
        """Launch one batch of the filter updates that are waiting."""
        self._apply_updates(list(self._deferred)[: self.max_batch])

    def _apply_updates(self, slots: Iterable[int]) -> None:
        due = [slot for slot in slots if slot in self._deferred]
        for start in range(0, len(due), self.max_batch):
            batch = due[start : start + self.max_batch]
            regions, rates = zip(*[self._deferred[slot] for slot in batch], strict=True)
            launcher = self._filled(batch, regions)
            launcher.inputs.arrays["rates"][: len(batch)] = rates
            if any(one.seed for one in rates):
                launcher.remember()
            launcher.learn()
            for slot in batch:  # only now, so that an update whose launch failed is tried again
                del self._deferred[slot]

    def _region(self, request: PatchRequest) -> Region:
        _, frame, centre, scale = request
        architecture = self.preset.architecture
        return region_round(frame, centre, architecture.cell_mm * scale, architecture.patch_px)

    def _filled(self, slots: Sequence[int], regions: Sequence[Region]) -> Launcher:
        """Put a batch into the inputs of the smallest launch that holds it."""
        self.warm_up()
        for launcher in self.launchers:
            if launcher.inputs.size >= len(slots):
                break
        launcher.inputs.fill(slots, regions)
        self.launches += 1
        return launcher


def _start(settings: EngineSettings, weights: Weights) -> tuple[str, list[Launcher]]:
    """Return the device and its launchers. Only `auto` may end up on a device not asked for."""
    if settings.device in ("cpu", "cuda"):
        return settings.device, _warm_launchers(settings, weights, settings.device)
    if settings.device != "auto":
        raise InvalidInputError(f"unknown device {settings.device!r}; choose cpu, cuda or auto")
    try:
        return "cuda", _warm_launchers(settings, weights, "cuda")
    except DeviceError as error:
        why = str(error)
    launchers = _warm_launchers(settings, weights, "cpu")
    log.warning("Tracking on the CPU, because %s", why)
    return "cpu", launchers


def _warm_launchers(settings: EngineSettings, weights: Weights, device: str) -> list[Launcher]:
    """Import and start a runtime, and run every part of the step at every size."""
    if settings.runtime == "onnx":
        from sonolock.landmark.onnx_runtime import launchers
    elif settings.runtime == "torch":
        if not find_spec("torch"):
            raise DeviceError('the torch runtime needs torch: pip install ".[train]"')
        from sonolock.landmark.torch_runtime import launchers
    else:
        raise InvalidInputError(f"unknown runtime {settings.runtime!r}; choose onnx or torch")
    form = "gpu" if device == "cuda" or settings.as_on_gpu else "cpu"
    made = launchers(weights, device, Layout(weights.preset.architecture, settings.capacity, form))
    try:
        for launcher in made:
            launcher.warm_up()
    except RuntimeError as error:  # such as running out of memory
        raise DeviceError(f"{settings.runtime} cannot run on {device}: {error}") from error
    return made
