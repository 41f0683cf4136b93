"""Drawing a mask on the grid of a scan."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Geometry
from sonolock.igtl.calibration import px_to_mm

Voxels = NDArray[np.bool_]

# A contour that the scan cuts has another centre, so only a sliver of it may be outside.
_MOST_OUTSIDE = 0.01
_MOST_SAMPLES = 200_000


def resample(
    voxels: Voxels, grid: Geometry, scan: Geometry, scan_to_grid_mm: Floats, name: str
) -> Voxels:
    """Return a mask [z, y, x] on the scan's grid, and refuse one that does not lie in the scan.

    The distance to the mask's surface is interpolated, so that thick slices leave no steps. It is
    cut at the level that keeps the mask's volume.
    """
    from scipy.ndimage import affine_transform, distance_transform_edt

    drawn = np.zeros(scan.shape, np.bool_)
    if not voxels.any():
        return drawn
    low, high = _box_px(voxels)
    voxels = np.pad(voxels[_slices(low, high)], 1)
    from_box = np.eye(4)
    from_box[:3, 3] = low - 1
    to_grid_mm = scan_to_grid_mm @ px_to_mm(scan)
    to_scan_px = np.asarray(np.linalg.solve(to_grid_mm, px_to_mm(grid) @ from_box), np.float64)
    inside = _share_inside(voxels, to_scan_px, scan, name)

    depth_mm = distance_transform_edt(voxels, grid.spacing_mm[::-1])
    depth_mm -= distance_transform_edt(~voxels, grid.spacing_mm[::-1])
    reach_px = _apply(to_scan_px, corners_px(voxels.shape[::-1]))
    low = np.floor(reach_px.min(axis=0)).astype(int).clip(0, scan.size_px)
    high = np.ceil(reach_px.max(axis=0) + 1).astype(int).clip(0, scan.size_px)
    from_box[:3, 3] = low
    zyx = np.ix_((2, 1, 0, 3), (2, 1, 0, 3))
    to_mask_px = np.linalg.solve(to_scan_px, from_box)[zyx]
    depths_mm = affine_transform(
        depth_mm, to_mask_px, output_shape=tuple(high - low)[::-1], order=1, cval=-np.inf
    ).round(4)  # so that voxels at one depth are taken or left together
    wanted = inside * np.count_nonzero(voxels) * abs(np.linalg.det(to_scan_px))
    levels_mm, counts = np.unique(depths_mm[np.isfinite(depths_mm)], return_counts=True)
    if len(levels_mm):
        kept = np.cumsum(counts[::-1])[::-1]
        drawn[_slices(low, high)] = depths_mm >= levels_mm[np.abs(kept - wanted).argmin()]
    return drawn


def corners_px(size_px: tuple[int, ...]) -> Floats:
    """Return the centres of a grid's eight corner voxels."""
    return np.array(list(product(*((0, side - 1) for side in size_px))), np.float64)


def describe_box(points_mm: Floats) -> str:
    spans = zip("xyz", points_mm.min(axis=0), points_mm.max(axis=0), strict=True)
    return ", ".join(f"{axis} {low:z.0f} to {high:z.0f}" for axis, low, high in spans) + " mm"


def _share_inside(voxels: Voxels, to_scan_px: Floats, scan: Geometry, name: str) -> float:
    """Return the share of the mask that lies in the scan, or refuse it if that is too little."""
    indices = np.flatnonzero(voxels)
    indices = indices[:: 1 + len(indices) // _MOST_SAMPLES]
    points_px = _apply(to_scan_px, np.column_stack(np.unravel_index(indices, voxels.shape)[::-1]))

    def share(points_px: Floats) -> float:
        middle_px, half_px = np.subtract(scan.size_px, 1) / 2, np.divide(scan.size_px, 2)
        return float((np.abs(points_px - middle_px) <= half_px).all(axis=1).mean())

    if (inside := share(points_px)) >= 1 - _MOST_OUTSIDE:
        return inside
    points_mm = scan.to_mm(points_px)
    advice = "check that it belongs to this scan, and any --transform and its direction"
    if inside == 0 and share(scan.to_px(points_mm * (-1, -1, 1))) == 1:
        advice = "it would fit with x and y negated, so one file may have RAS values labelled LPS"
    raise InvalidInputError(
        f"{1 - inside:.0%} of the contour in {name} lies outside the scan: in the scan's LPS axes "
        f"the contour spans {describe_box(points_mm)}, and the scan "
        f"{describe_box(scan.to_mm(corners_px(scan.size_px)))}; {advice}"
    )


def _box_px(voxels: Voxels) -> tuple[NDArray[np.int_], NDArray[np.int_]]:
    """Return x, y, z of the first voxel, and one past the last, of the box that holds a mask."""
    used = [np.flatnonzero(voxels.any(axis=others)) for others in ((0, 1), (0, 2), (1, 2))]
    return np.array([axis[0] for axis in used]), np.array([axis[-1] + 1 for axis in used])


def _slices(low_px: NDArray[np.int_], high_px: NDArray[np.int_]) -> tuple[slice, ...]:
    return tuple(map(slice, low_px[::-1], high_px[::-1]))


def _apply(matrix: Floats, points: Floats) -> Floats:
    return points @ matrix[:3, :3].T + matrix[:3, 3]
