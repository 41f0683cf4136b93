"""Images and where their pixels lie.

Arrays are indexed [y, x] or [z, y, x]. Every tuple of coordinates is ordered x, y[, z].
The centre of the first pixel is index 0.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from operator import mul

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sonolock.core.errors import InvalidInputError

Vector = tuple[float, ...]
Floats = NDArray[np.float64]
Pixels = NDArray[np.uint8]

SPACING_RANGE_MM = (0.01, 5.0)
_ROUNDING_MM = 0.05


@dataclass(frozen=True)
class Geometry:
    """The grid of a 2D image or a volume.

    `direction` is row-major, with one column per image axis, as in ITK. An empty origin is
    zero and an empty direction is the identity.
    """

    size_px: tuple[int, ...]
    spacing_mm: Vector
    origin_mm: Vector = ()
    direction: Vector = ()

    def __post_init__(self) -> None:
        axes = len(self.size_px)
        if axes not in (2, 3) or min(self.size_px) < 1:
            raise InvalidInputError(f"an image has 2 or 3 non-empty axes, not {self.size_px}")
        low, high = SPACING_RANGE_MM
        if len(self.spacing_mm) != axes or not all(low <= s <= high for s in self.spacing_mm):
            raise InvalidInputError(
                f"spacing must be {axes} values from {low} to {high} mm, not {self.spacing_mm}"
            )
        if not self.origin_mm:
            object.__setattr__(self, "origin_mm", (0.0,) * axes)
        if not self.direction:
            object.__setattr__(self, "direction", tuple(np.eye(axes).ravel().tolist()))
        if len(self.origin_mm) != axes or not all(map(math.isfinite, self.origin_mm)):
            raise InvalidInputError(f"origin must be {axes} finite values, not {self.origin_mm}")
        if len(self.direction) != axes**2 or not _is_orthonormal(self.direction, axes):
            raise InvalidInputError(f"direction must be an orthonormal {axes}x{axes} matrix")

    @cached_property
    def ndim(self) -> int:
        return len(self.size_px)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of a grey array on this grid."""
        return self.size_px[::-1]

    @cached_property
    def axes_mm(self) -> Floats:
        """A matrix whose columns are one pixel's step along each image axis."""
        return np.array(self.direction, np.float64).reshape(self.ndim, -1) * self.spacing_mm

    def to_mm(self, points_px: ArrayLike) -> Floats:
        """Convert points (..., ndim) from pixels to the image's physical frame."""
        return np.asarray(np.asarray(points_px) @ self.axes_mm.T + self.origin_mm, np.float64)

    def to_px(self, points_mm: ArrayLike) -> Floats:
        """Convert points (..., ndim) from the image's physical frame to pixels."""
        return (np.asarray(points_mm, np.float64) - self.origin_mm) @ self._steps_per_mm.T

    def point_to_mm(self, point_px: Vector) -> Vector:
        """`to_mm` for one point, which takes numpy ten times as long."""
        return tuple([sum(map(mul, row, point_px), start) for start, row in self._rows[0]])

    def point_to_px(self, point_mm: Vector) -> Vector:
        return tuple([sum(map(mul, row, point_mm), start) for start, row in self._rows[1]])

    def contains(self, point_px: Vector) -> bool:
        """Whether a point lies on the image. A NaN does not."""
        return all(0 <= p <= n - 1 for p, n in zip(point_px, self.size_px, strict=True))

    def is_same_grid(self, other: "Geometry") -> bool:
        """Whether both have the same pixels in the same places, apart from rounding in a file."""
        if self == other:
            return True
        if self.size_px != other.size_px:
            return False
        corners_px = np.vstack([np.zeros(self.ndim), np.diag(self.size_px)])
        return bool(np.abs(self.to_mm(corners_px) - other.to_mm(corners_px)).max() < _ROUNDING_MM)

    def __str__(self) -> str:
        size = "x".join(map(str, self.size_px))
        words = f"{size} pixels of {'x'.join(f'{mm:.5g}' for mm in self.spacing_mm)} mm"
        plain = Geometry(self.size_px, self.spacing_mm)
        if self.origin_mm != plain.origin_mm:
            words += f", origin {','.join(f'{mm:.5g}' for mm in self.origin_mm)} mm"
        if self.direction != plain.direction:
            words += f", direction {','.join(f'{cosine:.4g}' for cosine in self.direction)}"
        return words

    @cached_property
    def _steps_per_mm(self) -> Floats:
        return np.asarray(np.linalg.inv(self.axes_mm), np.float64)

    @cached_property
    def _rows(self) -> list[list[tuple[float, list[float]]]]:
        """Each output axis's offset and factors, to millimetres and back."""
        zero = (0.0,) * self.ndim
        maps = (self.to_mm(zero), self.axes_mm), (self.to_px(zero), self._steps_per_mm)
        return [list(zip(start.tolist(), rows.tolist(), strict=True)) for start, rows in maps]


def _is_orthonormal(direction: Vector, axes: int) -> bool:
    matrix = np.reshape(direction, (axes, axes))
    return all(abs(value) < 1.01 for value in direction) and bool(
        np.abs(matrix @ matrix.T - np.eye(axes)).max() < 1e-3
    )


@dataclass(frozen=True, eq=False)
class Frame:
    """An 8-bit image or volume at one instant of the feeder's monotonic clock.

    A 2D frame may be RGB, with a last axis of 3: the tracker converts only what it looks at.
    """

    pixels: Pixels
    geometry: Geometry
    captured_at_s: float
    probe_to_room: Floats | None = None  # 4x4, in mm

    def __post_init__(self) -> None:
        shape = self.geometry.shape
        shapes = (shape, (*shape, 3)) if len(shape) == 2 else (shape,)
        if self.pixels.dtype != np.uint8 or self.pixels.shape not in shapes:
            raise InvalidInputError(
                f"pixels must be uint8 of shape {shape}, "
                f"not {self.pixels.dtype} of shape {self.pixels.shape}"
            )
        if not math.isfinite(self.captured_at_s):
            raise InvalidInputError(f"the capture time must be finite, not {self.captured_at_s}")
