"""Deciding where in its scan a contour lies, and refusing one whose place is in doubt."""

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry
from sonolock.offline.resampling import Voxels, corners_px, describe_box

REMEDY = (
    "give the registration with --transform FILE, or --same-frame if their millimetres do agree"
)
_MOST_OUTSIDE_FAN = 0.5


def differences(mask: Geometry, scan: Geometry, spacing_given: bool) -> dict[str, str]:
    """Describe each field in which two grids differ. A given spacing overrides both files'."""
    found = {}
    # The tolerances pass NIfTI's single precision and a header's rounding, and little more.
    for field, ours, theirs, tolerance in (
        ("size", mask.size_px, scan.size_px, 0),
        ("spacing", mask.spacing_mm, scan.spacing_mm, np.inf if spacing_given else 1e-4),
        ("origin", mask.origin_mm, scan.origin_mm, 1e-2),
        ("direction", mask.direction, scan.direction, 1e-4),
    ):
        if len(ours) != len(theirs) or np.abs(np.subtract(ours, theirs)).max() > tolerance:
            stated, wanted = (",".join(f"{v:g}" for v in values) for values in (ours, theirs))
            found[field] = f"its {field} is {stated}, not {wanted}"
    return found


def reason_to_doubt(mask: Geometry, scan: Geometry, is_dicom: bool) -> str | None:
    """Return why two grids may not be in the same coordinates, where no UID settles it.

    A program that does not know where a volume lies writes an origin of zero.
    """
    mask_mm, scan_mm = (grid.to_mm(corners_px(grid.size_px)) for grid in (mask, scan))
    slack_mm = 1.5 * max(*mask.spacing_mm, *scan.spacing_mm)
    # How far the mask's grid reaches beyond the scan's, on each of six sides.
    beyond_mm = np.array([scan_mm.min(0) - mask_mm.min(0), mask_mm.max(0) - scan_mm.max(0)])
    # A mask that was drawn on the scan itself has a grid within the scan's. One from a CT has not.
    if not any(scan.origin_mm) and (is_dicom or beyond_mm.max() > slack_mm):
        return "the scan's origin is zero, so its place in the patient is unknown"
    if is_dicom:
        return None
    if not any(mask.origin_mm) and np.abs(beyond_mm).max() > slack_mm:
        return "the mask's origin is zero, so it may have lost its place"
    if mask.size_px == scan.size_px:
        if np.allclose(mask.origin_mm, scan.origin_mm, atol=1e-2):
            return "it has the scan's size and origin, so the rest of its header may be wrong"
        if np.allclose(np.multiply(mask.origin_mm, (-1, -1, 1)), scan.origin_mm, atol=1e-2):
            return "it has the scan's origin with x and y negated, as when RAS is taken for LPS"
    return None


def check_in_fan(voxels: Voxels, volume: Frame, name: str) -> None:
    """Refuse a mask that lies mostly in the black at the ends of rows, where nothing is scanned."""
    if not voxels.any():
        return
    rows = voxels.any(axis=2)
    lit = volume.pixels[rows] > 0
    in_fan = np.logical_or.accumulate(lit, 1) & np.logical_or.accumulate(lit[:, ::-1], 1)[:, ::-1]
    if (outside := 1 - in_fan[voxels[rows]].mean()) > _MOST_OUTSIDE_FAN:
        points_mm = volume.geometry.to_mm(np.argwhere(voxels)[:, ::-1])
        raise InvalidInputError(
            f"{outside:.0%} of the contour in {name} lies outside the scanned fan, at "
            f"{describe_box(points_mm)}; see it with --overlay FILE.png"
        )
