"""The file in which a reference is kept from one day to the next."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Geometry, Vector
from sonolock.core.state import Reference

VERSION = 2  # version 1 has no geometry


def write_reference(path: Path, reference: Reference) -> None:
    if path.exists():
        raise InvalidInputError(f"{path} exists; choose another name")
    content = {
        "version": VERSION,
        "positions_mm": dict(reference.positions_mm),
        "in_room": reference.in_room,
        "geometry": reference.geometry and asdict(reference.geometry),
    }
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2))


def read_reference(path: Path) -> Reference:
    try:
        content = json.loads(path.read_bytes())
        if content["version"] not in (1, VERSION):
            raise ValueError(f"its version is {content['version']!r}, not 1 or {VERSION}")
        if not isinstance(content["in_room"], bool):
            raise ValueError("in_room must be true or false")
        positions_mm = {name: _vector(point) for name, point in content["positions_mm"].items()}
        grid = content["geometry"] if content["version"] == VERSION else None
        return Reference(positions_mm, content["in_room"], None if grid is None else _grid(grid))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{path} is not a reference saved by the bridge: {cause}") from None


def _grid(values: dict[str, Any]) -> Geometry:
    size_px = _vector(values["size_px"])
    if not all(side.is_integer() for side in size_px):
        raise ValueError("size_px must be whole numbers")
    placement = (_vector(values[name]) for name in ("spacing_mm", "origin_mm", "direction"))
    return Geometry(tuple(map(int, size_px)), *placement)


def _vector(values: Any) -> Vector:
    return tuple(np.array(values, float).reshape(-1).tolist())
