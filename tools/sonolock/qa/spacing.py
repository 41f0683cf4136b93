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
_SPACING_WORDS = {"spacing", "resolution", "res", "pixel", "voxel", "scale"}
_RATE = ("fps", "frame rate", "rate", "im rate", "image rate", "volume rate", "hz")
_PERIOD = ("frame time", "frame period", "frame interval", "period", "dt")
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
    group, rates = table.find(*_GROUP), _rates_hz(table)
    spacings_mm = [table.numbers(column, "mm").tolist() for column in _spacing_columns(table)]
    if not (spacings_mm or rates or group is not None):
        raise InvalidInputError(
            f"{path} has no column spacing_mm, nor both spacing_x_mm and spacing_y_mm"
        )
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


def _rates_hz(table: Table) -> list[float] | None:
    if (rate := table.find(*_RATE)) is None:
        in_hz = [n for n in range(len(table.header)) if table.measures(n) == "rate"]
        rate = in_hz[0] if len(in_hz) == 1 else table.find_word("rate", "fps")
    if rate is not None:
        return [float(hz) for hz in table.numbers(rate, "hz")]
    if (period := table.find(*_PERIOD)) is None:
        return None
    if not table.unit(period, like="s"):
        raise InvalidInputError(
            f"{table.path}: state the unit of {table.header[period]!r}, s or ms"
        )
    return [1 / float(s) if s else 0.0 for s in table.numbers(period, "s")]


def _spacing_columns(table: Table) -> list[int]:
    if not table.header:
        if table.width == 2:
            return [1]
        raise InvalidInputError(
            f"{table.path} has {table.width} columns and no header; name them, "
            "as in sequence,spacing_mm,fps"
        )
    forms = (*(form for name in _SPACING for form in (f"{name} {{}}", f"{{}} {name}")), "d{}", "{}")
    x, y, z = (table.find(*(form.format(axis) for form in forms)) for axis in "xyz")
    if z is None:
        z = table.find("slice spacing", "slice thickness")
    if x is None and y is None:
        x = y = table.find(*_SPACING)
    if x is None or y is None:
        columns = []
    else:
        columns = [x, y, z] if z is not None else [x] if x == y else [x, y]
    for column in range(len(table.header)):
        is_spacing = column in (x, y, z) or not _SPACING_WORDS.isdisjoint(table.words(column))
        # Beside a spacing that was found, `Resolution` may be the image's size in pixels.
        is_length = table.measures(column) == "length" or not columns
        if is_spacing and is_length and table.is_numeric(column) and column not in columns:
            raise InvalidInputError(
                f"{table.path}: the column {table.header[column]!r} would be left unused; name the "
                "columns spacing_mm, or spacing_x_mm, spacing_y_mm and spacing_z_mm"
            )
    return columns
