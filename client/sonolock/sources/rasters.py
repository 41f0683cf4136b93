"""MetaImage, NRRD and NIfTI: an image, a volume, a 4D file or a Plus sequence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.sources.headers import Header, read_metaimage, read_nifti
from sonolock.sources.plus import is_plus_sequence, read_sequence
from sonolock.sources.reader import (
    Placement,
    Reader,
    Samples,
    UnknownSpacingError,
    check_size,
    reading,
    to_grey,
)

_INTERLEAVED_BYTES = 1 << 28


class RasterReader(Reader):
    def __init__(self, path: Path, header: Header | None = None) -> None:
        self.path = path
        self.header = header = header or _read_header(path)
        sizes = list(header.sizes)
        self._is_plus = is_plus_sequence(header.fields, sizes[-1])
        # 3D Slicer writes sequences with the frames interleaved, voxel by voxel.
        self._interleaved = header.frame_axis == 0
        has_frames = self._is_plus or header.frame_axis is not None or len(sizes) == 4
        self.count = sizes.pop(0 if self._interleaved else -1) if has_frames else 1
        if sizes[2:] == [1]:
            sizes.pop()
        if len(sizes) not in (2, 3) or header.channels not in (1, 3, 4):
            raise InvalidInputError(
                f"{path} has axes of {header.sizes} and {header.channels} channels; "
                "expected grey or colour images or volumes"
            )
        if header.frame_axis not in (None, 0, len(header.sizes) - 1):
            raise InvalidInputError(f"{path} counts its frames on neither its first nor last axis")
        self.size_px = tuple(sizes)
        check_size(path, self.count, sizes)
        header.payload.check_length(math.prod(header.sizes) * header.channels)
        if self._is_plus:
            plus = read_sequence(path, header.fields, self.count, len(sizes))
            self.times_s, self.invalid = plus.times_s, plus.invalid
            self.flipped_axes = plus.flipped_axes
        elif self.count > 1:
            self.times_s, self.period_s = header.times_s, header.period_s

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        with reading(self.path):
            placed = self.header.placement(len(self.size_px))
        # Plus places its frames by their transforms, and leaves the header's origin unused.
        return Placement(placed.spacing_mm) if self._is_plus else placed

    def as_2d_frames(self, insist: bool) -> Reader:
        is_lone_volume = len(self.header.sizes) == len(self.size_px) == 3
        if not is_lone_volume or (not insist and self._states_slice_spacing()):
            return self
        return RasterReader(self.path, replace(self.header, frame_axis=2))

    def read(self, start: int) -> Iterator[Samples]:
        header = self.header
        with reading(self.path):
            for samples in self._stored(start):
                samples = to_grey(samples) if header.channels > 1 else samples[..., 0]
                if (header.slope, header.intercept) != (1, 0):
                    samples = samples * np.float32(header.slope) + np.float32(header.intercept)
                yield np.flip(samples, self.flipped_axes)

    def _states_slice_spacing(self) -> bool:
        """A cine's third step is the placeholder 1 or a frame period, unlike its pixels' size."""
        try:
            *in_plane_mm, step = self.placement(()).spacing_mm
        except UnknownSpacingError:
            return False
        return step != 1 and min(in_plane_mm) / 2 <= step <= 4 * max(in_plane_mm)

    def _stored(self, start: int) -> Iterator[Samples]:
        payload, shape = self.header.payload, (*self.size_px[::-1], self.header.channels)
        if not self._interleaved:
            yield from payload.arrays(shape, self.count, start)
            return
        # Every frame is spread over the whole file, so each pass gathers as many as fit.
        batch = max(1, _INTERLEAVED_BYTES // (math.prod(shape) * payload.dtype.itemsize))
        slab_shape = (*shape[1:-1], self.count, shape[-1])
        for first in range(start, self.count, batch):
            frames = np.empty((min(batch, self.count - first), *shape), payload.dtype.type)
            for n, slab in enumerate(payload.arrays(slab_shape, shape[0])):
                frames[:, n] = np.moveaxis(slab[..., first : first + batch, :], -2, 0)
            yield from frames


def _read_header(path: Path) -> Header:
    name = path.name.lower()
    if name.endswith((".nrrd", ".nhdr")):
        from sonolock.sources.nrrd_header import read_nrrd

        return read_nrrd(path)
    return read_metaimage(path) if name.endswith((".mha", ".mhd")) else read_nifti(path)
