"""Reading a target from a DICOM structure set (RTSTRUCT) or segmentation (SEG)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.pixels.utils import pixel_array

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.sources.outlines import fill_outlines
from sonolock.sources.reader import DamagedError, check_size, reading, silenced
from sonolock.sources.segments import ContourError, Segment, choose_segments
from sonolock.sources.slices import of_frame, stack_frames

_CLOSED, _CLOSED_XOR = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR"


@dataclass(frozen=True, eq=False)
class Structures:
    """The chosen structures of one file, each as voxels [z, y, x] on a grid of its own."""

    parts: list[tuple[NDArray[np.bool_], Geometry]]
    frame_of_reference: str  # the UID of the coordinates in which the grids lie, or empty


def holds_structures(path: Path) -> bool:
    """Whether a DICOM file is a structure set or a segmentation."""
    with reading(path), silenced(native=False):
        header = pydicom.dcmread(
            path, stop_before_pixels=True, force=True, specific_tags=["Modality"]
        )
        return header.get("Modality") in _READERS


def read_structures(path: Path, names: Sequence[str]) -> Structures:
    """Read the structures with these names or numbers."""
    with reading(path), silenced(native=False):
        dataset = pydicom.dcmread(path, force=True)
        _check_whole(dataset)
        return _READERS[dataset.Modality](path, dataset, names)


def _check_whole(dataset: Dataset) -> None:
    """pydicom reads a cut file without complaint, and the structure would lack its last slices."""
    last = dataset.get_item(max(dataset.keys()))
    if isinstance(last, RawDataElement) and len(last.value or b"") < last.length < 0xFFFFFFFF:
        raise DamagedError("its last element is incomplete")


def _read_structure_set(path: Path, dataset: Dataset, names: Sequence[str]) -> Structures:
    rois = {int(roi.ROINumber): roi for roi in dataset.get("StructureSetROISequence") or ()}
    listed = [Segment(str(roi.get("ROIName") or n).strip(), n) for n, roi in rois.items()]
    parts, frames_of_reference = [], set()
    for segment in _choose(path, listed, names):
        roi = rois[int(segment.label or 0)]
        outlines = [
            contour
            for item in dataset.get("ROIContourSequence") or ()
            if item.ReferencedROINumber == roi.ROINumber
            for contour in item.get("ContourSequence") or ()
            if contour.ContourGeometricType in (_CLOSED, _CLOSED_XOR)
        ]
        refusal = f"cannot use {segment.name!r} in {path}"
        if not outlines:
            raise ContourError(
                f"{refusal}: it has no closed outlines", "for a point, give --point and --radius"
            )
        try:
            parts.append(_fill(outlines))
        except ValueError as error:
            raise InvalidInputError(f"{refusal}: {error}") from None
        frames_of_reference.add(str(roi.get("ReferencedFrameOfReferenceUID") or ""))
    if len(frames_of_reference) > 1:
        raise InvalidInputError(f"the chosen structures of {path} are in different frames")
    return Structures(parts, frames_of_reference.pop())


def _fill(outlines: list[Dataset]) -> tuple[NDArray[np.bool_], Geometry]:
    outlines_mm = [np.array(outline.ContourData, float).reshape(-1, 3) for outline in outlines]
    if not all(np.isfinite(outline).all() for outline in outlines_mm):
        raise ValueError("its outlines hold NaN or infinite values")
    return fill_outlines(outlines_mm, outlines[0].ContourGeometricType == _CLOSED_XOR)


def _read_segmentation(path: Path, dataset: Dataset, names: Sequence[str]) -> Structures:
    if "PixelData" not in dataset:
        raise DamagedError("it ends before its pixels")
    kind, background = dataset.SegmentationType, dataset.get("PixelPaddingValue", 0)
    listed = [
        Segment(str(item.get("SegmentLabel") or item.SegmentNumber).strip(), item.SegmentNumber)
        for item in dataset.SegmentSequence
        if kind != "LABELMAP" or item.SegmentNumber != background
    ]
    labels = [int(segment.label or 0) for segment in _choose(path, listed, names)]
    frames = range(int(dataset.get("NumberOfFrames") or 1))
    # Empty slices are often left out, so the gaps between frames may not show the spacing.
    step_mm = of_frame(dataset, 0, "PixelMeasuresSequence", "SpacingBetweenSlices")
    slices, geometry, frame_of_reference = stack_frames(dataset, frames, abs(float(step_mm or 0)))
    check_size(path, 1, geometry.size_px)
    owners = [
        of_frame(dataset, frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
        for frame in frames
    ]
    if len(set(zip(owners, slices, strict=True))) < len(frames):
        raise ValueError("it holds a segment at several times; export one volume's segmentation")
    voxels = np.zeros(geometry.shape, np.bool_)
    for frame, owner, number in zip(frames, owners, slices, strict=True):
        if kind == "LABELMAP":
            voxels[number] |= np.isin(_frame(dataset, frame), labels)
        elif owner in labels:
            whole = dataset.MaximumFractionalValue if kind == "FRACTIONAL" else 1
            voxels[number] |= _frame(dataset, frame) >= whole / 2
    return Structures([(voxels, geometry)], frame_of_reference)


def _frame(dataset: Dataset, index: int) -> NDArray[np.uint8]:
    if dataset.BitsAllocated != 1 or dataset.file_meta.TransferSyntaxUID.is_encapsulated:
        return pixel_array(dataset, index=index)
    # A frame of single bits may start inside a byte, which pydicom 3.0 does not allow for.
    size = dataset.Rows * dataset.Columns
    first, skipped = divmod(index * size, 8)
    packed = np.frombuffer(dataset.PixelData, np.uint8)[first : first + size // 8 + 2]
    if len(bits := np.unpackbits(packed, bitorder="little")[skipped:]) < size:
        raise DamagedError(f"its pixels end in frame {index}")
    return bits[:size].reshape(dataset.Rows, dataset.Columns)


def _choose(path: Path, listed: list[Segment], names: Sequence[str]) -> list[Segment]:
    if not listed:
        raise InvalidInputError(f"{path} holds no structures")
    return choose_segments(path, listed, names)


_READERS: dict[str, Callable[[Path, Dataset, Sequence[str]], Structures]] = {
    "RTSTRUCT": _read_structure_set,
    "SEG": _read_segmentation,
}
