"""The bridge's files: calibration matrices, and references that are kept from day to day."""

import json
from pathlib import Path

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Floats, Vector
from sonolock.core.state import Reference
from sonolock.sources.tables import read_table

REFERENCE_VERSION = 1


def read_matrix(path: Path) -> Floats:
    """Read a 4x4 matrix that is written as four rows, or as one row of 16 values."""
    table = read_table(path)
    if (len(table), table.width) not in ((4, 4), (1, 16)):
        raise InvalidInputError(
            f"{path} has {len(table)} rows of {table.width} values; a transform has 4 rows of 4"
        )
    return np.column_stack([table.numbers(n) for n in range(table.width)]).reshape(4, 4)


def split_scale(image_to_probe: Floats) -> tuple[Floats, Vector | None]:
    """Split a calibration from pixels, as Plus writes it, into a rigid part and the spacing."""
    scale = np.linalg.norm(image_to_probe[:3, :3], axis=0)
    if not scale.all() or np.abs(scale - 1).max() < 0.005:
        return image_to_probe, None
    return image_to_probe / np.append(scale, 1), tuple(scale.tolist())


def write_reference(path: Path, reference: Reference) -> None:
    if path.exists():
        raise InvalidInputError(f"{path} exists; choose another name")
    content = {"positions_mm": dict(reference.positions_mm), "in_room": reference.in_room}
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"version": REFERENCE_VERSION, **content}, indent=2))


def read_reference(path: Path) -> Reference:
    try:
        content = json.loads(path.read_bytes())
        if content["version"] != REFERENCE_VERSION:
            raise ValueError(f"its version is {content['version']!r}, not {REFERENCE_VERSION}")
        if not isinstance(content["in_room"], bool):
            raise ValueError("in_room must be true or false")
        positions_mm = {
            name: tuple(np.array(position, float).reshape(-1).tolist())
            for name, position in content["positions_mm"].items()
        }
        return Reference(positions_mm, content["in_room"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{path} is not a reference saved by the bridge: {cause}") from None
