"""How much there is to hold on to round a point, judged from the image alone."""

from typing import NamedTuple

import cv2
import numpy as np

from sonolock.core.frame import Frame, Vector
from sonolock.landmark.patches import Patch, Point, crop, to_pixels, to_point

_CELL_MM = 0.6
_EDGE_MM = 8.0  # a breath would carry a landmark this near out of view
_APART_MM = 10.0
_MOST_CELLS = 800  # 48 cm


def prominence(patch: Patch) -> Patch:
    """Map how clearly a blob of a vessel's size stands out, in units of the speckle round it."""
    fine = patch - _blur(patch, 0.9)
    speckle = np.sqrt(_blur(np.minimum(fine * fine, 16 * np.median(fine * fine) + 4), 5.0) + 0.05)
    blobs = np.zeros_like(patch)
    for sigma_mm in (1.3, 2.2, 3.4):
        smooth = _blur(patch, sigma_mm)
        xx, xy, yy = (cv2.Sobel(smooth, cv2.CV_32F, x, 2 - x, scale=0.25) for x in (2, 1, 0))
        # The weaker curvature: a ridge or an edge has none along itself. Speckle fades with scale.
        weaker = np.abs(xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
        blobs = np.maximum(blobs, weaker * (sigma_mm / _CELL_MM) ** 2.5)
    return np.asarray(blobs / speckle, np.float32)


def clearance(frame: Frame, centre: Point, patch: Patch) -> Patch:
    """Map the distance in mm to the edge of the image or of the fan, which is flat and dark."""
    ones = np.ones((7, 7), np.uint8)
    flat = cv2.morphologyEx(patch, cv2.MORPH_GRADIENT, ones) < 0.5
    dark = patch <= patch.min() + 2
    outside = cv2.dilate((flat & dark).astype(np.uint8), ones)
    # An anechoic vessel is as flat and dark, but enclosed.
    count, labels = cv2.connectedComponents(outside)
    regions = np.asarray(labels, np.intp)
    is_open = np.zeros(count, bool)
    is_open[np.r_[regions[0], regions[-1], regions[:, 0], regions[:, -1]]] = True
    inside = ~(is_open[regions] & (outside > 0))
    offsets_mm = (np.arange(len(patch)) - (len(patch) - 1) / 2) * _CELL_MM
    corner = to_point(frame, tuple(n - 1 for n in frame.geometry.size_px))
    x_mm, y_mm = centre.real + offsets_mm, centre.imag + offsets_mm[:, None]
    inside &= (x_mm >= 0) & (x_mm <= corner.real) & (y_mm >= 0) & (y_mm <= corner.imag)
    cells = cv2.distanceTransform(inside.astype(np.uint8), cv2.DIST_L2, 3)
    return np.asarray(cells * _CELL_MM, np.float32)


class Surroundings(NamedTuple):
    """What the image shows round a point."""

    prominence: float  # of a blob; a bare edge, such as the diaphragm, has none
    is_near_edge: bool  # of the fan or the image
    is_blank: bool


def surroundings(frame: Frame, centre: Point) -> Surroundings:
    patch = crop(frame, centre, _CELL_MM, np.empty((65, 65), np.float32))
    near = np.s_[28:37, 28:37]  # a click is seldom on the very centre
    is_near_edge = clearance(frame, centre, patch)[32, 32] < _EDGE_MM
    is_blank = np.ptp(patch[20:45, 20:45]) < 1
    return Surroundings(float(prominence(patch)[near].max()), bool(is_near_edge), bool(is_blank))


def salient_points(frame: Frame, count: int) -> list[Vector]:
    """Return up to `count` of the most prominent points in pixels, apart and clear of edges."""
    corner = to_point(frame, tuple(n - 1 for n in frame.geometry.size_px))
    side = min(int(max(corner.real, corner.imag) / _CELL_MM) + 3, _MOST_CELLS)
    patch = crop(frame, corner / 2, _CELL_MM, np.empty((side, side), np.float32))
    merit = prominence(patch) * (clearance(frame, corner / 2, patch) > _EDGE_MM + 1)
    points_px: list[Vector] = []
    for _ in range(count):
        _, best, _, (x, y) = cv2.minMaxLoc(merit)
        if best <= 0:
            break
        offset = complex(x - (side - 1) / 2, y - (side - 1) / 2) * _CELL_MM
        points_px.append(to_pixels(frame, corner / 2 + offset))
        cv2.circle(merit, (x, y), round(_APART_MM / _CELL_MM), 0, cv2.FILLED)
    return points_px


def _blur(patch: Patch, sigma_mm: float) -> Patch:
    return np.asarray(cv2.GaussianBlur(patch, (0, 0), sigma_mm / _CELL_MM), np.float32)
