"""Averaging and blurring voxels. In the results, NaN means that there is no data."""

import functools

import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Pixels
from sonolock.volume.arrays import Ints, Singles
from sonolock.volume.jit import inlined, kernel


@functools.lru_cache(64)
def gaussian(sigma_steps: float) -> Singles:
    """Return a filter's weights from the middle outwards."""
    radius = int(2.2 * sigma_steps + 0.4)
    weights = np.exp(-0.5 * (np.arange(radius + 1) / (sigma_steps or 1)) ** 2)
    return np.asarray(weights / (2 * weights.sum() - 1), np.float32)


@inlined
def _add_rows(
    pixels: Pixels, z: int, y: int, factors: Ints, start: int, stop: int, row: NDArray[np.int32]
) -> None:
    """Put the sum of a cell's rows of voxels into `row`, from `start` up to `stop`."""
    depth, height, _ = pixels.shape
    span = range(np.uint64(start), np.uint64(stop))  # unsigned, which spares a test for wrapping
    for x in span:
        row[x] = 0
    for dz in range(factors[2]):
        for dy in range(factors[1]):
            plane, line = min(max(z + dz, 0), depth - 1), min(max(y + dy, 0), height - 1)
            for x in span:
                row[x] += pixels[plane, line, x]


@kernel("void(Array(u1, 3, 'C', readonly=True), i8[::1], i8[::1], f4[:, :, ::1])")
def average(pixels: Pixels, first: Ints, factors: Ints, out: Singles) -> None:
    """Average cells of voxels, repeating the volume's faces outwards.

    The zeros at either end of a row are outside the scanner's fan, and become NaN: the fan's
    edge stays with the probe, and must not be taken for anatomy.
    """
    width = pixels.shape[2]
    across, row = factors[0], np.empty(width, np.int32)
    scale = np.float32(1 / (across * factors[1] * factors[2]))
    begin, end = first[0] * across, (first[0] + out.shape[2]) * across
    start, stop = min(max(begin, 0), width - 1), max(min(end, width), 1)
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            z, y = (first[2] + k) * factors[2], (first[1] + j) * factors[1]
            _add_rows(pixels, z, y, factors, start, stop, row)
            left, right = start, stop - 1
            if row[left] == 0 or row[right] == 0:  # only then can the fan end within the box
                _add_rows(pixels, z, y, factors, 0, width, row)
                left, right = 0, width - 1
                while left < width and row[left] == 0:
                    left += 1
                while right > left and row[right] == 0:
                    right -= 1
            low = min(max(-(-left // across) - first[0], 0), out.shape[2])
            high = max(min((right + 1) // across - first[0], out.shape[2]), low)
            cells, voxels = out[k, j, low:high], row[(first[0] + low) * across :]
            if across == 1:  # the common cases, in forms that vectorise
                for i in range(len(cells)):
                    cells[i] = np.float32(voxels[i]) * scale
            elif across == 2:
                for i in range(len(cells)):
                    cells[i] = np.float32(voxels[2 * i] + voxels[2 * i + 1]) * scale
            else:
                for i in range(len(cells)):
                    cells[i] = np.float32(voxels[across * i : across * (i + 1)].sum()) * scale
            for rest in (range(low), range(high, out.shape[2])):
                for i in rest:
                    total, seen = 0, True
                    for x in range((first[0] + i) * across, (first[0] + i + 1) * across):
                        nearest = min(max(x, 0), width - 1)
                        seen &= left <= nearest <= right
                        total += row[nearest]
                    out[k, j, i] = np.float32(total) * scale if seen else np.nan


@inlined
def _convolve(values: Singles, start: int, stride: int, weights: Singles, out: Singles) -> None:
    """Filter `values[start:]` into `out`. Taking two taps a pass halves the writes."""
    middle, weight, radius = values[start:], weights[0], len(weights) - 1
    for tap in range(0, radius + 1, 2):
        far = min(tap + 1, radius)
        a, b = values[start - tap * stride :], values[start + tap * stride :]
        c, d = values[start - far * stride :], values[start + far * stride :]
        near_weight, far_weight = weights[tap], weights[far] * np.float32(far > tap)
        if tap == 0:
            for n in range(len(out)):
                out[n] = weight * middle[n] + far_weight * (c[n] + d[n])
        else:
            for n in range(len(out)):
                out[n] += near_weight * (a[n] + b[n]) + far_weight * (c[n] + d[n])


@kernel("f4[:, :, ::1](f4[:, :, ::1], f4[::1], f4[::1], f4[::1])")
def blur(values: Singles, along_x: Singles, along_y: Singles, along_z: Singles) -> Singles:
    """Filter with a `gaussian` along each axis. Data ends one radius earlier on every side.

    It finishes one plane before the next, so that the work stays in the cache.
    """
    depth, height, width = values.shape
    rim_x, rim_y, rim_z = len(along_x) - 1, len(along_y) - 1, len(along_z) - 1
    out, plane = np.empty_like(values), height * width
    first, second = (
        np.empty(plane, np.float32),
        np.empty(max(height - 2 * rim_y, 0) * width, np.float32),
    )
    for z in range(depth):
        if not (rim_z <= z < depth - rim_z and 2 * rim_y < height and 2 * rim_x < width):
            out[z] = np.nan
            continue
        _convolve(values.reshape(-1), z * plane, plane, along_z, first)
        _convolve(first, rim_y * width, width, along_y, second)
        rows = out[z, rim_y : height - rim_y].reshape(-1)
        _convolve(second, rim_x, 1, along_x, rows[rim_x : len(rows) - rim_x])
        out[z, :rim_y] = out[z, height - rim_y :] = np.nan
        for x in range(rim_x):  # where the rows wrapped round
            for y in range(height):
                out[z, y, x] = out[z, y, width - 1 - x] = np.nan
    return out
