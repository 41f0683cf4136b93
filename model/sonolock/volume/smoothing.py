"""Averaging and blurring voxels. In the results, NaN means that there is no data."""

import functools

import numpy as np

from sonolock.core.frame import Pixels
from sonolock.volume.arrays import Ints, Singles
from sonolock.volume.jit import inlined, kernel


@functools.lru_cache(64)
def gaussian(sigma_steps: float) -> Singles:
    """Return a filter's weights from the middle outwards."""
    radius = int(2.2 * sigma_steps + 0.4)
    weights = np.exp(-0.5 * (np.arange(radius + 1) / (sigma_steps or 1)) ** 2)
    return np.asarray(weights / (2 * weights.sum() - 1), np.float32)


@kernel("void(Array(u1, 3, 'C', readonly=True), i8[::1], i8[::1], f4[:, :, ::1])")
def average(pixels: Pixels, first: Ints, factors: Ints, out: Singles) -> None:
    """Average cells of voxels, repeating the volume's faces outwards.

    The zeros at either end of a row are outside the scanner's fan, and become NaN: the fan's
    edge stays with the probe, and must not be taken for anatomy.
    """
    depth, height, width = pixels.shape
    across, down, through = factors
    row, count = np.empty(width, np.int32), out.shape[2]
    scale = np.float32(1 / (across * down * through))
    start = min(max(first[0] * across, 0), width - 1)
    stop = max(min((first[0] + count) * across, width), 1)
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            # Only a row that is black at an end of the box has to be read to its own ends.
            for left, right in ((start, stop - 1), (0, width - 1)):
                span = range(np.uint64(left), np.uint64(right + 1))  # unsigned, and so unchecked
                for x in span:
                    row[x] = 0
                for z in range((first[2] + k) * through, (first[2] + k + 1) * through):
                    for y in range((first[1] + j) * down, (first[1] + j + 1) * down):
                        plane, line = min(max(z, 0), depth - 1), min(max(y, 0), height - 1)
                        for x in span:
                            row[x] += pixels[plane, line, x]
                if row[left] and row[right]:
                    break
            while left < width and row[left] == 0:
                left += 1
            while right > left and row[right] == 0:
                right -= 1
            low = min(max(-(-left // across) - first[0], 0), count)
            high = max(min((right + 1) // across - first[0], count), low)
            cells, at = range(np.uint64(high - low)), np.uint64((first[0] + low) * across)
            to, one = np.uint64(low), np.uint64(1)
            if across == 1:  # the common cases, in forms that vectorise
                for i in cells:
                    out[k, j, to + i] = np.float32(row[at + i]) * scale
            elif across == 2:
                for i in cells:
                    out[k, j, to + i] = np.float32(row[at + i + i] + row[at + i + i + one]) * scale
            else:
                high = low
            for rest in (range(low), range(high, count)):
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
