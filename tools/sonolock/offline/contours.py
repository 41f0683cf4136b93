"""Pairing the masks that a user gives with the volumes that they belong to."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.sources import Source
from sonolock.sources.formats import Kind, kind_of
from sonolock.sources.masks import MaskFile


@dataclass(frozen=True, eq=False)
class Contour:
    """The target in one volume."""

    path: Path
    geometry: Geometry
    packed: bytes  # its voxels as compressed bits, so that hundreds of masks fit in memory
    volume: int | None  # its number, in a file that holds several

    @classmethod
    def of(cls, file: MaskFile, voxels: NDArray[np.bool_], volume: int | None = None) -> Self:
        return cls(file.path, file.geometry, zlib.compress(np.packbits(voxels).data, 1), volume)

    def voxels(self) -> NDArray[np.bool_]:
        bits, shape = np.frombuffer(zlib.decompress(self.packed), np.uint8), self.geometry.shape
        return np.unpackbits(bits, count=math.prod(shape)).view(np.bool_).reshape(shape)

    @property
    def name(self) -> str:
        return self.path.name + ("" if self.volume is None else f" (volume {self.volume})")

    def __str__(self) -> str:
        return str(self.path.parent / self.name)


def find_masks(
    path: Path, source: Source, frame: int | None, segments: Sequence[str] = ()
) -> dict[int, Contour]:
    """Return each mask by the number of its volume.

    `path` is a folder of masks, one mask, or a 4D file with a mask for each volume.
    """
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if path.is_dir() and frame is not None:
        raise InvalidInputError("--frame goes with one mask file; in a folder, names say which")
    files = [path]
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if kind_of(file) is Kind.RASTER]
    if not files:
        raise InvalidInputError(f"{path} holds no masks in MetaImage, NRRD or NIfTI format")
    if len(files) == 1 and (only := MaskFile(files[0], segments)).count > 1:
        return _series(only, source, frame)
    numbers = {_stem(source.name_of(n)): n for n in range(source.info.frames)}
    if frame is not None or source.info.frames == len(files) == 1:
        numbers = {_stem(files[0].name): frame or 0}
    masks: dict[int, Contour] = {}
    for file in files:
        if (number := numbers.get(_stem(file.name))) is None:
            last = source.name_of(source.info.frames - 1)
            raise InvalidInputError(
                f"the mask {file} has the name of no volume, which run from {source.name_of(0)} "
                f"to {last}; rename it, or give it alone with --frame N"
            )
        if number in masks:
            raise InvalidInputError(f"{masks[number]} and {file} are masks of the same volume")
        if (mask := MaskFile(file, segments)).count > 1:
            raise InvalidInputError(f"the mask {file} is not a single volume; give it alone")
        masks[number] = Contour.of(mask, next(mask.masks()))
    return dict(sorted(masks.items()))


def _series(file: MaskFile, source: Source, frame: int | None) -> dict[int, Contour]:
    """Return the masks of a 4D file, in which a volume that was not contoured is empty."""
    if file.count != source.info.frames:
        raise InvalidInputError(
            f"{file.path} holds {file.count} masks and {source.path} {source.info.frames} volumes; "
            "give a mask for each volume, empty where it is not contoured"
        )
    masks = {
        number: Contour.of(file, voxels, number)
        for number, voxels in enumerate(file.masks())
        if frame in (None, number) and voxels.any()
    }
    if not masks:
        where = "any volume" if frame is None else f"volume {frame}"
        raise InvalidInputError(f"{file.path} has no contour in {where}")
    return masks


def read_on_grid(mask: Contour, geometry: Geometry, spacing_given: bool) -> NDArray[np.bool_]:
    """Return a mask's voxels [z, y, x], and refuse it unless they are the volume's own."""
    for field, ours, theirs in _differences(mask.geometry, geometry):
        if not (spacing_given and field == "spacing"):  # the flag overrides both files
            raise InvalidInputError(
                f"the mask {mask} is on another grid than its volume: its {field} is {ours}, "
                f"not {theirs}; export it with the volume as its reference"
            )
    return mask.voxels()


def _differences(a: Geometry, b: Geometry) -> Iterator[tuple[str, str, str]]:
    # The tolerances pass NIfTI's single precision and a header's rounding, and little more.
    for field, ours, theirs, tolerance in (
        ("size", a.size_px, b.size_px, 0),
        ("spacing", a.spacing_mm, b.spacing_mm, 1e-4),
        ("origin", a.origin_mm, b.origin_mm, 1e-2),
        ("direction", a.direction, b.direction, 1e-4),
    ):
        if len(ours) != len(theirs) or np.abs(np.subtract(ours, theirs)).max() > tolerance:
            yield field, ",".join(f"{v:g}" for v in ours), ",".join(f"{v:g}" for v in theirs)


def _stem(name: str) -> str:
    """Leave out the format, 3D Slicer's `.seg` and letter case."""
    return Path(name.lower().removesuffix(".gz")).stem.removesuffix(".seg")
