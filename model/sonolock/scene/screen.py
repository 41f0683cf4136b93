"""Which part of the screen is ultrasound, and a small picture of that part on a millimetre grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Pixels, Vector

Picture = NDArray[np.float32]

CELL_MM = 1.3  # coarse enough to be cheap, and fine enough to show the body wall's layers
MOST_CELLS = 256  # along an axis; a larger field gets larger cells
_DETAIL_CELLS = (7, 7)  # anything wider is shading, which stays with the probe
_CONTRAST_CELLS = (13, 13)
_FAINTEST_GREY = 1.0  # contrast below this is not amplified
_LEAST_AREA_MM2 = 900.0


@dataclass(frozen=True, eq=False)
class Fan:
    """The ultrasound on a screen. Places in it are x + iy, in cells of its pictures."""

    box: tuple[slice, slice]  # of the frame's pixels
    width_px: int  # of the whole frame
    cell_px: Vector  # a cell's width and height in pixels
    cell_mm: float
    mask: Picture  # 1 on ultrasound, and 0 elsewhere
    _detail_weights: Picture
    _contrast_weights: Picture

    @classmethod
    def find(cls, pixels: Pixels, spacing_mm: Vector) -> Fan | None:
        """Return the largest patch of texture that has no background showing through it.

        Text, scales and the like are thin marks on a flat background, and so are left out.
        """
        extent_mm = np.multiply(pixels.shape[1::-1], spacing_mm)
        cell_mm = max(CELL_MM, extent_mm.max() / (2 * MOST_CELLS))
        width, height = (max(1, round(mm / cell_mm)) for mm in extent_mm)
        grey, ones = _shrink(pixels, (2 * width, 2 * height)), np.ones((3, 3), np.uint8)
        cells = cv2.blur(_shrink(grey, (width, height)).astype(np.float32), (2, 2))
        is_flat = cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) < 1
        # The background shows at the screen's corners. A fan that fills them leaves it unknown.
        background = min(float(np.median(grey[::-1][:4, :4])), float(np.median(grey[:4, :4])), 20)
        is_dark = _shrink(np.asarray(cv2.erode(grey, ones)), (width, height)) <= background + 2
        outside = cv2.dilate(is_flat.astype(np.uint8), np.ones((5, 5), np.uint8))
        outside[is_dark] = 1
        inside = cv2.morphologyEx(1 - outside, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))
        outlines, _ = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        areas_mm2 = [cv2.contourArea(outline) * cell_mm**2 for outline in outlines]
        if max(areas_mm2, default=0) < _LEAST_AREA_MM2:
            return None
        # A rib's shadow can cut the fan in two, and a vessel makes a hole in it.
        large = [
            o for o, area in zip(outlines, areas_mm2, strict=True) if area > max(areas_mm2) / 3
        ]
        mask = cv2.drawContours(np.zeros_like(inside), large, -1, (1,), cv2.FILLED)
        left, top, columns, rows = cv2.boundingRect(mask)
        x_px, y_px = pixels.shape[1] / width, pixels.shape[0] / height
        across = slice(round(left * x_px), round((left + columns) * x_px))
        down = slice(round(top * y_px), round((top + rows) * y_px))
        cell_px = (across.stop - across.start) / columns, (down.stop - down.start) / rows
        kept = cv2.erode(mask, ones)[top : top + rows, left : left + columns].astype(np.float32)
        weights = (_mean_weights(kept, size) for size in (_DETAIL_CELLS, _CONTRAST_CELLS))
        return cls((down, across), pixels.shape[1], cell_px, cell_mm, kept, *weights)

    def picture(self, pixels: Pixels) -> Pixels:
        """Return a frame's grey levels, one for each cell."""
        return _shrink(pixels[self.box], self.mask.shape[::-1])

    def texture(self, picture: Pixels) -> Picture:
        """Remove gain and shading from a picture."""
        # Each step writes over an array that is done with, which keeps the work in the cache.
        detail, local = picture * self.mask, np.empty_like(self.mask)
        cv2.blur(detail, _DETAIL_CELLS, local)
        local *= self._detail_weights
        detail -= local
        cv2.blur(np.abs(detail, out=local), _CONTRAST_CELLS, local)
        local *= self._contrast_weights
        local += _FAINTEST_GREY
        detail /= local
        return detail

    def covers(self, point_px: Vector) -> bool:
        place, (rows, columns) = self.to_cells(point_px), self.mask.shape
        row, column = round(place.imag), round(place.real)
        return 0 <= row < rows and 0 <= column < columns and bool(self.mask[row, column])

    def clearance_mm(self, point_px: Vector) -> float:
        """Return how far inside the fan a point lies, or 0 if it is outside."""
        place = self.to_cells(point_px)
        row, column = round(place.imag) + 1, round(place.real) + 1
        return float(self._clearances[row, column]) * self.cell_mm if self.covers(point_px) else 0.0

    @cached_property
    def _clearances(self) -> Picture:
        padded = np.pad(self.mask, 1).astype(np.uint8)
        return np.asarray(cv2.distanceTransform(padded, cv2.DIST_L2, 3), np.float32)

    def to_cells(self, point_px: Vector) -> complex:
        x, y = (
            (px + 0.5 - box.start) / cell_px - 0.5
            for px, box, cell_px in zip(point_px, self.box[::-1], self.cell_px, strict=True)
        )
        return complex(x, y)

    def to_mm(self, point_px: Vector) -> complex:
        """Return a point as x + iy in mm from the first cell."""
        return self.to_cells(point_px) * self.cell_mm

    def to_px(self, place: complex) -> Vector:
        axes = zip((place.real, place.imag), self.box[::-1], self.cell_px, strict=True)
        return tuple([(cell + 0.5) * cell_px - 0.5 + box.start for cell, box, cell_px in axes])


def _mean_weights(mask: Picture, size: tuple[int, int]) -> Picture:
    """Turn a blur of a masked picture into a mean over the mask alone, and zero outside it."""
    return np.asarray(mask / np.maximum(cv2.blur(mask, size), 1e-3), np.float32)


def _shrink(pixels: Pixels, size: tuple[int, ...]) -> Pixels:
    """Average down to a grey picture. Halving is ten times as quick as any other factor."""
    image: cv2.typing.MatLike = pixels
    while min(image.shape[1] / size[0], image.shape[0] / size[1]) >= 1.5:
        rows, columns = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), None, 0, 0, 3)
    if image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(image, size), np.uint8)
