"""DICOM: a cine in one file, or a folder of single frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from natsort import natsorted
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options
from pydicom.valuerep import DT

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.sources.folders import FolderReader, two_series
from sonolock.sources.reader import (
    Placement,
    Reader,
    Samples,
    UnknownSpacingError,
    format_size,
    reading,
    silenced,
    to_grey,
)
from sonolock.sources.regions import Region, regions_of, spacing_at

# Named, since pydicom prefers GDCM where that is installed, which aborts on some damaged frames.
_PLUGINS = {
    **dict.fromkeys((uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit), "pillow"),
    **dict.fromkeys((uid.JPEG2000, uid.JPEG2000Lossless), "pillow"),
    uid.RLELossless: "pydicom",
}
_LOSSLESS = (uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes)


class DicomReader(Reader):
    def __init__(self, path: Path) -> None:
        self.path = path
        with silenced(native=False), path.open("rb") as file:
            self._dataset = dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            self._pixels_at = file.tell()
            if "Rows" not in dataset or not file.read(1):
                raise EOFError("it holds no DICOM image")
            if str(dataset.get("DimensionOrganizationType")).startswith("3D"):
                raise InvalidInputError(
                    f"the frames of {path} are slices of a volume; export it as NRRD or MetaImage"
                )
            self.size_px = (int(dataset.Columns), int(dataset.Rows))
            self.count = int(dataset.get("NumberOfFrames") or 1)
            self._regions = regions_of(dataset)
            self.times_s, self.period_s = _frame_times(dataset, self.count), _period(dataset)

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        return Placement(spacing_at(self._regions, self.size_px, landmarks_px))

    def read(self, start: int) -> Iterator[Samples]:
        with reading(self.path):
            frames = self._decoded(start)
            for index in range(start, self.count):
                with silenced(native=False):
                    frame = next(frames, None)
                    if frame is None:
                        raise EOFError(f"its pixels end in frame {index} of {self.count}")
                    samples = self._to_grey(*frame)
                yield samples

    def _decoded(self, start: int) -> Iterator[tuple[Samples, dict[str, Any]]]:
        """Yield each frame with the decoder's account of it, which overrules the header's."""
        syntax = self._dataset.file_meta.TransferSyntaxUID
        options = as_pixel_options(self._dataset, transfer_syntax_uid=syntax)
        options.update(raw=True, pixel_keyword="PixelData")
        with self.path.open("rb") as file:
            file.seek(self._pixels_at + 4)
            if not syntax.is_implicit_VR:
                options["pixel_vr"] = file.read(4)[:2].decode()
            file.seek(4, 1)
            if not syntax.is_encapsulated:
                indices = range(start, self.count)
                yield from get_decoder(syntax).iter_array(file, indices=indices, **options)
                return
            # The decoder's own way to a frame by its number walks over all those before it.
            packed = generate_frames(file, number_of_frames=self.count)
            options.update(number_of_frames=1, extended_offsets=None)
            for frame in islice(packed, start, None):
                yield self._unpacked(frame, syntax, options)

    def _unpacked(
        self, frame: bytes, syntax: uid.UID, options: dict[str, Any]
    ) -> tuple[Samples, dict[str, Any]]:
        if syntax in _PLUGINS:
            decoder, plugin = get_decoder(syntax), _PLUGINS[syntax]
            return decoder.as_array(encapsulate([frame]), decoding_plugin=plugin, **options)
        if syntax in _LOSSLESS:
            from sonolock.sources.lossless import decode_lossless

            return decode_lossless(frame, options), options
        raise InvalidInputError(
            f"cannot read {self.path}, which is {syntax.name}; "
            "export it uncompressed, or as JPEG, lossless JPEG, JPEG 2000 or RLE"
        )

    def _to_grey(self, samples: Samples, properties: dict[str, Any]) -> Samples:
        match properties["photometric_interpretation"]:
            case "YBR_FULL" | "YBR_FULL_422":
                return samples[..., 0]
            case "PALETTE COLOR":
                levels = np.arange(1 << properties["bits_allocated"], dtype=samples.dtype)
                colours = apply_color_lut(levels[np.newaxis], self._dataset)
                if colours.max() > 255:
                    colours = colours >> 8
                return np.asarray(to_grey(colours.astype(np.uint8))[0].take(samples))
            case "MONOCHROME1" if samples.dtype.kind == "u":
                return np.asarray((1 << properties["bits_stored"]) - 1 - samples)
            case "MONOCHROME1":
                return ~samples
        return to_grey(samples) if samples.ndim == 3 else samples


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
        self.times_s = _increasing([one.time_s for one in instances])

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        first = super().placement(landmarks_px)
        for regions, path in self._calibrations.items():
            if (spacing_mm := spacing_at(regions, self.size_px, landmarks_px)) != first.spacing_mm:
                raise UnknownSpacingError(
                    f"it changes from {format_size(first.spacing_mm)} mm "
                    f"to {format_size(spacing_mm)} mm in {path.name}"
                )
        return first


def _instance(path: Path) -> _Instance | None:
    with reading(path), silenced(native=False):
        dataset = pydicom.dcmread(path, stop_before_pixels=True)
        if "Rows" not in dataset:
            if "Image" not in dataset.file_meta.MediaStorageSOPClassUID.name:
                return None  # a report or a directory
            raise EOFError("it holds no DICOM image")
        number = dataset.get("InstanceNumber")
        series = str(dataset.get("SeriesInstanceUID", ""))
        return _Instance(path, series, number, _acquired_at(dataset), regions_of(dataset))


def _acquired_at(dataset: pydicom.Dataset) -> float | None:
    """Seconds on the scanner's clock. Whole seconds are too coarse to time frames by."""
    stamps = [str(dataset.get("AcquisitionDateTime") or "")]
    for event in ("Acquisition", "Content"):
        if time := dataset.get(f"{event}Time"):
            stamps.append(f"{dataset.get(f'{event}Date') or '19700101'}{time}")
    stamp = next((stamp for stamp in stamps if "." in stamp), next(filter(None, stamps), None))
    return _seconds(stamp)


def _seconds(stamp: str | None) -> float | None:
    try:
        moment = DT(stamp)
    except ValueError:
        return None
    return moment.replace(tzinfo=UTC).timestamp() if moment else None


def _frame_times(dataset: pydicom.Dataset, count: int) -> list[float] | None:
    steps_ms = np.atleast_1d(dataset.get("FrameTimeVector") or ()).astype(float)
    if len(steps_ms) == count > 1:
        return _increasing(list(accumulate(float(step) / 1e3 for step in steps_ms)))
    stamps = [
        _seconds(content.get("FrameAcquisitionDateTime"))
        for group in dataset.get("PerFrameFunctionalGroupsSequence") or ()
        for content in group.get("FrameContentSequence") or ()
    ]
    return _increasing(stamps) if len(stamps) == count else None


def _increasing(times_s: Sequence[float | None]) -> list[float] | None:
    known = [time_s for time_s in times_s if time_s is not None]
    return known if len(known) == len(times_s) and all(a < b for a, b in pairwise(known)) else None


def _period(dataset: pydicom.Dataset) -> float | None:
    # The recommended display rate is left out: it may be slow motion.
    if (frame_ms := float(dataset.get("FrameTime") or 0)) > 0:
        return frame_ms / 1e3
    rate = float(dataset.get("CineRate") or 0)
    return 1 / rate if rate > 0 else None
