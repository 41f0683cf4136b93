"""Small matrices, through OpenCV: on these, numpy's checks take ten times as long as its sums."""

import cv2
import numpy as np

from sonolock.core.frame import Floats


def inverse(matrix: Floats) -> Floats:
    return np.asarray(cv2.invert(matrix)[1], np.float64)


def solve(matrix: Floats, right: Floats) -> Floats:
    """Return `x` for which `matrix @ x` is `right`, which is a vector or a matrix."""
    _, solution = cv2.solve(matrix, right.reshape(len(matrix), -1))
    return np.asarray(solution, np.float64).reshape(right.shape)


def nearest_rotation(matrix: Floats) -> Floats:
    _, left, right = cv2.SVDecomp(matrix)
    left[:, 2] *= np.sign(cv2.determinant(left @ right))
    return np.asarray(left @ right, np.float64)


def stretches(matrix: Floats) -> list[float]:
    """Return the singular values."""
    return list(map(float, cv2.SVDecomp(matrix, flags=cv2.SVD_NO_UV)[0].flat))
