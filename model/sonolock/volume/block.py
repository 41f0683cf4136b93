"""Smoothed pieces of a volume that can be read at any point in millimetres."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sonolock.core.frame import Floats, Frame, Geometry
from sonolock.volume.arrays import Ints, Singles
from sonolock.volume.jit import kernel
from sonolock.volume.matrices import inverse
from sonolock.volume.smoothing import average, blur, gaussian

_PIECE = 1024  # values that stay in the cache between two loops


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

    @cached_property
    def spacing_mm(self) -> Floats:
        return np.asarray(np.sqrt((self.axes_mm**2).sum(axis=0)))

    @cached_property
    def steps_per_mm(self) -> Floats:
        """The inverse of `axes_mm`."""
        return inverse(self.axes_mm)

    def to_mm(self, indices: ArrayLike) -> Floats:
        steps = np.asarray(indices, np.float64)
        return np.asarray(np.einsum("...j,ij->...i", steps, self.axes_mm) + self.origin_mm)

    def to_indices(self, points_mm: Floats) -> Singles:
        """Return rows of x, y and z for points (n, 3), as `interpolate` takes them."""
        return _to_indices(self.steps_per_mm, self.origin_mm, points_mm)

    def sample(self, points_mm: ArrayLike) -> Singles:
        """Interpolate at points (..., 3). The result is NaN off the grid."""
        points = np.asarray(points_mm, np.float64)
        indices = self.to_indices(points.reshape(-1, 3))
        return interpolate(self.values, indices).reshape(points.shape[:-1])

    def around(self, centre_mm: Floats, half_mm: float, rim: Ints) -> "Block":
        """Return the box that reaches this far from a point, and `rim` steps further."""
        centre, half = self.steps_per_mm @ (centre_mm - self.origin_mm), half_mm / self.spacing_mm
        low = np.maximum(np.floor(centre - half).astype(np.int64) - rim, 0)
        high = np.maximum(np.ceil(centre + half).astype(np.int64) + rim + 1, 0)
        values = self.values[low[2] : high[2], low[1] : high[1], low[0] : high[0]]
        return Block(values.copy(), self.axes_mm, self.to_mm(low))

    def blurred(self, sigma_mm: ArrayLike) -> "Block":
        """Return a Gaussian-filtered copy. Data ends one filter radius earlier on every side."""
        filters = map(gaussian, (np.asarray(sigma_mm) / self.spacing_mm).tolist())
        return Block(blur(self.values, *filters), self.axes_mm, self.origin_mm)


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
    pad = np.array(
        [len(gaussian(steps)) - 1 for steps in (rest_mm / (factors * spacing_mm)).tolist()]
    )
    # Cells lie at multiples of the factors, so that a value does not depend on the box.
    first, last = low // factors - pad, (high - 1) // factors + pad
    values = np.empty(np.maximum(last - first + 1, 1)[::-1], np.float32)
    average(np.ascontiguousarray(frame.pixels), first, factors, values)
    origin_mm = geometry.to_mm(first * factors + (factors - 1) / 2)
    return Block(values, geometry.axes_mm * factors, origin_mm).blurred(rest_mm)


@kernel("f4[:, ::1](f8[:, ::1], f8[:], f8[:, :])")
def _to_indices(matrix: Floats, origin: Floats, points: Floats) -> Singles:
    out = np.empty((3, len(points)), np.float32)
    for n in range(len(points)):
        x, y, z = points[n, 0] - origin[0], points[n, 1] - origin[1], points[n, 2] - origin[2]
        for axis in range(3):
            out[axis, n] = matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z
    return out


@kernel("f4[::1](f4[:, :, ::1], f4[:, ::1])")
def interpolate(values: Singles, indices: Singles) -> Singles:
    """Interpolate trilinearly at indices given as rows of x, y and z. NaN is off the grid."""
    depth, height, width = values.shape
    flat, out = values.reshape(-1), np.full(indices.shape[1], np.nan, np.float32)
    if min(depth, height, width) < 2:
        return out
    xs, ys, zs, zero = indices[0], indices[1], indices[2], np.float32(0)
    right, low, back = np.float32(width - 1), np.float32(height - 1), np.float32(depth - 1)
    one, row, plane = np.uint64(1), np.uint64(width), np.uint64(width * height)
    corners, shares = np.empty(_PIECE, np.int64), np.empty((3, _PIECE), np.float32)
    for start in range(0, len(out), _PIECE):
        piece = out[start : start + _PIECE]
        # Finding the cells vectorises, and reading them does not, so each has its own loop.
        for n in range(len(piece)):
            at = np.uint64(start + n)
            x, y, z = xs[at], ys[at], zs[at]
            is_on = (x >= 0) & (x < right) & (y >= 0) & (y < low) & (z >= 0) & (z < back)
            x, y, z = (x, y, z) if is_on else (zero, zero, zero)
            i, j, k = np.int32(x), np.int32(y), np.int32(z)
            corners[n] = (k * height + j) * width + i
            shares[0, n] = x - np.float32(i) if is_on else np.float32(np.nan)
            shares[1, n], shares[2, n] = y - np.float32(j), z - np.float32(k)
        for n in range(len(piece)):
            u, v, w, p = shares[0, n], shares[1, n], shares[2, n], np.uint64(corners[n])
            q = p + plane
            front_top = flat[p] + u * (flat[p + one] - flat[p])
            front_low = flat[p + row] + u * (flat[p + row + one] - flat[p + row])
            back_top = flat[q] + u * (flat[q + one] - flat[q])
            back_low = flat[q + row] + u * (flat[q + row + one] - flat[q + row])
            front = front_top + v * (front_low - front_top)
            piece[n] = front + w * (back_top + v * (back_low - back_top) - front)
    return out
