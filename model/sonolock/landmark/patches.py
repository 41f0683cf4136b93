"""Cuts patches on a millimetre grid out of frames, for tracking and training alike."""

import math
from functools import lru_cache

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
    (x_px, y_px), (x_mm, y_mm) = to_pixels(frame, centre), frame.geometry.spacing_mm
    width, height = frame.geometry.size_px
    columns, x_bin, x_kernel, x_step, x_first = _plan(x_px, cell_mm / x_mm, len(out), width)
    rows, y_bin, y_kernel, y_step, y_first = _plan(y_px, cell_mm / y_mm, len(out), height)
    region: cv2.typing.MatLike = frame.pixels[rows, columns]
    if region.ndim == 3:
        region = cv2.cvtColor(region, cv2.COLOR_RGB2GRAY)
    if x_bin * y_bin > 1:  # keeps the cost of fine images near that of coarse ones
        size = (region.shape[1] // x_bin, region.shape[0] // y_bin)
        region = cv2.resize(region, size, interpolation=cv2.INTER_AREA)
    region = cv2.sepFilter2D(region, cv2.CV_32F, x_kernel, y_kernel)
    to_region = np.array(((x_step, 0, x_first), (0, y_step, y_first)))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(region, to_region, out.shape, out, flags, cv2.BORDER_REPLICATE)
    return out


def _plan(
    centre_px: float, cell_px: float, cells: int, size_px: int
) -> tuple[slice, int, Patch, float, float]:
    """Plan one axis: pixels to read, their binning and blur, then the step and the first sample."""
    binning = min(max(int(cell_px / 1.1), 1), size_px)
    first_px = centre_px - cell_px * (cells - 1) / 2
    margin_px = 2 * cell_px + 2
    bins = size_px // binning
    start = min(max(int((first_px - margin_px) / binning), 0), bins - 1)
    stop = min(max(int((2 * centre_px - first_px + margin_px) / binning) + 1, start + 1), bins)
    step = cell_px / binning
    first = (first_px + 0.5) / binning - 0.5 - start
    return slice(start * binning, stop * binning), binning, _kernel(round(step, 2)), step, first


@lru_cache(maxsize=512)
def _kernel(step: float) -> Patch:
    """The blur that, with the pixels' own width, adds up to the same at any spacing."""
    sigma = math.sqrt(max((_BLUR_CELLS * step) ** 2 - 0.15, 0.01))
    return np.asarray(cv2.getGaussianKernel(2 * math.ceil(2 * sigma) + 1, sigma), np.float32)
