"""Cuts patches on a millimetre grid out of frames, for tracking and training alike."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Frame

Patch = NDArray[np.float32]
Point = complex  # x + iy in mm from the centre of the first pixel, along the image's axes

_BLUR_CELLS = 0.45  # sigma against aliasing


def to_point(frame: Frame, position_px: tuple[float, ...]) -> Point:
    x_mm, y_mm = frame.geometry.spacing_mm
    return complex(position_px[0] * x_mm, position_px[1] * y_mm)


def to_pixels(frame: Frame, point: Point) -> tuple[float, float]:
    x_mm, y_mm = frame.geometry.spacing_mm
    return point.real / x_mm, point.imag / y_mm


def crop(frame: Frame, centre: Point, cell_mm: float, out: Patch) -> Patch:
    """Fill the square `out` with grey levels round `centre`. The image's edge is repeated."""
    (x_mm, y_mm), (width, height) = frame.geometry.spacing_mm, frame.geometry.size_px
    across = _axis(cell_mm / x_mm, len(out), width)
    down = _axis(cell_mm / y_mm, len(out), height)
    columns, x_first = across.window(centre.real / x_mm)
    rows, y_first = down.window(centre.imag / y_mm)
    region: cv2.typing.MatLike = frame.pixels[rows, columns]
    if region.ndim == 3:
        region = cv2.cvtColor(region, cv2.COLOR_RGB2GRAY)
    if across.binning * down.binning > 1:  # keeps the cost of fine images near that of coarse ones
        size = (region.shape[1] // across.binning, region.shape[0] // down.binning)
        region = cv2.resize(region, size, interpolation=cv2.INTER_AREA)
    region = cv2.sepFilter2D(region, cv2.CV_32F, across.blur, down.blur)
    to_region = np.array(((across.step, 0.0, x_first), (0.0, down.step, y_first)))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(region, to_region, out.shape, out, flags, cv2.BORDER_REPLICATE)
    return out


class _Axis(NamedTuple):
    """How a patch is cut along one axis, wherever it lies. Lengths are in binned pixels."""

    binning: int
    blur: Patch
    step: float
    half: float  # from the patch's centre to its outermost sample
    margin: float
    bins: int

    def window(self, centre_px: float) -> tuple[slice, float]:
        """Return the pixels to read, and where the first sample lies among their bins."""
        binning, _, _, half, margin, bins = self
        centre = centre_px / binning
        start = min(max(int(centre - half - margin), 0), bins - 1)
        stop = min(max(int(centre + half + margin) + 1, start + 1), bins)
        return slice(start * binning, stop * binning), centre - half + 0.5 / binning - 0.5 - start


@lru_cache(maxsize=256)
def _axis(cell_px: float, cells: int, size_px: int) -> _Axis:
    binning = min(max(int(cell_px / 1.1), 1), size_px)
    step = cell_px / binning
    # With the pixels' own width, the blur adds up to the same at any spacing.
    sigma = math.sqrt(max((_BLUR_CELLS * step) ** 2 - 0.15, 0.01))
    blur = np.asarray(cv2.getGaussianKernel(2 * math.ceil(2 * sigma) + 1, sigma), np.float32)
    return _Axis(
        binning, blur, step, step * (cells - 1) / 2, 2 * step + 2 / binning, size_px // binning
    )
