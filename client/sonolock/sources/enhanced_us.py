"""DICOM's Enhanced US Volume: one or more Cartesian volumes, stored as frames in any order."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydicom import Dataset

from sonolock.core.frame import Vector
from sonolock.sources.dicom_file import DicomFile
from sonolock.sources.dicom_pixels import DicomPixels
from sonolock.sources.reader import Placement, Reader, Samples, reading
from sonolock.sources.slices import of_frame, stack_frames
from sonolock.sources.timing import increasing_times, seconds_of

_B_MODE = "TISSUE_INTENSITY"


class EnhancedVolumeReader(Reader):
    def __init__(self, file: DicomFile) -> None:
        self.path, header = file.path, file.header
        stored = int(header.get("NumberOfFrames") or 1)
        self._images = DicomPixels(file, stored)
        if len(header.get("PerFrameFunctionalGroupsSequence") or ()) != stored:
            raise ValueError(f"it does not give the position of each of its {stored} frames")
        frames = [n for n in range(stored) if _data_type(header, n) == _B_MODE]
        if not frames:
            raise ValueError(f"it holds {_data_type(header, 0)} and no B-mode ({_B_MODE})")
        slices, self._grid, self._frame_of_reference = stack_frames(header, frames)
        self.size_px = self._grid.size_px
        by_moment: dict[float, list[tuple[int, int]]] = {}
        for frame, number in zip(frames, slices, strict=True):
            by_moment.setdefault(_moment(header, frame), []).append((frame, number))
        # Each volume is a list of its frames, in the file's order, with their slice numbers.
        self._volumes = [by_moment[moment] for moment in sorted(by_moment)]
        self.count, depth = len(self._volumes), self.size_px[2]
        for n, volume in enumerate(self._volumes):
            if len(volume) != depth or len({number for _, number in volume}) != depth:
                raise ValueError(f"its volume {n} does not have each of its {depth} slices once")
        self.times_s = increasing_times([_time_s(header, volume[0][0]) for volume in self._volumes])

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        return Placement(self._grid.spacing_mm, self._grid.origin_mm, self._grid.direction)

    def frame_of_reference(self, index: int) -> str:
        return self._frame_of_reference

    def read(self, start: int) -> Iterator[Samples]:
        images: Iterator[tuple[int, Samples]] = iter(())
        passed = np.inf
        with reading(self.path):
            for volume in self._volumes[start:]:
                # A compressed file cannot seek, so it is reopened only to go back.
                if (first := volume[0][0]) <= passed:
                    images = enumerate(self._images.read(first), first)
                slices = {}
                for frame, number in volume:
                    slices[number] = next(image for n, image in images if n == frame)
                passed = volume[-1][0]
                yield np.stack([slices[number] for number in range(len(slices))])


def _data_type(header: Dataset, frame: int) -> str:
    return str(of_frame(header, frame, "ImageDataTypeSequence", "DataType") or _B_MODE)


def _moment(header: Dataset, frame: int) -> float:
    """Return a value that the frames of one volume share, and that is larger in later volumes."""
    if (index := of_frame(header, frame, "FrameContentSequence", "TemporalPositionIndex")) is None:
        index = _offset_s(header, frame)
    if index is not None:
        return float(index)
    # The standard fixes three dimensions: time or phase, position, and the type of data.
    indices = np.ravel(of_frame(header, frame, "FrameContentSequence", "DimensionIndexValues"))
    return float(indices[0]) if len(indices) == 3 else 0.0


def _offset_s(header: Dataset, frame: int) -> float | None:
    offset_s = of_frame(header, frame, "TemporalPositionSequence", "TemporalPositionTimeOffset")
    return None if offset_s is None else float(offset_s)


def _time_s(header: Dataset, frame: int) -> float | None:
    if (offset_s := _offset_s(header, frame)) is not None:
        return offset_s
    return seconds_of(of_frame(header, frame, "FrameContentSequence", "FrameAcquisitionDateTime"))
