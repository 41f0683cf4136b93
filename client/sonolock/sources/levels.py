"""The map from 16-bit and floating-point samples to 8 bits."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from sonolock.core.frame import Pixels
from sonolock.sources.reader import Samples


@dataclass(frozen=True)
class Levels:
    """A linear window. One serves a whole sequence, so that tissue keeps its brightness."""

    black: float
    white: float

    @classmethod
    def fitting(cls, samples: Samples) -> Self:
        """Choose the window for finite samples that are not all equal.

        Its ends are powers of two. That recovers the scanner's own range (8, 12 or 16 bits,
        or 0 to 1), so recordings from one scanner share a window.
        """
        low, high = float(samples.min()), float(samples.max())
        black, white = -_power_of_two(-low), _power_of_two(high)
        if samples.dtype.kind != "f" and black == 0:
            white = max(white, 256.0)
        if low > 256 and low > high - low:  # a pedestal, such as signed data stored unsigned
            return cls(low, low + _power_of_two(high - low))
        return cls(black, white)

    def apply(self, samples: Samples) -> Pixels:
        scaled = np.subtract(samples, self.black, dtype=np.float32)
        scaled *= 256 / (self.white - self.black)
        return scaled.clip(0, 255, out=scaled).astype(np.uint8)


def _power_of_two(at_least: float) -> float:
    return 2.0 ** math.ceil(math.log2(at_least)) if at_least > 0 else 0.0
