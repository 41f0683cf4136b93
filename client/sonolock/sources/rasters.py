"""MetaImage, NRRD and NIfTI: an image, a volume, a 4D file or a Plus sequence."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.sources.headers import read_header
from sonolock.sources.plus import is_plus_sequence, read_sequence
from sonolock.sources.reader import (
    Placement,
    Reader,
    Samples,
    UnknownSpacingError,
    check_size,
    reading,
    silenced,
    to_grey,
)

_INTERLEAVED_BYTES = 1 << 28


class RasterReader(Reader):
    def __init__(self, path: Path) -> None:
        self.path = path
        header = read_header(path)
        self._payload, self._channels = header.payload, header.channels
        self._slope, self._intercept, self._spacing = header.slope, header.intercept, header.spacing
        sizes = list(header.sizes)
        self._is_plus = is_plus_sequence(header.fields, sizes[-1])
        # 3D Slicer writes sequences with the frames interleaved, voxel by voxel.
        self._interleaved = header.list_axis == 0
        has_frames = self._is_plus or header.list_axis is not None or len(sizes) == 4
        self.count = sizes.pop(0 if self._interleaved else -1) if has_frames else 1
        if sizes[2:] == [1]:
            sizes.pop()
        if len(sizes) not in (2, 3) or header.channels not in (1, 3, 4):
            raise InvalidInputError(
                f"{path} has axes of {header.sizes} and {header.channels} channels; "
                "expected grey or colour images or volumes"
            )
        self.size_px = tuple(sizes)
        check_size(path, self.count, sizes)
        header.payload.check_length(math.prod(header.sizes) * header.channels)
        self._flipped_axes: tuple[int, ...] = ()
        if self._is_plus:
            plus = read_sequence(path, header.fields, self.count, len(sizes))
            self.times_s, self.invalid = plus.times_s, plus.invalid
            self._flipped_axes = plus.flipped_axes
        elif self.count > 1:
            self.times_s = _slicer_times(header.fields, header.list_axis, self.count)
            step = self._itk_grid[0][len(header.sizes) - 1 :]
            # 1 is a placeholder, and the formats do not agree on the unit of anything larger.
            self.period_s = step[0] if step and 0 < step[0] < 1 else None

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        axes = len(self.size_px)
        if self._is_plus:
            if len(self._spacing) < axes:
                raise UnknownSpacingError("its header does not state it")
            return Placement(self._spacing[:axes])
        spacing, origin, direction = self._itk_grid
        if axes == 2:
            return Placement(spacing[:2])
        matrix = np.reshape(direction, (len(origin), len(origin)))[:3, :3]
        return Placement(spacing[:3], origin[:3], tuple(matrix.ravel().tolist()))

    def read(self, start: int) -> Iterator[Samples]:
        with reading(self.path):
            for samples in self._stored(start):
                samples = to_grey(samples) if self._channels > 1 else samples[..., 0]
                if (self._slope, self._intercept) != (1, 0):
                    samples = samples * np.float32(self._slope) + np.float32(self._intercept)
                yield np.flip(samples, self._flipped_axes)

    def _stored(self, start: int) -> Iterator[Samples]:
        shape = self.size_px[::-1]
        if not self._interleaved:
            yield from self._payload.arrays((*shape, self._channels), self.count, start)
            return
        # Every frame is spread over the whole file, so each pass gathers as many as fit.
        batch = max(1, _INTERLEAVED_BYTES // (math.prod(shape) * self._payload.dtype.itemsize))
        for first in range(start, self.count, batch):
            frames = np.empty((min(batch, self.count - first), *shape), self._payload.dtype.type)
            for n, slab in enumerate(self._payload.arrays((*shape[1:], self.count), shape[0])):
                frames[:, n] = np.moveaxis(slab[..., first : first + batch], -1, 0)
            yield from frames[..., np.newaxis]

    @cached_property
    def _itk_grid(self) -> tuple[Vector, Vector, Vector]:
        """The spacing, origin and direction of all the file's axes, in ITK's frame (LPS)."""
        import SimpleITK

        itk: Any = SimpleITK.ImageFileReader()  # type: ignore[no-untyped-call]
        name = self.path.name.lower()
        io = "Meta" if name[-4:-1] == ".mh" else "Nifti" if ".nii" in name[-7:] else "Nrrd"
        with reading(self.path), silenced():
            itk.SetImageIO(f"{io}ImageIO")
            itk.SetFileName(str(self.path))
            itk.ReadImageInformation()
        return itk.GetSpacing(), itk.GetOrigin(), itk.GetDirection()


def _slicer_times(fields: Mapping[str, str], axis: int | None, count: int) -> list[float] | None:
    if fields.get(f"axis {axis} index type") != "numeric":
        return None
    times_s = [float(word) for word in fields.get(f"axis {axis} index values", "").split()]
    is_time = "time" in fields.get("labels", "") and not np.all(np.diff(times_s) == 1)
    return times_s if is_time and len(times_s) == count else None
