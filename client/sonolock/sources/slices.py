"""Stacking the parallel planes of a DICOM file into a volume."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom import Dataset

from sonolock.core.frame import Floats, Geometry

# Files round their positions, so two that are this close are in one plane.
SAME_PLANE_MM = 0.05
# A position may be off its place in the stack by this much, which passes rounding to 0.1 mm.
OFF_STACK_MM = 0.11


def of_frame(header: Dataset, frame: int, group: str, keyword: str) -> Any:
    """Return a frame's value from its own functional group or the shared one, or else None."""
    own = (header.get("PerFrameFunctionalGroupsSequence") or ())[frame : frame + 1]
    for groups in (*own, *(header.get("SharedFunctionalGroupsSequence") or ())):
        for item in groups.get(group) or ():
            if (value := item.get(keyword)) is not None:
                return value
    return None


def number_planes(depths_mm: Floats, stated_step_mm: float = 0) -> tuple[list[int], float]:
    """Return each plane's number in an evenly spaced stack, and the stack's step in mm.

    Planes may repeat or be missing. The step is the smallest gap, unless a stated one fits.
    """
    order = np.argsort(depths_mm)
    gaps_mm = np.diff(depths_mm[order])
    distinct_mm = gaps_mm[gaps_mm > SAME_PLANE_MM]
    if not len(distinct_mm):
        if not stated_step_mm:
            raise ValueError("it has a single slice, whose thickness is unknown")
        return [0] * len(depths_mm), stated_step_mm
    # Rounded positions make the smallest gap a poor measure, so those like it are averaged.
    found_mm = distinct_mm[distinct_mm <= distinct_mm.min() + OFF_STACK_MM].mean()
    for guess_mm in filter(None, (stated_step_mm, found_mm)):
        numbers = np.zeros(len(depths_mm), int)
        numbers[order[1:]] = np.cumsum(np.rint(gaps_mm / guess_mm))
        step_mm = float(np.ptp(depths_mm)) / max(int(numbers.max()), 1)
        misses_mm = depths_mm - depths_mm.min() - numbers * step_mm
        if abs(step_mm - guess_mm) <= OFF_STACK_MM and np.abs(misses_mm).max() <= OFF_STACK_MM:
            return numbers.tolist(), round(step_mm, 6)
    raise ValueError(
        f"its slices are unevenly spaced, from {distinct_mm.min():.3g} to "
        f"{distinct_mm.max():.3g} mm apart"
    )


def stack_frames(
    header: Dataset, frames: Sequence[int], stated_step_mm: float = 0
) -> tuple[list[int], Geometry, str]:
    """Return each frame's slice number, the volume's grid, and its Frame of Reference UID.

    Positions in the patient are preferred. An ultrasound volume may have only positions in a
    frame of its own, which has a UID of its own.
    """

    def values(group: str, keyword: str) -> Floats:
        found = [of_frame(header, frame, group, keyword) for frame in frames]
        if any(value is None for value in found):
            raise ValueError(f"its frames lack {keyword}, so their place is unknown")
        return np.array([list(value) for value in found], float)

    if of_frame(header, frames[0], "PlanePositionVolumeSequence", "ImagePositionVolume") and (
        not of_frame(header, frames[0], "PlanePositionSequence", "ImagePositionPatient")
    ):
        positions_mm = values("PlanePositionVolumeSequence", "ImagePositionVolume")
        cosines = values("PlaneOrientationVolumeSequence", "ImageOrientationVolume")
        frame_of_reference = header.get("VolumeFrameOfReferenceUID")
    else:
        positions_mm = values("PlanePositionSequence", "ImagePositionPatient")
        cosines = values("PlaneOrientationSequence", "ImageOrientationPatient")
        frame_of_reference = header.get("FrameOfReferenceUID")
    spacings_mm = values("PixelMeasuresSequence", "PixelSpacing")
    if max(np.ptp(cosines, axis=0).max(), np.ptp(spacings_mm, axis=0).max()) > 1e-3:
        raise ValueError("its slices differ in orientation or in pixel size")
    along_row, down_column = cosines[0].reshape(2, 3)
    direction = np.column_stack([along_row, down_column, np.cross(along_row, down_column)])
    offsets_mm = (positions_mm - positions_mm[0]) @ direction
    if np.abs(offsets_mm[:, :2]).max() > OFF_STACK_MM:
        raise ValueError("its slices are shifted sideways against one another")
    numbers, step_mm = number_planes(offsets_mm[:, 2], stated_step_mm)
    between_rows_mm, between_columns_mm = spacings_mm[0].tolist()
    geometry = Geometry(
        (int(header.Columns), int(header.Rows), max(numbers) + 1),
        (between_columns_mm, between_rows_mm, step_mm),
        tuple(positions_mm[numbers.index(0)].tolist()),
        tuple((direction + 0).ravel().tolist()),  # adding zero turns -0.0 into 0.0
    )
    return numbers, geometry, str(frame_of_reference or "")
