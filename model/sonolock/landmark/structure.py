"""How much there is to hold on to round a point, judged from the image alone."""

from typing import NamedTuple

import cv2
import numpy as np

from sonolock.core.frame import Frame, Vector
from sonolock.landmark.patches import Patch, Point, crop, to_pixels, to_point

_CELL_MM = 0.6
_EDGE_MM = 8.0  # a breath would carry a landmark this near out of view
_APART_MM = 10.0
_EDGE_COHERENCE = 0.65
_EDGE_LIKENESS = 0.58  # real vessels reach about 0.5, and the diaphragm 0.6 to 0.9
_MOST_CELLS = 800  # 48 cm


def prominence(patch: Patch, still: Patch | None = None) -> Patch:
    """Map how clearly a blob of a vessel's size stands out, in units of the speckle round it."""
    fine = patch - _blur(patch, 0.9)
    speckle = np.sqrt(_blur(np.minimum(fine * fine, 16 * np.median(fine * fine) + 4), 5.0) + 0.05)
    blobs = np.zeros_like(patch)
    for sigma_mm in (1.3, 2.2, 3.4):
        weaker = _weaker_curvature(patch, sigma_mm)
        if still is not None:
            weaker = np.minimum(weaker, _weaker_curvature(patch - still, sigma_mm))
        # Speckle fades with scale.
        blobs = np.maximum(blobs, weaker * (sigma_mm / _CELL_MM) ** 2.5)
    return np.asarray(blobs / speckle, np.float32)


def _weaker_curvature(patch: Patch, sigma_mm: float) -> Patch:
    """A blob curves in both directions, whereas a ridge or an edge does not curve along itself."""
    smooth = _blur(patch, sigma_mm)
    xx, xy, yy = (cv2.Sobel(smooth, cv2.CV_32F, x, 2 - x, scale=0.25) for x in (2, 1, 0))
    return np.asarray(np.abs(xx + yy) / 2 - np.hypot((xx - yy) / 2, xy), np.float32)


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
    is_bare_edge: bool


def surroundings(frame: Frame, centre: Point) -> Surroundings:
    patch = crop(frame, centre, _CELL_MM, np.empty((65, 65), np.float32))
    near = np.s_[28:37, 28:37]  # a click is seldom on the very centre
    is_near_edge = clearance(frame, centre, patch)[32, 32] < _EDGE_MM
    is_blank = np.ptp(patch[20:45, 20:45]) < 1
    return Surroundings(
        float(prominence(patch)[near].max()),
        bool(is_near_edge),
        bool(is_blank),
        _is_bare_edge(patch),
    )


def _is_bare_edge(patch: Patch) -> bool:
    """Whether the patch's middle runs in one direction, and looks alike 7 mm either way."""
    smooth, middle = _blur(patch, 1.2), len(patch) // 2
    dx, dy = (cv2.Sobel(smooth, cv2.CV_32F, x, 1 - x) for x in (1, 0))
    xx, xy, yy = (_blur(values, 5.0)[middle, middle] for values in (dx * dx, dx * dy, dy * dy))
    detail = smooth - _blur(patch, 6.0)
    core = detail[middle - 9 : middle + 10, middle - 9 : middle + 10]
    likeness = cv2.matchTemplate(detail, core, cv2.TM_CCOEFF_NORMED)
    turns = 11 * np.exp(2j * np.pi * np.arange(24) / 24) + (middle - 9) * (1 + 1j)
    ring = likeness[turns.imag.round().astype(int), turns.real.round().astype(int)]
    ring = np.max([np.roll(ring, step) for step in (-1, 0, 1)], 0)  # an edge may curve
    is_oriented = np.hypot(xx - yy, 2 * xy) > _EDGE_COHERENCE * (xx + yy)
    return bool(is_oriented and np.minimum(ring[:12], ring[12:]).max() > _EDGE_LIKENESS)


def salient_points(frame: Frame, count: int, usual: Frame | None = None) -> list[Vector]:
    """Return up to `count` of the most prominent points in pixels, apart and clear of edges.

    `usual` is the mean of some breaths. Whatever shows in it too does not move, and is left out.
    """
    corner = to_point(frame, tuple(n - 1 for n in frame.geometry.size_px))
    side = min(int(max(corner.real, corner.imag) / _CELL_MM) + 3, _MOST_CELLS)
    patch = crop(frame, corner / 2, _CELL_MM, np.empty((side, side), np.float32))
    still = crop(usual, corner / 2, _CELL_MM, np.empty_like(patch)) if usual else None
    merit = prominence(patch, still) * (clearance(frame, corner / 2, patch) > _EDGE_MM + 1)
    if usual:  # A vessel is best followed by its middle, which is dark.
        merit[_blur(patch, 1.5) < _blur(patch, 4.0)] *= 2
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
