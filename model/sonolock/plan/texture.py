"""A frame or a volume without its gain, shading and screen, on a coarse grid of millimetres."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import SPACING_RANGE_MM, Floats, Frame, Geometry
from sonolock.scene.screen import Fan, Picture

_SPECKLE_CELLS = 0.8  # speckle is new on another day, so it is blurred away
_VOXEL_MM, MOST_VOXELS = 1.5, 80**3
_SHADING_CELLS = 4.0


@dataclass(frozen=True, eq=False)
class Texture:
    """Both arrays are zero wherever there is no ultrasound."""

    values: Picture
    mask: Picture
    axes_mm: Floats  # columns: one cell's step along x, y[, z]
    origin_mm: Floats

    @classmethod
    def of(cls, frame: Frame) -> Texture | None:
        """None if the frame shows no ultrasound."""
        return _of_volume(frame) if frame.geometry.ndim == 3 else _of_image(frame)

    def to_mm(self, cells: NDArray[np.number]) -> Floats:
        return np.asarray(cells @ self.axes_mm.T + self.origin_mm, np.float64)

    def to_cells(self, points_mm: Floats) -> Floats:
        return np.asarray((points_mm - self.origin_mm) @ np.linalg.inv(self.axes_mm).T)

    def sample(self, points_mm: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Interpolate at points (n, ndim). Also say which of them lie on ultrasound."""
        cells, last = self.to_cells(points_mm).T[::-1], np.subtract(self.values.shape, 1)[:, None]
        is_inside = ((cells >= 0) & (cells < last)).all(axis=0)
        corners = np.where(is_inside, cells, 0).astype(np.intp)
        shares, flat = cells - corners, self._with_gaps
        strides = np.array(self.values.strides) // self.values.itemsize
        first = strides @ corners
        found = [
            flat.take(first + strides @ s, mode="clip") for s in product((0, 1), repeat=len(last))
        ]
        for share in shares[::-1]:
            found = [a + share * (b - a) for a, b in zip(found[::2], found[1::2], strict=True)]
        is_seen = is_inside & ~np.isnan(found[0])
        return np.where(is_seen, found[0], 0.0), is_seen

    def blurred(self, sigma_cells: float) -> Texture:
        return replace(self, values=_blur(self.values, sigma_cells) * self.mask)

    @cached_property
    def _with_gaps(self) -> Picture:
        return np.where(self.mask > 0, self.values, np.float32("nan")).ravel()


def coarser(frame: Frame, least_mm: float, most_pixels: int) -> Frame:
    """Average a grey frame or volume down. Each point keeps its place in millimetres."""
    fine = frame.geometry
    extent_mm = np.multiply(fine.size_px, fine.spacing_mm)
    step_mm = max(least_mm, (extent_mm.prod() / most_pixels) ** (1 / fine.ndim))
    fewest = np.ceil(extent_mm / SPACING_RANGE_MM[1])
    size = np.clip(np.floor(extent_mm / step_mm), fewest, fine.size_px).astype(int).tolist()
    if tuple(size) == fine.size_px:
        return frame
    planes = frame.pixels.reshape(-1, *fine.shape[-2:])
    pixels = np.array([cv2.resize(one, size[:2], interpolation=cv2.INTER_AREA) for one in planes])
    if fine.ndim == 3:
        rows = pixels.reshape(len(pixels), -1)
        pixels = cv2.resize(rows, (rows.shape[1], size[2]), interpolation=cv2.INTER_AREA)
    origin_mm = fine.to_mm(np.divide(fine.size_px, size) / 2 - 0.5)
    spacing_mm = tuple((extent_mm / size).tolist())
    geometry = Geometry(tuple(size), spacing_mm, tuple(origin_mm.tolist()), fine.direction)
    return Frame(
        np.asarray(pixels, np.uint8).reshape(geometry.shape), geometry, frame.captured_at_s
    )


def _of_image(frame: Frame) -> Texture | None:
    geometry = frame.geometry
    if (fan := Fan.find(frame.pixels, geometry.spacing_mm)) is None:
        return None
    values = _blur(fan.texture(fan.picture(frame.pixels)), _SPECKLE_CELLS) * fan.mask
    return Texture(values, fan.mask, geometry.axes_mm * fan.cell_px, geometry.to_mm(fan.to_px(0j)))


def _of_volume(frame: Frame) -> Texture | None:
    small = coarser(frame, _VOXEL_MM, MOST_VOXELS)
    grey = small.pixels.astype(np.float32)
    # The voxels at the fan's border are darkened by the blank beyond it.
    mask = (_blur((grey > 0).astype(np.float32), 1.0) > 0.95).astype(np.float32)
    if min(grey.shape) < 4 or not mask.any():
        return None
    weights = mask / np.maximum(_blur(mask, _SHADING_CELLS), 1e-3)
    detail = grey * mask - _blur(grey * mask, _SHADING_CELLS) * weights
    detail /= _blur(np.abs(detail), _SHADING_CELLS) * weights + 1
    values = _blur(detail, _SPECKLE_CELLS) * mask
    return Texture(values, mask, small.geometry.axes_mm, np.array(small.geometry.origin_mm))


def _blur(values: Picture, sigma_cells: float) -> Picture:
    kernel, one = (
        cv2.getGaussianKernel(2 * math.ceil(2.5 * sigma_cells) + 1, sigma_cells),
        np.ones(1),
    )
    planes = values.reshape(-1, *values.shape[-2:])
    blurred = np.array([cv2.sepFilter2D(plane, -1, kernel, kernel) for plane in planes])
    if values.ndim == 3:
        blurred = cv2.sepFilter2D(blurred.reshape(len(values), -1), -1, one, kernel)
    return np.asarray(blurred, np.float32).reshape(values.shape)
