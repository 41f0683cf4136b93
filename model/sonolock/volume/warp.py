"""The smooth map from the target's frame to a volume: a pose, and a deformation on top of it."""

import math
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Floats
from sonolock.volume.jit import kernel
from sonolock.volume.matrices import inverse, stretches

TERMS = 10
UPRIGHT = np.eye(3)
Real = TypeVar("Real", np.float32, np.float64)


def terms(points_mm: Floats) -> Floats:
    """Return the monomials up to second order of points (n, 3), as (TERMS, n)."""
    x, y, z = points_mm.T
    return np.array([np.ones_like(x), x, y, z, x * x, y * y, z * z, x * y, x * z, y * z])


@dataclass(frozen=True, eq=False)
class Warp:
    """A quadratic in each coordinate: enough for a target to turn, stretch, shear and bend."""

    coefficients: Floats  # (3, TERMS)

    @classmethod
    def rigid(cls, shift_mm: Floats, rotation: Floats | None = None) -> Self:
        coefficients = np.zeros((3, TERMS))
        coefficients[:, 0], coefficients[:, 1:4] = (
            shift_mm,
            UPRIGHT if rotation is None else rotation,
        )
        return cls(coefficients)

    @property
    def shift_mm(self) -> Floats:
        return self.coefficients[:, 0]

    @property
    def linear(self) -> Floats:
        return self.coefficients[:, 1:4]

    @property
    def strain(self) -> float:
        """The largest stretch or squeeze at the centre, as the logarithm of a ratio."""
        return max(abs(math.log(max(stretch, 1e-9))) for stretch in stretches(self.linear))

    def apply(self, points_mm: Floats) -> Floats:
        return quadratic(self.coefficients, np.ascontiguousarray(points_mm.T, np.float64)).T

    def undo(self, points_mm: Floats) -> Floats:
        """Map points back to the target's frame, by fixed-point iteration."""
        back = (
            inverse(self.linear) @ self.coefficients
        )  # after which the linear part is the identity
        straight = Warp.rigid(-back[:, 0], inverse(self.linear))
        back[:, :4] = 0
        guess = flat = straight.apply(points_mm).T
        for _ in range(3):
            guess = flat - quadratic(back, guess)
        return guess.T


@kernel("f8[:, ::1](f8[:, ::1], f8[:, ::1])", "f4[:, ::1](f4[:, ::1], f4[:, ::1])")
def quadratic(coefficients: NDArray[Real], points: NDArray[Real]) -> NDArray[Real]:
    """Return `coefficients @ terms(points.T)`, for points given as rows of x, y and z.

    BLAS would wake threads, whose number can change the result.
    """
    out = np.empty((len(coefficients), points.shape[1]), points.dtype)
    for row in range(len(out)):
        c, cx, cy, cz, xx, yy, zz, xy, xz, yz = coefficients[row]
        for n in range(out.shape[1]):
            x, y, z = points[0, n], points[1, n], points[2, n]
            out[row, n] = (
                c
                + x * (cx + xx * x + xy * y + xz * z)
                + y * (cy + yy * y + yz * z)
                + z * (cz + zz * z)
            )
    return out
