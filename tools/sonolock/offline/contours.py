"""Pairing the masks that a user gives with the volumes that they belong to."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Geometry
from sonolock.offline.placing import REMEDY, differences, reason_to_doubt
from sonolock.offline.registration import Registration
from sonolock.offline.resampling import Voxels, resample
from sonolock.sources import Source
from sonolock.sources.formats import Kind, kind_of
from sonolock.sources.masks import MaskFile
from sonolock.sources.segments import ContourError


class DrawnOn(StrEnum):
    """How a scan that is flipped on reading lay when its masks were drawn."""

    STORED = "stored"
    FLIPPED = "flipped"


@dataclass(frozen=True, eq=False)
class Part:
    """Voxels on a grid, kept as compressed bits so that hundreds of masks fit in memory."""

    geometry: Geometry
    packed: Mapping[int, bytes]  # the slices that hold any, by their number

    @classmethod
    def of(cls, slices: Iterable[Voxels], geometry: Geometry) -> Self:
        used = ((z, voxels) for z, voxels in enumerate(slices) if voxels.any())
        return cls(geometry, {z: zlib.compress(np.packbits(voxels).data, 1) for z, voxels in used})

    def voxels(self) -> Voxels:
        voxels = np.zeros(self.geometry.shape, np.bool_)
        for z, packed in self.packed.items():
            bits = np.unpackbits(np.frombuffer(zlib.decompress(packed), np.uint8))
            voxels[z] = bits[: voxels[z].size].reshape(voxels[z].shape)
        return voxels

    def trimmed(self) -> "Part":
        """Return the same voxels on a grid without the empty slices at either end."""
        grid, first, last = self.geometry, min(self.packed, default=0), max(self.packed, default=0)
        size_px, origin_mm = (*grid.size_px[:2], last + 1 - first), grid.point_to_mm((0, 0, first))
        packed = {z - first: one for z, one in self.packed.items()}
        return Part(replace(grid, size_px=size_px, origin_mm=origin_mm), packed)


@dataclass(frozen=True, eq=False)
class Contour:
    """The target in one volume, where its file says that it lies."""

    path: Path
    parts: tuple[Part, ...]  # each structure of a structure set has a grid of its own
    volume: int | None = None  # its number, in a file that holds several
    frame_of_reference: str = ""  # the DICOM UID of its coordinates
    shares_frame: bool = False  # whether the scan has that UID too
    from_scan_mm: Floats | None = None  # 4x4, if the user gave a registration
    is_standard: bool = False  # whether its own file was flipped to the standard orientation
    flipped_axes: tuple[int, ...] = ()  # of the scan, along which it must be flipped too

    def is_on(self, scan: Geometry, spacing_given: bool) -> bool:
        """Whether its voxels are the scan's own."""
        grids = (part.geometry for part in self.parts)
        is_same = not any(differences(grid, scan, spacing_given) for grid in grids)
        return is_same and self.from_scan_mm is None

    @property
    def name(self) -> str:
        return self.path.name + ("" if self.volume is None else f" (volume {self.volume})")

    def __str__(self) -> str:
        return str(self.path.parent / self.name)


def find_masks(
    path: Path,
    source: Source,
    frame: int | None,
    segments: Sequence[str] = (),
    registration: Registration | None = None,
    drawn_on: DrawnOn | None = None,
) -> dict[int, Contour]:
    """Return each mask by the number of its volume.

    `path` is a folder of masks, one mask, or a 4D file with a mask for each volume.
    """
    return {
        number: _oriented(
            _related(mask, source.frame_of_reference(number), registration), source, drawn_on
        )
        for number, mask in _read_masks(path, source, frame, segments).items()
    }


def _oriented(mask: Contour, source: Source, drawn_on: DrawnOn | None) -> Contour:
    """A mask fits its scan's grid either way round, so a wrong guess would mirror it unseen."""
    if not source.flipped_axes or mask.is_standard or drawn_on is DrawnOn.FLIPPED:
        return mask
    if drawn_on is None:
        axes = " and ".join("xyz"[-1 - axis] for axis in source.flipped_axes)
        raise InvalidInputError(
            f"{source.path} is flipped along {axes} to Plus's standard orientation as it is read, "
            f"and {mask} does not say which way round it was drawn; add --drawn-on stored if on "
            "the voxels as the file holds them, or --drawn-on flipped if on the flipped volume"
        )
    return replace(mask, flipped_axes=source.flipped_axes)


def _related(mask: Contour, scan_uid: str, registration: Registration | None) -> Contour:
    """Record how a mask's coordinates relate to those of its volume."""
    uid = mask.frame_of_reference
    if registration:
        return replace(mask, from_scan_mm=registration.scan_to_masks(scan_uid, uid))
    if uid and scan_uid and uid != scan_uid:
        raise ContourError(
            f"{mask} is in the frame of reference {uid} and its scan in {scan_uid}", REMEDY
        )
    return replace(mask, shares_frame=bool(uid and scan_uid))


def _read_masks(
    path: Path, source: Source, frame: int | None, segments: Sequence[str]
) -> dict[int, Contour]:
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if path.is_dir() and frame is not None:
        raise InvalidInputError("--frame goes with one mask file; in a folder, names say which")
    files = [path]
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if kind_of(file) is Kind.RASTER]
        files = files or [file for file in sorted(path.iterdir()) if _holds_structures(file)]
    if not files:
        raise InvalidInputError(f"{path} holds no masks in MetaImage, NRRD, NIfTI, RTSTRUCT or SEG")
    is_lone_image = len(files) == 1 and not _holds_structures(files[0])
    if is_lone_image and (only := MaskFile(files[0], segments)).count > 1:
        return _series(only, source, frame)
    numbers = {_stem(source.name_of(n)): n for n in range(source.info.frames)}
    if frame is not None or source.info.frames == len(files) == 1:
        numbers = {_stem(files[0].name): frame or 0}
    masks: dict[int, Contour] = {}
    for file in files:
        if (number := numbers.get(_stem(file.name))) is None:
            last = source.name_of(source.info.frames - 1)
            raise ContourError(
                f"the mask {file} has the name of no volume, which run from {source.name_of(0)} "
                f"to {last}",
                "rename it, or give it alone with --frame N",
            )
        if number in masks:
            raise InvalidInputError(f"{masks[number]} and {file} are masks of the same volume")
        masks[number] = _read_one(file, segments)
    return dict(sorted(masks.items()))


def _holds_structures(file: Path) -> bool:
    if kind_of(file) is not Kind.DICOM:
        return False
    from sonolock.sources.structures import holds_structures

    return holds_structures(file)


def _read_one(file: Path, segments: Sequence[str]) -> Contour:
    if _holds_structures(file):
        from sonolock.sources.structures import read_structures

        found = read_structures(file, segments)
        parts = tuple(Part.of(*part) for part in found.parts)
        return Contour(file, parts, frame_of_reference=found.frame_of_reference)
    if (mask := MaskFile(file, segments)).count > 1:
        raise InvalidInputError(f"the mask {file} is not a single volume; give it alone")
    return Contour(file, (Part.of(next(mask.masks()), mask.geometry),), is_standard=mask.is_flipped)


def _series(file: MaskFile, source: Source, frame: int | None) -> dict[int, Contour]:
    """Return the masks of a 4D file, in which a volume that was not contoured is empty."""
    if file.count != source.info.frames:
        raise InvalidInputError(
            f"{file.path} holds {file.count} masks and {source.path} {source.info.frames} volumes; "
            "give a mask for each volume, empty where it is not contoured"
        )
    masks = {
        number: Contour(file.path, (part,), number, is_standard=file.is_flipped)
        for number, slices in enumerate(file.masks())
        if frame in (None, number) and (part := Part.of(slices, file.geometry)).packed
    }
    if not masks:
        where = "any volume" if frame is None else f"volume {frame}"
        raise InvalidInputError(f"{file.path} has no contour in {where}")
    return masks


def read_on_grid(mask: Contour, geometry: Geometry, spacing_given: bool) -> Voxels:
    """Return a mask's voxels [z, y, x] on its volume's grid, unless its place there is in doubt."""
    return np.flip(_as_drawn(mask, geometry, spacing_given), mask.flipped_axes)


def _as_drawn(mask: Contour, geometry: Geometry, spacing_given: bool) -> Voxels:
    if mask.is_on(geometry, spacing_given):
        return np.asarray(np.logical_or.reduce([part.voxels() for part in mask.parts]))
    if (from_scan_mm := mask.from_scan_mm) is None:
        _check_same_frame(mask, geometry, spacing_given)
        from_scan_mm = np.eye(4)
    drawn = np.zeros(geometry.shape, np.bool_)
    for part in map(Part.trimmed, mask.parts):
        drawn |= resample(part.voxels(), part.geometry, geometry, from_scan_mm, str(mask))
    return drawn


def _check_same_frame(mask: Contour, scan: Geometry, spacing_given: bool) -> None:
    grid, is_dicom = mask.parts[0].geometry, bool(mask.frame_of_reference)
    doubt = None if mask.shares_frame else reason_to_doubt(grid, scan, is_dicom)
    if spacing_given:
        doubt = "--spacing replaces the scan's own millimetres"
    if doubt and is_dicom:
        raise ContourError(f"cannot place {mask} in its volume: {doubt}", REMEDY)
    if doubt:
        difference, *_ = differences(grid, scan, spacing_given).values()
        raise ContourError(
            f"the mask {mask} is on another grid than its volume: {difference}, and {doubt}; "
            "export it with the volume as its reference",
            f"or {REMEDY}",
        )


def _stem(name: str) -> str:
    """Leave out the format, 3D Slicer's `.seg` and letter case."""
    return Path(name.lower().removesuffix(".gz")).stem.removesuffix(".seg")
