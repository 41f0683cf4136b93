"""What the engine needs of whatever runs the step."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from sonolock.landmark.weights import Weights

MAX_BATCH = {"cpu": 8, "cuda": 256}  # on a CPU, larger batches only fall out of the cache


@dataclass(frozen=True, eq=False)
class Inputs:
    """Host buffers that the engine fills before a launch, one row per patch."""

    slots: NDArray[np.int64]
    patches: NDArray[np.float32]
    rates: NDArray[np.float32]


class Runtime(Protocol):
    """Keeps every landmark's filters and template on a device, in fixed slots."""

    device: str
    inputs: Inputs

    def __init__(self, weights: Weights, device: str, capacity: int) -> None: ...

    @staticmethod
    def has_cuda() -> bool: ...

    def locate(self, count: int) -> NDArray[np.float32]:
        """Run `Step.locate` on the inputs' first rows. The result lasts until the next call."""

    def learn(self, count: int) -> None:
        """Run `Step.learn` on the first rows of the inputs, whose slots must differ."""


def launch_sizes(device: str) -> list[int]:
    """A captured graph has a fixed shape, so on a GPU a batch is padded to a power of two."""
    sizes = range(1, MAX_BATCH[device] + 1)
    return [size for size in sizes if device == "cpu" or size.bit_count() == 1]


def pad(inputs: Inputs, count: int, sizes: list[int], spare_slot: int) -> int:
    """Return the launch size for `count` patches, and point the other rows at the spare slot."""
    size = next(size for size in sizes if size >= count)
    if size > count:
        inputs.slots[count:size] = spare_slot
    return size
