"""Cuts patches on a millimetre grid out of frames, for tracking and training alike."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Frame, Pixels

Patch = NDArray[np.float32]
Point = complex  # x + iy in mm from the centre of the first pixel, along the image's axes

BLUR_TAPS = 5  # the most that the blur needs
_BLUR_CELLS = 0.45  # sigma against aliasing
_BLUR_REACH = 3.25  # sigmas, beyond which a tap is under 0.5% of the central one
_LEAST_BINNED_STEP = 1.1  # bins per cell; a step is always under twice this
_LINEAR, _EDGE = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE


def to_point(frame: Frame, position_px: tuple[float, ...]) -> Point:
    x_mm, y_mm = frame.geometry.spacing_mm
    return complex(position_px[0] * x_mm, position_px[1] * y_mm)


def to_pixels(frame: Frame, point: Point) -> tuple[float, float]:
    x_mm, y_mm = frame.geometry.spacing_mm
    return point.real / x_mm, point.imag / y_mm


class Region(NamedTuple):
    """The grey pixels that a patch is cut from, and where its first sample lies among them."""

    pixels: Pixels
    x_first: float
    y_first: float
    across: "_Axis"
    down: "_Axis"


def region_px(patch_px: int) -> int:
    """Return the longest side that a patch's region can have, at any spacing."""
    return math.ceil(2 * _LEAST_BINNED_STEP * (patch_px - 1)) + BLUR_TAPS + 3


def crop(frame: Frame, centre: Point, cell_mm: float, out: Patch) -> Patch:
    """Fill the square `out` with grey levels round `centre`. The image's edge is repeated."""
    return resample(region_round(frame, centre, cell_mm, len(out)), out)


def region_round(frame: Frame, centre: Point, cell_mm: float, patch_px: int) -> Region:
    """Return what a patch needs of a frame. It may share the frame's memory."""
    (x_mm, y_mm), (width, height) = frame.geometry.spacing_mm, frame.geometry.size_px
    across, down = _axes(x_mm, y_mm, width, height, cell_mm, patch_px)
    columns, x_first = across.window(centre.real)
    rows, y_first = down.window(centre.imag)
    pixels: Any = frame.pixels[rows, columns]
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if across.binning * down.binning > 1:  # keeps the cost of fine images near that of coarse ones
        size = (pixels.shape[1] // across.binning, pixels.shape[0] // down.binning)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return Region(pixels, x_first, y_first, across, down)


def resample(region: Region, out: Patch) -> Patch:
    """Blur a region, and sample it on the patch's grid. `Resampler` does the same on a GPU."""
    pixels, x_first, y_first, across, down = region
    blurred = cv2.sepFilter2D(pixels, cv2.CV_32F, across.blur, down.blur, None, (-1, -1), 0, _EDGE)
    to_region = np.array(((across.step, 0.0, x_first), (0.0, down.step, y_first)))
    cv2.warpAffine(blurred, to_region, out.shape, out, _LINEAR, _EDGE)
    return out


def sampling(region: Region) -> tuple[float, ...]:
    """Say how to resample a region, for x and then y, in the columns that `Resampler` reads."""
    pixels, x_first, y_first, across, down = region
    height, width = pixels.shape
    return x_first, across.step, width - 1, *across.taps, y_first, down.step, height - 1, *down.taps


class _Axis(NamedTuple):
    """How a patch is cut along one axis, wherever it lies. Lengths are in binned pixels."""

    binning: int
    blur: Patch
    taps: tuple[float, ...]  # the blur, padded to `BLUR_TAPS`
    step: float
    half: float  # from the patch's centre to its outermost sample
    margin: float
    bins: int
    pixel_mm: float

    def window(self, centre_mm: float) -> tuple[slice, float]:
        """Return the pixels to read, and where the first sample lies among their bins."""
        binning, _, _, _, half, margin, bins, pixel_mm = self
        centre = centre_mm / pixel_mm / binning
        start, stop = int(centre - half - margin), int(centre + half + margin) + 1
        if start < 0 or stop > bins:
            start = min(max(start, 0), bins - 1)
            stop = min(max(stop, start + 1), bins)
        return slice(start * binning, stop * binning), centre - half + 0.5 / binning - 0.5 - start


@lru_cache(maxsize=256)
def _axes(
    x_mm: float, y_mm: float, width: int, height: int, cell_mm: float, cells: int
) -> tuple[_Axis, _Axis]:
    return _axis(x_mm, width, cell_mm, cells), _axis(y_mm, height, cell_mm, cells)


def _axis(pixel_mm: float, size_px: int, cell_mm: float, cells: int) -> _Axis:
    cell_px = cell_mm / pixel_mm
    binning = min(max(int(cell_px / _LEAST_BINNED_STEP), 1), size_px)
    step = cell_px / binning
    # With the pixels' own width, the blur adds up to the same at any spacing.
    sigma = math.sqrt(max((_BLUR_CELLS * step) ** 2 - 0.15, 0.01))
    reach = min(int(_BLUR_REACH * sigma), BLUR_TAPS // 2)
    blur = np.asarray(cv2.getGaussianKernel(2 * reach + 1, sigma), np.float32)
    taps = tuple(np.pad(blur[:, 0], BLUR_TAPS // 2 - reach).tolist())
    half, margin = step * (cells - 1) / 2, reach + 1.0  # interpolation reads one more
    return _Axis(binning, blur, taps, step, half, margin, size_px // binning, pixel_mm)
