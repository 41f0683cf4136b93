"""A file's frames with their spacing and timing, after the user's flags are applied."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import SPACING_RANGE_MM, Frame, Geometry, Pixels, Vector
from sonolock.sources.levels import Levels
from sonolock.sources.reader import (
    Box,
    Placement,
    Reader,
    Samples,
    UnknownSpacingError,
    format_size,
)

# Resizing a video to an even width leaves its pixels a few parts in a thousand from square.
_SQUARE_TOLERANCE = 0.005


@dataclass(frozen=True)
class SourceInfo:
    """What is known before any frame is tracked. None means unknown."""

    frames: int
    size_px: tuple[int, ...]
    spacing_mm: Vector | None
    fps: float | None
    invalid_frames: tuple[int, ...] = ()  # marked so by the recorder; they are read as black
    spacing_problem: str | None = None  # why the spacing is unknown, and the flag that gives it


class Source:
    """A sequence of 8-bit grey images or volumes. Each iteration reads the file afresh."""

    def __init__(
        self,
        reader: Reader,
        spacing_mm: float | Sequence[float] | None = None,
        fps: float | None = None,
        landmarks_px: Sequence[Vector] = (),
    ) -> None:
        if fps is not None and not 0 < fps < math.inf:
            raise InvalidInputError(f"--fps must be a positive number, not {fps}")
        self.path = reader.path
        self._reader = reader
        self._spacing_mm = None if spacing_mm is None else per_axis(spacing_mm, reader.size_px)
        if (
            self._spacing_mm
            and np.size(np.asarray(spacing_mm)) == 1
            and (shape := _pixel_shape(reader))
        ):
            mm, aspect = self._spacing_mm[0], reader.pixel_aspect
            raise InvalidInputError(
                f"the pixels of {self.path} are {shape}, so one spacing is ambiguous; give "
                f"--spacing {mm:g},{mm / aspect:.4g} if {mm:g} mm is their width, "
                f"or {mm * aspect:.4g},{mm:g} if it is their height"
            )
        self._landmarks_px = tuple(landmarks_px)
        self._times_s = None if fps else reader.times_s
        self._fps = fps or _stated_fps(reader)

    @cached_property
    def info(self) -> SourceInfo:
        reader = self._reader
        invalid = tuple(sorted(reader.invalid))
        info = SourceInfo(reader.count, reader.size_px, None, self._fps, invalid)
        try:
            return replace(info, spacing_mm=self.geometry.spacing_mm)
        except UnknownSpacingError as error:
            return replace(info, spacing_problem=str(error))

    @property
    def calibrated_regions_px(self) -> tuple[Box, ...]:
        """The rectangles that a DICOM file says hold the 2D scan; empty for other files.

        Frames are never cropped to them, so that pixel coordinates stay those of the file.
        """
        return self._reader.calibrated_regions_px

    @property
    def pixel_aspect(self) -> float:
        """A pixel's width over its height, which a file may state without any spacing."""
        return self._reader.pixel_aspect

    @property
    def flipped_axes(self) -> tuple[int, ...]:
        """The array axes along which a Plus file was flipped to the standard orientation."""
        return self._reader.flipped_axes

    @cached_property
    def geometry(self) -> Geometry:
        """The grid of every frame. Raises InvalidInputError if the spacing is unknown."""
        try:
            placed = self._reader.placement(self._landmarks_px)
            spacing_mm = self._spacing_mm or _trusted_spacing(placed)
        except UnknownSpacingError as error:
            if self._spacing_mm is None:
                form = "MM or X,Y" if len(self._reader.size_px) == 2 else "MM or X,Y,Z"
                if shape := _pixel_shape(self._reader):
                    form = f"X,Y, since its pixels are {shape}"
                raise UnknownSpacingError(
                    f"the pixel spacing of {self.path} is unknown: {error}; "
                    f"give it with --spacing {form}"
                ) from None
            placed, spacing_mm = Placement(self._spacing_mm), self._spacing_mm
        return Geometry(self._reader.size_px, spacing_mm, placed.origin_mm, placed.direction)

    def frames(self, start: int = 0) -> Iterator[Frame]:
        """Yield frames from number `start` on. Time counts from the input's first frame."""
        geometry, images = self.geometry, self.images(start)
        self.time_of(start)  # so that unknown timing is refused before anything is read
        return (Frame(image, geometry, self.time_of(n)) for n, image in enumerate(images, start))

    def images(self, start: int = 0) -> Iterator[Pixels]:
        """Yield the pixels alone, which needs neither spacing nor timing."""
        self._check_index(start)
        return (self._to_8_bits(samples) for _, samples in self._numbered(start))

    def time_of(self, index: int) -> float:
        """Return the seconds from the input's first frame to this one."""
        if self._times_s is not None:
            return self._times_s[index] - self._times_s[0]
        if self._fps is not None:
            return index / self._fps
        if self._reader.count == 1:
            return 0.0
        raise InvalidInputError(
            f"the frame rate of {self.path} is unknown: it holds no usable timing; "
            "give it with --fps HZ"
        )

    def frame_of_reference(self, index: int) -> str:
        """Return the DICOM UID of the coordinates in which a volume is placed, or nothing."""
        self._check_index(index)
        return self._reader.frame_of_reference(index)

    def name_of(self, index: int) -> str:
        """Return a frame's file name in a folder, or one made from its number."""
        return self._reader.name_of(index)

    def _check_index(self, index: int) -> None:
        if not 0 <= index < self._reader.count:
            raise InvalidInputError(
                f"there is no frame {index}: {self.path} has frames 0 to {self._reader.count - 1}"
            )

    def _numbered(self, start: int) -> Iterator[tuple[int, Samples]]:
        reader = self._reader
        shape = reader.size_px[::-1]
        for index, samples in enumerate(reader.read(start), start):
            if samples.shape != shape:
                raise InvalidInputError(
                    f"{self._describe(index)} is {format_size(samples.shape[::-1])} pixels, "
                    f"but the first frame is {format_size(reader.size_px)}"
                )
            if index in reader.invalid:
                samples = np.zeros(shape, np.uint8)
            elif samples.dtype.kind == "f" and not np.isfinite(samples).all():
                raise InvalidInputError(f"{self._describe(index)} holds NaN or infinite values")
            yield index, samples

    def _to_8_bits(self, samples: Samples) -> Pixels:
        if samples.dtype == np.uint8:
            return np.ascontiguousarray(samples)
        if samples.min() == samples.max():
            return np.zeros(samples.shape, np.uint8)
        return self._levels.apply(np.ascontiguousarray(samples))

    @cached_property
    def _levels(self) -> Levels:
        # The first frame with any content sets them: they depend neither on later frames
        # nor on where reading starts.
        return next(
            Levels.fitting(samples)
            for _, samples in self._numbered(0)
            if samples.dtype != np.uint8 and samples.min() < samples.max()
        )

    def _describe(self, index: int) -> str:
        name = f" ({self.name_of(index)})" if self.path.is_dir() else ""
        return f"frame {index}{name} of {self.path}"


def per_axis(spacing_mm: float | Sequence[float], size_px: tuple[int, ...]) -> Vector:
    """Return a checked spacing for each axis, from one value or one per axis."""
    values = tuple(map(float, np.atleast_1d(spacing_mm)))
    return Geometry(size_px, values * len(size_px) if len(values) == 1 else values).spacing_mm


def _pixel_shape(reader: Reader) -> str | None:
    """Describe pixels that the file says are not square."""
    if abs(reader.pixel_aspect - 1) <= _SQUARE_TOLERANCE:
        return None
    ratio = Fraction(reader.pixel_aspect).limit_denominator(200)
    return f"{ratio.numerator}:{ratio.denominator} (width to height)"


def _trusted_spacing(placed: Placement) -> Vector:
    stated = format_size(placed.spacing_mm)
    # Software that knows no spacing writes ones. A volume that it placed in space was measured.
    if all(s == 1 for s in placed.spacing_mm) and not any(placed.origin_mm):
        raise UnknownSpacingError(f"its {stated} is a placeholder")
    low, high = SPACING_RANGE_MM
    if not all(low <= s <= high for s in placed.spacing_mm):
        raise UnknownSpacingError(f"its {stated} mm is not from {low} to {high} mm")
    return placed.spacing_mm


def _stated_fps(reader: Reader) -> float | None:
    times_s = reader.times_s
    if times_s is not None and times_s[-1] > times_s[0]:
        return (len(times_s) - 1) / (times_s[-1] - times_s[0])
    return 1 / reader.period_s if reader.period_s else None
