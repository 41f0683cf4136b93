"""Random 3D textures, seen one slice at a time."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Floats

Field = NDArray[np.float32]

_SLACK_PX = 96  # layers are windows into one sheet that is this much larger
_LAYERS = 61


def blurred(field: Field, sigma_px: tuple[float, float]) -> Field:
    """Return a field under a Gaussian of the given lateral and axial width."""
    size = [2 * math.ceil(2.5 * sigma) + 1 for sigma in sigma_px]
    return np.asarray(cv2.GaussianBlur(field, size, sigma_px[0], sigmaY=sigma_px[1]), np.float32)


def sampled(field: Field, x_px: Field, y_px: Field) -> Field:
    """Return a field at the given places. It is mirrored beyond its edges."""
    values = cv2.remap(field, x_px, y_px, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
    return np.asarray(values, np.float32)


def box_round(
    field: Field, centre_mm: Floats, reach_mm: float, heading: float, spacing_mm: float
) -> tuple[Field, Field, Field]:
    """Return a view of a field round a point, and its coordinates along and across a heading."""
    left, top = np.maximum((centre_mm - reach_mm) / spacing_mm, 0).astype(int)
    right, bottom = ((centre_mm + reach_mm) / spacing_mm + 2).astype(int)
    box = field[top : max(bottom, 0), left : max(right, 0)]
    x = ((left + np.arange(box.shape[1])) * spacing_mm - centre_mm[0]).astype(np.float32)
    y = ((top + np.arange(box.shape[0])) * spacing_mm - centre_mm[1]).astype(np.float32)[:, None]
    cos, sin = math.cos(heading), math.sin(heading)
    return box, x * cos + y * sin, y * cos - x * sin


class Texture:
    """Gaussian noise of unit variance, correlated within a slice and between near slices."""

    def __init__(
        self,
        rng: np.random.Generator,
        shape: tuple[int, ...],
        sigma_px: tuple[float, float],
        layer_mm: float = 1.0,
    ) -> None:
        self._height, self._width = shape[:2]
        sheet_shape = (self._height + _SLACK_PX, self._width + _SLACK_PX, *shape[2:])
        sheet = blurred(rng.standard_normal(sheet_shape, np.float32), sigma_px)
        self._sheet: Field = sheet / sheet.std()
        self._corners = rng.integers(_SLACK_PX, size=(_LAYERS, 2))
        self._layer_mm = layer_mm

    def window(self, x: int, y: int) -> Field:
        """Return the slice that starts at any two integers, for noise that is always new."""
        x, y = x % _SLACK_PX, y % _SLACK_PX
        return self._sheet[y : y + self._height, x : x + self._width]

    def at(self, depth_mm: float) -> Field:
        """Return the slice at a distance from the first image plane."""
        position = depth_mm / self._layer_mm
        layers = round(position) + np.arange(-1, 2)
        weights = np.cos(np.pi / 3 * (layers - position)) ** 2  # a beam three layers thick
        weights /= np.linalg.norm(weights)
        a, b, c = (self.window(*self._corners[layer % _LAYERS]) for layer in layers)
        two = cv2.addWeighted(a, weights[0], b, weights[1], 0)
        return np.asarray(cv2.scaleAdd(c, weights[2], two), np.float32)
