"""Smoothed pieces of a volume that can be read at any point in millimetres."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sonolock.core.frame import Floats, Frame, Geometry, Pixels
from sonolock.volume.arrays import Ints, Singles
from sonolock.volume.jit import kernel


@dataclass(frozen=True, eq=False)
class Block:
    """Values on a regular grid, indexed [z, y, x]. NaN means that there is no data."""

    values: Singles
    axes_mm: Floats  # one column for a step along each of x, y and z
    origin_mm: Floats

    @classmethod
    def cube(cls, values: ArrayLike, step_mm: float) -> Self:
        """Place values on an isotropic grid whose middle is the origin."""
        singles = np.array(values, np.float32, order="C")
        return cls(singles, np.eye(3) * step_mm, (1 - np.array(singles.shape[::-1])) / 2 * step_mm)

    @property
    def spacing_mm(self) -> Floats:
        return np.asarray(np.linalg.norm(self.axes_mm, axis=0))

    def to_mm(self, indices: ArrayLike) -> Floats:
        steps = np.asarray(indices, np.float64)
        return np.asarray(np.einsum("...j,ij->...i", steps, self.axes_mm) + self.origin_mm)

    def sample(self, points_mm: ArrayLike) -> Singles:
        """Interpolate at points (..., 3). The result is NaN off the grid."""
        points = np.asarray(points_mm, np.float64)
        to_index = np.asarray(np.linalg.inv(self.axes_mm), np.float64)
        values = _trilinear(self.values, to_index, self.origin_mm, points.reshape(-1, 3))
        return values.reshape(points.shape[:-1])

    def blurred(self, sigma_mm: ArrayLike) -> "Block":
        """Return a Gaussian-filtered copy. Data ends one filter radius earlier on every side."""
        values = self.values
        for axis, sigma in enumerate(np.asarray(sigma_mm) / self.spacing_mm):
            if radius := _radius(sigma):
                weights = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2)
                weights /= 2 * weights.sum() - 1
                stride = math.prod(values.shape[3 - axis :])
                flat = _convolve(values.ravel(), stride, weights.astype(np.float32))
                values = flat.reshape(values.shape)
                # Filtering the flat array wraps round at the edges.
                edges = values.swapaxes(0, 2 - axis)
                edges[:radius] = edges[-radius:] = np.nan
        return Block(values, self.axes_mm, self.origin_mm)


def box_indices(low: Ints, high: Ints) -> Ints:
    """Return x, y, z of each voxel from `low` up to `high`, in an array indexed [z, y, x]."""
    return np.asarray(np.indices((high - low).tolist()).T + low, order="C")


def cube_points(half_mm: float, step_mm: float) -> Floats:
    """Return the points (n, n, n, 3) of the smallest `Block.cube` that reaches `half_mm`."""
    count = math.ceil(half_mm / step_mm)
    return np.asarray(box_indices(np.full(3, -count), np.full(3, count + 1)) * step_mm, np.float64)


def bounds_px(geometry: Geometry, centre_mm: Floats, half_mm: float) -> tuple[Ints, Ints]:
    """Return the first voxel, and one past the last, of a box cut to the volume."""
    centre, half = geometry.to_px(centre_mm), half_mm / np.array(geometry.spacing_mm)
    low = np.clip(np.floor(centre - half), 0, geometry.size_px)
    high = np.clip(np.ceil(centre + half) + 1, low, geometry.size_px)
    return low.astype(np.int64), high.astype(np.int64)


def cut(
    frame: Frame,
    step_mm: float,
    sigma_mm: float,
    centre_mm: Floats | None = None,
    half_mm: float = 0.0,
) -> Block:
    """Return a box of the volume, or all of it, smoothed and thinned to about `step_mm`.

    Whole voxels are averaged, which is far cheaper than resampling. So the block keeps the
    volume's axes, and its steps may differ by axis.
    """
    geometry = frame.geometry
    spacing_mm, size = np.array(geometry.spacing_mm), np.array(geometry.size_px)
    factors = np.maximum(np.floor(step_mm / spacing_mm + 0.6), 1).astype(np.int64)
    low, high = (0 * size, size) if centre_mm is None else bounds_px(geometry, centre_mm, half_mm)
    # Averaging has done part of the smoothing already.
    rest_mm = np.sqrt(np.maximum(sigma_mm**2 - (factors**2 - 1) * spacing_mm**2 / 12, 0))
    pad = np.array([_radius(sigma) for sigma in rest_mm / (factors * spacing_mm)])
    # Cells lie at multiples of the factors, so that a value does not depend on the box.
    first, last = low // factors - pad, (high - 1) // factors + pad
    values = np.empty(np.maximum(last - first + 1, 1)[::-1], np.float32)
    _average(np.ascontiguousarray(frame.pixels), first, factors, values)
    origin_mm = geometry.to_mm(first * factors + (factors - 1) / 2)
    return Block(values, geometry.axes_mm * factors, origin_mm).blurred(rest_mm)


def _radius(sigma: float) -> int:
    return int(2.2 * sigma + 0.4)


@kernel("void(Array(u1, 3, 'C', readonly=True), i8[::1], i8[::1], f4[:, :, ::1])")
def _average(pixels: Pixels, first: Ints, factors: Ints, out: Singles) -> None:
    """Average cells of voxels, repeating the volume's faces outwards.

    The zeros at either end of a row are outside the scanner's fan, and become NaN: the fan's
    edge stays with the probe, and must not be taken for anatomy.
    """
    depth, height, width = pixels.shape
    row = np.empty(width, np.int32)
    scale = np.float32(1 / (factors[0] * factors[1] * factors[2]))
    across = factors[0]
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            for x in range(width):
                row[x] = 0
            for dz in range(factors[2]):
                z = min(max((first[2] + k) * factors[2] + dz, 0), depth - 1)
                for dy in range(factors[1]):
                    source = pixels[z, min(max((first[1] + j) * factors[1] + dy, 0), height - 1)]
                    for x in range(width):
                        row[x] += source[x]
            left, right = 0, width - 1
            while left < width and row[left] == 0:
                left += 1
            while right > left and row[right] == 0:
                right -= 1
            cells = out[k, j]
            if across == 1 and left <= first[0] and first[0] + len(cells) <= right + 1:
                inner = row[first[0] :]  # the common case, in a form that vectorises
                for i in range(len(cells)):
                    cells[i] = np.float32(inner[i]) * scale
                continue
            for i in range(len(cells)):
                start = (first[0] + i) * across
                total = 0
                if left <= start and start + across <= right + 1:
                    for x in range(start, start + across):
                        total += row[np.uint64(x)]
                    cells[i] = np.float32(total) * scale
                    continue
                seen = True
                for x in range(start, start + across):
                    nearest = min(max(x, 0), width - 1)
                    seen &= left <= nearest <= right
                    total += row[nearest]
                cells[i] = np.float32(total) * scale if seen else np.nan


@kernel("f4[::1](f4[::1], i8, f4[::1])")
def _convolve(values: Singles, stride: int, weights: Singles) -> Singles:
    """Filter with symmetric weights, given from the middle outwards. The ends are left unset."""
    out = np.empty(len(values), np.float32)
    reach = (len(weights) - 1) * stride
    end = len(values) - reach
    for start in range(reach, end, 1024):  # a piece that stays in the cache
        piece, middle, weight = out[start : min(start + 1024, end)], values[start:], weights[0]
        for i in range(len(piece)):
            piece[i] = weight * middle[i]
        for tap in range(1, len(weights)):
            before, after = values[start - tap * stride :], values[start + tap * stride :]
            weight = weights[tap]
            for i in range(len(piece)):
                piece[i] += weight * (before[i] + after[i])
    return out


@kernel("f4[::1](f4[:, :, ::1], f8[:, :], f8[:], f8[:, :])")
def _trilinear(values: Singles, to_index: Floats, origin: Floats, points: Floats) -> Singles:
    depth, height, width = values.shape
    flat, out = values.reshape(-1), np.empty(len(points), np.float32)
    one, row, plane = np.uint64(1), np.uint64(width), np.uint64(width * height)
    for n in range(len(points)):
        a, b, c = points[n, 0] - origin[0], points[n, 1] - origin[1], points[n, 2] - origin[2]
        x = to_index[0, 0] * a + to_index[0, 1] * b + to_index[0, 2] * c
        y = to_index[1, 0] * a + to_index[1, 1] * b + to_index[1, 2] * c
        z = to_index[2, 0] * a + to_index[2, 1] * b + to_index[2, 2] * c
        if not (0 <= x < width - 1 and 0 <= y < height - 1 and 0 <= z < depth - 1):
            out[n] = np.nan
            continue
        i, j, k = int(x), int(y), int(z)
        u, v, w = np.float32(x - i), np.float32(y - j), np.float32(z - k)
        p = np.uint64((k * height + j) * width + i)  # unsigned, which spares a test for wrapping
        q = p + plane
        front_top = flat[p] + u * (flat[p + one] - flat[p])
        front_low = flat[p + row] + u * (flat[p + row + one] - flat[p + row])
        back_top = flat[q] + u * (flat[q + one] - flat[q])
        back_low = flat[q + row] + u * (flat[q + row + one] - flat[q + row])
        front = front_top + v * (front_low - front_top)
        out[n] = front + w * (back_top + v * (back_low - back_top) - front)
    return out
