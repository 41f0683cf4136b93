"""Pairing the masks that a user gives with the volumes that they belong to."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.sources import Source
from sonolock.sources.formats import Kind, kind_of
from sonolock.sources.volumes import read_mask
from sonolock.volume.arrays import Bools


def find_masks(path: Path, source: Source, frame: int | None) -> dict[int, Path]:
    """Return each mask by the number of its volume. `path` is a folder of masks, or one mask."""
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if path.is_file() and (frame is not None or source.info.frames == 1):
        return {frame or 0: path}
    if frame is not None:
        raise InvalidInputError("--frame goes with one mask file; in a folder, names say which")
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    files = [file for file in files if kind_of(file) is Kind.RASTER]
    if not files:
        raise InvalidInputError(f"{path} holds no masks in MetaImage, NRRD or NIfTI format")
    numbers = {_stem(source.name_of(n)): n for n in range(source.info.frames)}
    masks: dict[int, Path] = {}
    for file in files:
        number = 0 if source.info.frames == len(files) == 1 else numbers.get(_stem(file.name))
        if number is None:
            last = source.name_of(source.info.frames - 1)
            raise InvalidInputError(
                f"the mask {file} has the name of no volume, which run from {source.name_of(0)} "
                f"to {last}; rename it, or give it alone with --frame N"
            )
        if masks.setdefault(number, file) != file:
            raise InvalidInputError(f"{masks[number]} and {file} are masks of the same volume")
    return dict(sorted(masks.items()))


def read_on_grid(path: Path, geometry: Geometry, spacing_given: bool) -> Bools:
    """Read a mask, and refuse it unless its voxels are the volume's own."""
    voxels, own = read_mask(path)
    for field, ours, theirs in _differences(own, geometry):
        if not (spacing_given and field == "spacing"):  # the flag overrides both files
            raise InvalidInputError(
                f"the mask {path} is on another grid than its volume: its {field} is {ours}, "
                f"not {theirs}; export it with the volume as its reference"
            )
    return voxels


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
