"""Reading a target from a mask file: a binary mask, a label map or a 3D Slicer segmentation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, count, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.sources.formats import open_file
from sonolock.sources.rasters import RasterReader
from sonolock.sources.reader import Placement, Samples, UnknownSpacingError, reading
from sonolock.sources.segments import Segment, choose_segments


class MaskFile:
    """The masks of one target, a volume or a sequence of them.

    `segments` are the names or label values that make up the target.
    """

    def __init__(self, path: Path, segments: Sequence[str] = ()) -> None:
        if not path.is_file():
            raise InvalidInputError(f"the mask {path} does not exist")
        self.path, self._wanted = path, segments
        self._reader = reader = open_file(path)
        if len(reader.size_px) != 3:
            raise InvalidInputError(f"the mask {path} is not a single volume, nor a series of them")
        with reading(path):
            self._named = _segments(reader.header.fields if type(reader) is RasterReader else {})
        self._is_layered = any(segment.layer for segment in self._named)
        self.count = 1 if self._is_layered else reader.count
        self.is_flipped = bool(reader.flipped_axes)  # a Plus sequence that states its orientation

    @cached_property
    def geometry(self) -> Geometry:
        """The grid exactly as the file states it, with a spacing of 1 if it states none."""
        try:
            placed = self._reader.placement(())
        except UnknownSpacingError:
            placed = Placement((1.0, 1.0, 1.0))
        return Geometry(self._reader.size_px, placed.spacing_mm, placed.origin_mm, placed.direction)

    def masks(self) -> Iterator[Iterable[NDArray[np.bool_]]]:
        """Yield for each volume the target's voxels [y, x], slice by slice."""
        chosen = choose_segments(self.path, self._named or self._labels_present(), self._wanted)
        if not self._is_layered:
            yield from ((_select(one, chosen, 0) for one in volume) for volume in self._volumes())
            return
        voxels = np.zeros(self.geometry.shape, np.bool_)
        for layer, volume in enumerate(self._volumes()):
            for z, samples in enumerate(volume):
                voxels[z] |= _select(samples, chosen, layer)
        yield voxels

    def _volumes(self) -> Iterator[Iterator[Samples]]:
        """A lone volume may be a whole CT, and is never held in memory."""
        slices = self._reader.as_2d_frames(insist=True)
        volumes = self._reader.read(0) if slices is self._reader else [slices.read(0)]
        return (map(self._checked, volume) for volume in volumes)

    def _checked(self, samples: Samples) -> Samples:
        if not np.isfinite(samples).all():
            raise InvalidInputError(f"the mask {self.path} holds NaN or infinite values")
        return samples

    def _labels_present(self) -> list[Segment]:
        labels: set[float] = set()
        for samples in chain.from_iterable(self._volumes()):
            values = np.unique(samples[samples != 0])
            if (values % 1).any():  # fractions come from resampling one structure
                return [Segment("1", None)]
            labels.update(values.tolist())
        return [Segment(f"{label:.0f}", label) for label in sorted(labels)]


def _segments(fields: Mapping[str, str]) -> list[Segment]:
    """Return the segments that a .seg.nrrd header lists."""

    def segment(n: int) -> Segment:
        name = fields.get(f"Segment{n}_Name") or fields[f"Segment{n}_ID"]
        if f"Segment{n}_LabelValue" not in fields:  # older files give each segment its own layer
            return Segment(name, None, n)
        label, layer = fields[f"Segment{n}_LabelValue"], fields.get(f"Segment{n}_Layer", 0)
        return Segment(name, float(label), int(layer))

    def is_listed(n: int) -> bool:
        return bool(fields.get(f"Segment{n}_Name") or fields.get(f"Segment{n}_ID"))

    return list(map(segment, takewhile(is_listed, count())))


def _select(samples: Samples, segments: list[Segment], layer: int) -> NDArray[np.bool_]:
    selected = np.zeros(samples.shape, np.bool_)
    for segment in segments:
        if segment.layer == layer:
            selected |= samples != 0 if segment.label is None else samples == segment.label
    return selected
