"""Filling a structure's outlines, which are closed polygons in parallel planes, with voxels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import SPACING_RANGE_MM, Floats, Geometry
from sonolock.sources.slices import OFF_STACK_MM, number_planes

_FINEST_PIXEL_MM = 0.1
_MOST_PIXELS_ACROSS = 200
_MOST_SLICES = 4000
_NESTED_SHARE = 0.98  # of an outline's area that must lie in another for it to be a hole there


def fill_outlines(
    outlines_mm: Sequence[Floats], is_xor: bool
) -> tuple[NDArray[np.bool_], Geometry]:
    """Return the voxels [z, y, x] inside the outlines, on a fine grid that lies in their planes.

    As in a planning system, each outline stands for a slab as thick as the slices' spacing.
    """
    direction = _plane_axes(outlines_mm)
    outlines_mm = [outline @ direction for outline in outlines_mm]
    if max(np.ptp(outline[:, 2]) for outline in outlines_mm) > 2 * OFF_STACK_MM:
        raise ValueError("its outlines do not lie in parallel planes")
    depths_mm = np.array([outline[:, 2].mean() for outline in outlines_mm])
    numbers, step_mm = number_planes(depths_mm)
    used = set(numbers)
    # A slice without outlines is empty. But an outline with no neighbour suggests that slices
    # were skipped while drawing, and the gaps would then be taken for parts of the shape.
    if step_mm > SPACING_RANGE_MM[1] or any(used.isdisjoint((n - 1, n + 1)) for n in used):
        raise ValueError(
            f"its outlines skip slices, or are over {SPACING_RANGE_MM[1]:g} mm apart; "
            "interpolate them in the planning system"
        )
    points_mm = np.concatenate(outlines_mm)[:, :2]
    extent_mm = np.ptp(points_mm, axis=0)
    pixel_mm = max(float(extent_mm.max()) / _MOST_PIXELS_ACROSS, _FINEST_PIXEL_MM)
    if pixel_mm > SPACING_RANGE_MM[1] or max(used) >= _MOST_SLICES:
        raise ValueError("its outlines are far larger than any target")
    first_mm = points_mm.min(axis=0) + pixel_mm / 2
    width, height = (extent_mm // pixel_mm + 1).astype(int).tolist()
    planes: dict[int, list[Floats]] = {}
    for number, outline in zip(numbers, outlines_mm, strict=True):
        planes.setdefault(number, []).append((outline[:, :2] - first_mm) / pixel_mm)
    voxels = np.zeros((max(used) + 1, height, width), np.bool_)
    for number, polygons_px in planes.items():
        areas = [_inside(polygon, width, height) for polygon in polygons_px]
        voxels[number] = np.logical_xor.reduce(areas) if is_xor else _with_holes(areas)
    geometry = Geometry(
        voxels.shape[::-1],
        (pixel_mm, pixel_mm, step_mm),
        tuple((direction @ (*first_mm, depths_mm.min())).tolist()),
        tuple(direction.ravel().tolist()),
    )
    return voxels, geometry


def _plane_axes(outlines_mm: Sequence[Floats]) -> Floats:
    """Return unit axes as columns: two in the outlines' plane, and then its normal."""
    spread_mm = np.concatenate([outline - outline.mean(axis=0) for outline in outlines_mm])
    normal = np.linalg.eigh(spread_mm.T @ spread_mm).eigenvectors[:, 0]
    across = np.cross(np.eye(3)[np.abs(normal).argmin()], normal)
    across /= np.linalg.norm(across)
    return np.asarray(np.column_stack([across, np.cross(normal, across), normal]), np.float64)


def _inside(polygon_px: Floats, width: int, height: int) -> NDArray[np.bool_]:
    """Return the pixels whose centres have an odd number of the polygon's edges to their left.

    This leaves out a hole that is joined to the outside by a cut, as in DICOM's keyhole technique.
    OpenCV and Pillow also fill each pixel that an edge touches, which would swell the structure.
    """
    start, end = polygon_px, np.roll(polygon_px, -1, axis=0)
    every_row = np.arange(height)[:, None]
    rows, edges = np.nonzero((start[:, 1] <= every_row) != (end[:, 1] <= every_row))
    (x0, y0), (x1, y1) = start[edges].T, end[edges].T
    columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).astype(int).clip(0, width)
    crossings = np.zeros((height, width + 1), int)
    np.add.at(crossings, (rows, columns), 1)
    return np.asarray(crossings.cumsum(axis=1)[:, :width] % 2 == 1)


def _with_holes(areas: list[NDArray[np.bool_]]) -> NDArray[np.bool_]:
    """Join one plane's areas. One inside another is a hole, and one inside a hole is an island."""
    distinct = {area.tobytes(): area for area in areas}.values()  # a repeated outline is no hole
    filled = np.zeros_like(areas[0])
    larger: list[NDArray[np.bool_]] = []
    for area in sorted(distinct, key=np.count_nonzero, reverse=True):
        least = _NESTED_SHARE * np.count_nonzero(area)
        is_nested = any(np.count_nonzero(area & other) >= least for other in larger)
        filled[area] = not (is_nested and np.count_nonzero(area & filled) >= least)
        larger.append(area)
    return filled
