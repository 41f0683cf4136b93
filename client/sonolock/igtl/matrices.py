"""Reading 4x4 transforms from text files and from Plus's device set files."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.frame import Floats
from sonolock.sources.tables import read_table

MAX_DEVICE_SET_BYTES = 1 << 20


def read_matrix(path: Path, source: str, target: str) -> Floats:
    """Read a transform in mm. The names of its two frames choose it from a device set."""
    if path.suffix.lower() == ".xml":
        return _read_device_set(path, source, target)
    table = read_table(path)
    if (len(table), table.width) not in ((4, 4), (1, 16)):
        raise InvalidInputError(
            f"{path} has {len(table)} rows of {table.width} values; a transform has 4 rows of 4"
        )
    if units := {table.unit(n) or "mm" for n in range(table.width)} - {"mm"}:
        raise InvalidInputError(f"{path} has values in {min(units)}; a transform must be in mm")
    return np.column_stack([table.numbers(n) for n in range(table.width)]).reshape(4, 4)


def probe_frame(pose_name: str | None) -> str:
    """Return the frame from which a pose maps. Plus names its transforms like `ProbeToRoom`."""
    named = re.match(r"(.+?)To[A-Z]", pose_name or "")
    return named[1] if named else "Probe"


def _read_device_set(path: Path, source: str, target: str) -> Floats:
    """Chain and invert the file's transforms, as Plus does, to lead from one frame to another."""
    transforms = _read_transforms(path)
    from_source, frames = {source: np.eye(4)}, [source]
    for frame in frames:  # a breadth-first search, which appends the frames that it reaches
        for other, matrix in transforms.get(frame, {}).items():
            if other not in from_source:
                from_source[other] = matrix @ from_source[frame]
                frames.append(other)
    if target not in from_source:
        raise InvalidInputError(
            f"{path} has no transform from {source} to {target}; its <CoordinateDefinitions> "
            f"lead from {source} to {', '.join(frames[1:9]) or 'nothing'}"
        )
    return from_source[target]


def _read_transforms(path: Path) -> dict[str, dict[str, Floats]]:
    """Return each transform and its inverse, by the frames from and to which they map."""
    if path.stat().st_size > MAX_DEVICE_SET_BYTES:
        raise LimitError(f"{path} is past the {MAX_DEVICE_SET_BYTES >> 20} MB of a device set")
    try:
        root = ElementTree.parse(path)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InvalidInputError(f"{path} is not valid XML: {error}") from None
    transforms: dict[str, dict[str, Floats]] = {}
    for element in root.iterfind(".//CoordinateDefinitions/Transform"):
        start, end = element.get("From", ""), element.get("To", "")
        if end in transforms.get(start, {}):
            raise InvalidInputError(f"{path} has two transforms between {start} and {end}")
        try:
            matrix = np.array(element.get("Matrix", "").split(), np.float64).reshape(4, 4)
            inverse = np.asarray(np.linalg.inv(matrix), np.float64)
        except ValueError:
            raise InvalidInputError(
                f"{path}: the Matrix of {start}To{end} must be 16 numbers, with decimal points, "
                "that can be inverted"
            ) from None
        transforms.setdefault(start, {})[end] = matrix
        transforms.setdefault(end, {})[start] = inverse
    return transforms
