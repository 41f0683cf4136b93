"""What a launch reads: one block of host memory, so that on a GPU it is one upload."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonolock.landmark.patches import BLUR_TAPS, Region, region_px, resample, sampling
from sonolock.landmark.presets import Architecture

_CPU_SIZES = range(1, 9)  # larger batches only fall out of the cache
# A captured graph has a fixed shape, so a batch is padded to one of a few. Eight patches are far
# too few to fill a GPU, so a smaller launch would save little.
_GPU_SIZES = (8, 32, 128)
_MOST_GPU_FEATURES = 1 << 23  # values in a launch, which bounds its memory


@dataclass(frozen=True)
class Layout:
    """The form of the step that runs, and the sizes of its launches and of its state."""

    architecture: Architecture
    capacity: int  # landmarks
    form: str  # cpu, which is given patches, or gpu, which cuts them out of their regions

    @property
    def sizes(self) -> list[int]:
        if self.form == "cpu":
            return [size for size in _CPU_SIZES if size <= self.capacity]
        fitting = _MOST_GPU_FEATURES // math.prod(self.architecture.template_shape)
        return sorted({min(size, self.capacity, fitting) for size in _GPU_SIZES})

    @property
    def pool_shapes(self) -> dict[str, tuple[int, ...]]:
        """Each landmark has a slot, and there is a spare one for the rows that pad a launch."""
        return {
            "filters": (self.capacity + 1, *self.architecture.filter_shape),
            "templates": (self.capacity + 1, *self.architecture.template_shape),
        }

    @property
    def row_types(self) -> dict[str, np.dtype[Any]]:
        """What each patch adds to the inputs. The widest types come first, to stay aligned."""
        side, region = self.architecture.patch_px, region_px(self.architecture.patch_px)
        types: dict[str, Any] = {"slots": "i8", "rates": ("f4", (4,))}
        if self.form == "cpu":
            types["patches"] = "f4", (side, side)
        else:
            types["samplings"] = "f4", (2 * (3 + BLUR_TAPS),)
            types["regions"] = "u1", (region, region)
        return {name: np.dtype(spec) for name, spec in types.items()}


def _zeros(count: int) -> NDArray[np.uint8]:
    return np.zeros(count, np.uint8)


class Inputs:
    """The rows of a launch of one size. Each array is the `spans` of the same name of `block`."""

    def __init__(
        self, layout: Layout, size: int, zeros: Callable[[int], NDArray[np.uint8]] = _zeros
    ) -> None:
        self.size, self._spare_slot, types = size, layout.capacity, layout.row_types
        ends = list(accumulate(size * row.itemsize for row in types.values()))
        self.spans = dict(zip(types, map(slice, [0, *ends], ends), strict=False))
        self.block = zeros(ends[-1])
        self.arrays: dict[str, NDArray[Any]] = {
            name: self.block[self.spans[name]].view(row.base).reshape(size, *row.shape)
            for name, row in types.items()
        }
        self.arrays["slots"][:] = self._spare_slot

    def fill(self, slots: Sequence[int], regions: Sequence[Region]) -> None:
        arrays = self.arrays
        arrays["slots"][:] = [*slots] + [self._spare_slot] * (self.size - len(slots))
        if "patches" in arrays:
            for row, region in enumerate(regions):
                resample(region, arrays["patches"][row])
        elif regions:
            arrays["samplings"][: len(regions)] = [sampling(region) for region in regions]
            for row, region in enumerate(regions):
                height, width = region.pixels.shape
                arrays["regions"][row, :height, :width] = region.pixels
