"""The table that gives each sequence its pixel size, frame rate and scanner group."""

import re
from dataclasses import dataclass
from pathlib import Path

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.sources.tables import Table, read_table

_NAME = ("sequence", "seq", "sequence name", "name", "id", "case")
_SPACING = (
    *("spacing", "pixel spacing", "pixel size", "voxel size", "pixel", "mm"),
    *("resolution", "image resolution", "im res", "res"),
)
_RATE = ("fps", "frame rate", "rate", "im rate", "image rate", "hz")
_GROUP = ("group", "scanner group", "scanner")


@dataclass(frozen=True)
class Facts:
    """One sequence's row. None leaves a value to the images."""

    spacing_mm: Vector | None = None
    fps: float | None = None
    group: str | None = None


def name_key(name: str) -> str:
    """Return what is left of a sequence's name without letter case and separators."""
    return "-".join(re.findall(r"[^\W\d_]+|\d+", name.casefold()))


def read_facts(path: Path) -> dict[str, Facts]:
    """Return the rows by the `name_key` of their sequence."""
    table = read_table(path)
    names = table.find(*_NAME)
    if names is None and table.header and table.is_numeric(0):
        raise InvalidInputError(f"{path} has no column named sequence")
    rate, group = table.find(*_RATE), table.find(*_GROUP)
    spacings_mm = [table.numbers(column, "mm").tolist() for column in _spacing_columns(table)]
    rates = None if rate is None else table.numbers(rate, "hz").tolist()
    groups = None if group is None else table.texts(group)
    rows: dict[str, Facts] = {}
    for row, name in enumerate(table.texts(names or 0)):
        if not name:
            raise table.error(row, "the sequence's name is empty")
        facts = Facts(
            tuple(axis[row] for axis in spacings_mm) or None,
            rates[row] if rates else None,
            groups[row] if groups else None,
        )
        if min(*facts.spacing_mm or (1,), 1 if facts.fps is None else facts.fps) <= 0:
            raise table.error(row, "a spacing or a frame rate must be above zero")
        if rows.setdefault(name_key(name), facts) != facts:
            raise table.error(row, f"{name!r} has an earlier row with other values")
    return rows


def _spacing_columns(table: Table) -> list[int]:
    if not table.header:
        if table.width == 2:
            return [1]
        raise InvalidInputError(
            f"{table.path} has {table.width} columns and no header; name them, "
            "as in sequence,spacing_mm,fps"
        )
    forms = ("spacing {}", "{} spacing", "pixel size {}", "resolution {}", "d{}", "{}")
    x, y, z = (table.find(*(form.format(axis) for form in forms)) for axis in "xyz")
    if x is not None and y is not None:
        return [x, y] if z is None else [x, y, z]
    single = table.find(*_SPACING)
    if single is None and (x is not None or table.find(*_RATE, *_GROUP) is None):
        raise InvalidInputError(
            f"{table.path} has no column spacing_mm, nor both spacing_x_mm and spacing_y_mm"
        )
    return [] if single is None else [single]
