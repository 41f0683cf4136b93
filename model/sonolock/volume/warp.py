"""The smooth map from the target's frame to a volume: a pose, and a deformation on top of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sonolock.core.frame import Floats
from sonolock.volume.jit import kernel

TERMS = 10


def terms(points_mm: Floats) -> Floats:
    """Return the monomials up to second order of points (n, 3), as (TERMS, n)."""
    x, y, z = points_mm.T
    return np.array([np.ones_like(x), x, y, z, x * x, y * y, z * z, x * y, x * z, y * z])


def nearest_rotation(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    left[:, 2] *= np.sign(np.linalg.det(left @ right))
    return np.asarray(left @ right)


@dataclass(frozen=True, eq=False)
class Warp:
    """A quadratic in each coordinate: enough for a target to turn, stretch, shear and bend."""

    coefficients: Floats  # (3, TERMS)

    @classmethod
    def rigid(cls, shift_mm: Floats, rotation: Floats | None = None) -> Self:
        linear = np.eye(3) if rotation is None else rotation
        return cls(np.column_stack([shift_mm, linear, np.zeros((3, TERMS - 4))]))

    @property
    def shift_mm(self) -> Floats:
        return self.coefficients[:, 0]

    @property
    def linear(self) -> Floats:
        return self.coefficients[:, 1:4]

    @property
    def strain(self) -> float:
        """The largest stretch or squeeze at the centre, as the logarithm of a ratio."""
        stretches = np.linalg.svd(self.linear, compute_uv=False)
        return float(np.abs(np.log(np.maximum(stretches, 1e-9))).max())

    def apply(self, points_mm: Floats) -> Floats:
        return combine(self.coefficients, terms(points_mm)).T

    def undo(self, points_mm: Floats) -> Floats:
        """Map points back to the target's frame, by fixed-point iteration."""
        inverse = np.asarray(np.linalg.inv(self.linear), np.float64)
        flat = combine(inverse, np.ascontiguousarray((points_mm - self.shift_mm).T))
        bend = np.zeros((3, TERMS))
        bend[:, 4:] = inverse @ self.coefficients[:, 4:]
        guess = flat
        for _ in range(3):
            guess = flat - combine(bend, terms(guess.T))
        return guess.T


@kernel("f8[:, ::1](f8[:, :], f8[:, ::1])")
def combine(matrix: Floats, rows: Floats) -> Floats:
    """Return `matrix @ rows`. BLAS would wake threads, whose number can change the result."""
    out = np.zeros((len(matrix), rows.shape[1]))
    for start in range(0, rows.shape[1], 512):  # a piece that stays in the cache
        for i in range(len(matrix)):
            piece = out[i, start : start + 512]
            for j in range(len(rows)):
                factor, source = matrix[i, j], rows[j, start : start + 512]
                for n in range(len(piece)):
                    piece[n] += factor * source[n]
    return out
