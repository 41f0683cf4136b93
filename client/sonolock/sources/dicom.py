"""DICOM: a cine or a series of volumes in one file, or a folder of single frames."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from natsort import natsorted
from pydicom import Dataset, uid

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.sources.dicom_file import DicomFile, NoImageError
from sonolock.sources.dicom_pixels import DicomPixels, video_stream
from sonolock.sources.enhanced_us import EnhancedVolumeReader
from sonolock.sources.folders import FolderReader, two_series
from sonolock.sources.reader import (
    DamagedError,
    Placement,
    Reader,
    Samples,
    UnknownSpacingError,
    check_size,
    format_size,
    reading,
    silenced,
)
from sonolock.sources.regions import (
    CENTIMETRES,
    Region,
    calibrated_boxes,
    regions_of,
    spacing_at,
    steps_mm,
)
from sonolock.sources.timing import increasing_times, seconds_of

# Philips's Cartesian export (QLAB) keeps a volume's third axis in private tags.
_PHILIPS_SLICES, _PHILIPS_SLICE_STEP_CM = 0x30011001, 0x30011003


def open_dicom(path: Path) -> Reader:
    with silenced(native=False):
        file = DicomFile(path)
        if _holds_slices(file.header):
            if file.header.get("SOPClassUID") == uid.EnhancedUSVolumeStorage:
                return EnhancedVolumeReader(file)
            raise InvalidInputError(
                f"the frames of {path} are slices of a volume; export it as NRRD or MetaImage"
            )
        slices = int(_private_number(file.header, _PHILIPS_SLICES, "<L") or 1)
        return PhilipsVolumeReader(file, slices) if slices > 1 else CineReader(file)


class CineReader(Reader):
    def __init__(self, file: DicomFile) -> None:
        self.path, header = file.path, file.header
        self.size_px = (int(header.Columns), int(header.Rows))
        self.count = int(header.get("NumberOfFrames") or 1)
        check_size(self.path, self.count, self.size_px)
        self._regions = regions_of(header)
        self.calibrated_regions_px = calibrated_boxes(self._regions, self.size_px)
        self.times_s, self.period_s = _timing(header, self.count)
        height_and_width = np.array(header.get("PixelAspectRatio") or (), float)
        if height_and_width.size == 2 and (height_and_width > 0).all():
            self.pixel_aspect = float(height_and_width[1] / height_and_width[0])
        is_video = file.syntax in uid.MPEGTransferSyntaxes
        self._images = self._open_video(file) if is_video else DicomPixels(file, self.count)

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        return Placement(spacing_at(self._regions, self.size_px, landmarks_px))

    def read(self, start: int) -> Iterator[Samples]:
        with reading(self.path):
            yield from self._images.read(start)

    def _open_video(self, file: DicomFile) -> Reader:
        from sonolock.sources.videos import VideoReader

        video = VideoReader(self.path, video_stream(file))
        if video.count < self.count:
            raise DamagedError(f"it holds {video.count} of its {self.count} frames")
        if video.size_px != self.size_px:
            raise InvalidInputError(
                f"{self.path} holds a video of {format_size(video.size_px)} pixels, but its "
                f"header and calibration are for {format_size(self.size_px)}"
            )
        self.count = video.count
        self.times_s, self.period_s = _timing(file.header, self.count)
        if not (self.times_s or self.period_s):
            self.times_s, self.period_s = video.times_s, video.period_s
        if self.pixel_aspect == 1:
            self.pixel_aspect = video.pixel_aspect
        return video


class PhilipsVolumeReader(Reader):
    """Each of the header's frames is a whole volume, stored slice after slice."""

    def __init__(self, file: DicomFile, slices: int) -> None:
        self.path, header = file.path, file.header
        self.size_px = (int(header.Columns), int(header.Rows), slices)
        self.count = int(header.get("NumberOfFrames") or 1)
        self.times_s, self.period_s = _timing(header, self.count)
        self._slices = DicomPixels(file, self.count * slices)
        self._in_plane_mm = steps_mm(header, unstated_unit=CENTIMETRES)
        self._slice_step_cm = _private_number(header, _PHILIPS_SLICE_STEP_CM, "<d")

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        if not (self._in_plane_mm and self._slice_step_cm):
            raise UnknownSpacingError("its header does not state it in cm for all three axes")
        return Placement((*self._in_plane_mm, round(10 * abs(self._slice_step_cm), 9)))

    def read(self, start: int) -> Iterator[Samples]:
        with reading(self.path):
            slices = self._slices.read(start * self.size_px[2])
            for _ in range(start, self.count):
                yield np.stack(list(islice(slices, self.size_px[2])))


def _private_number(header: Dataset, tag: int, layout: str) -> float | None:
    """A file with implicit value types gives a private tag's value as bare bytes."""
    value = header[tag].value if tag in header else None
    if isinstance(value, bytes) and len(value) == struct.calcsize(layout):
        (value,) = struct.unpack(layout, value)
    return value if isinstance(value, int | float) else None


def _holds_slices(header: Dataset) -> bool:
    """Whether the frames follow one another in space, and not in time."""
    positions = {
        str(plane.get("ImagePositionPatient") or plane.get("ImagePositionVolume"))
        for group in header.get("PerFrameFunctionalGroupsSequence") or ()
        for name in ("PlanePositionSequence", "PlanePositionVolumeSequence")
        for plane in (group.get(name) or ())[:1]
        if name == "PlanePositionVolumeSequence" or header.get("Modality") != "US"
    }
    return (
        str(header.get("DimensionOrganizationType")).startswith("3D")
        or any(header.get(name) for name in ("GridFrameOffsetVector", "SliceLocationVector"))
        or len(positions) > 1
    )


@dataclass(frozen=True)
class _Instance:
    path: Path
    series: str
    number: int | None
    time_s: float | None
    regions: tuple[Region, ...]


class DicomSeriesReader(FolderReader):
    """Single frames, in the order that their headers give: file names are arbitrary."""

    def __init__(
        self, folder: Path, files: Sequence[Path], open_file: Callable[[Path], Reader]
    ) -> None:
        instances = [one for one in map(_instance, natsorted(files)) if one]
        if not instances:
            raise InvalidInputError(f"the DICOM files in {folder} hold no images")
        first, *others = {one.series: one.path for one in instances}.values()
        if others and len(others) + 1 < len(instances):  # anonymisers may give each file its own
            raise two_series(folder, first, others[0])
        instances.sort(key=lambda one: (one.number or 0, one.time_s or 0))
        super().__init__(folder, [one.path for one in instances], open_file)
        self._calibrations = {one.regions: one.path for one in instances}
        self.period_s = self._first.period_s
        self.times_s = increasing_times([one.time_s for one in instances])

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        first = super().placement(landmarks_px)
        if len(self.size_px) == 3:  # each volume's grid is checked as it is read
            return first
        for regions, path in self._calibrations.items():
            if (spacing_mm := spacing_at(regions, self.size_px, landmarks_px)) != first.spacing_mm:
                raise UnknownSpacingError(
                    f"it changes from {format_size(first.spacing_mm)} mm "
                    f"to {format_size(spacing_mm)} mm in {path.name}"
                )
        return first


def _instance(path: Path) -> _Instance | None:
    with reading(path), silenced(native=False):
        try:
            header = DicomFile(path).header
        except NoImageError:
            return None
        number = header.get("InstanceNumber")
        series = str(header.get("SeriesInstanceUID", ""))
        return _Instance(path, series, number, _acquired_at(header), regions_of(header))


def _acquired_at(header: Dataset) -> float | None:
    """Seconds on the scanner's clock, from the first stamp that has fractions of a second."""
    stamps = [str(header.get("AcquisitionDateTime") or "")]
    for event in ("Acquisition", "Content"):
        if time := header.get(f"{event}Time"):
            stamps.append(f"{header.get(f'{event}Date') or '19700101'}{time}")
    stamp = next((stamp for stamp in stamps if "." in stamp), next(filter(None, stamps), None))
    return seconds_of(stamp)


def _timing(header: Dataset, count: int) -> tuple[list[float] | None, float | None]:
    """Return each frame's time, or else the frame period.

    A file that lists its frames' times is timed by that list alone. If the list is unusable,
    the nominal rate would hide dropped frames, so the timing is unknown.
    """
    steps_s = np.atleast_1d(header.get("FrameTimeVector") or ()).astype(float) / 1e3
    if steps_s.any() and count > 1:
        if len(steps_s) in (count, count - 1):  # some writers leave out the first frame's zero
            return increasing_times([0.0, *np.cumsum(steps_s[1 - count :])]), None
        step_s, *others = set(steps_s[steps_s != 0].tolist())
        return None, step_s if step_s > 0 and not others else None
    stamps = [
        seconds_of(content.get("FrameAcquisitionDateTime"))
        for group in header.get("PerFrameFunctionalGroupsSequence") or ()
        for content in group.get("FrameContentSequence") or ()
    ]
    if len(stamps) == count and (times_s := increasing_times(stamps)):
        return times_s, None
    # The recommended display rate is left out: it may be slow motion.
    if (frame_ms := float(header.get("FrameTime") or 0)) > 0:
        return None, frame_ms / 1e3
    rate = float(header.get("CineRate") or 0)
    return None, 1 / rate if rate > 0 else None
