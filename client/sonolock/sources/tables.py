"""Users' text tables: annotations, spacing tables, breathing traces and motion logs.

Any common separator, decimal commas, titles, comments, headers and empty rows are accepted.
What could be read in two ways is refused with its line.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.frame import Floats
from sonolock.sources.cells import UNITS, may_group_thousands, split_heading, split_number
from sonolock.sources.rows import Row, line_error, split_table

MAX_TABLE_BYTES = 32 << 20


class Table:
    """Rows of equal width. A cell is judged only when its column is asked for."""

    def __init__(self, path: Path, header: Sequence[str], rows: Sequence[Row]) -> None:
        self.path = path
        self.header = tuple(header)  # empty if the file has none
        self.lines = tuple(row.line for row in rows)
        self._columns = list(zip(*(row.cells for row in rows), strict=True))
        self.width = len(self._columns)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *names: str) -> int | None:
        """Return the column with the first of these names, whatever its case, marks and unit."""
        headings = [split_heading(heading) for heading in self.header]
        for name in names:
            word, unit = split_heading(name)
            found = [n for n, heading in enumerate(headings) if heading[0] == word]
            found = [n for n in found if headings[n][1] == unit] or found
            if len(found) > 1:
                both = " and ".join(repr(self.header[n]) for n in found[:2])
                raise InvalidInputError(f"{self.path} has two columns for {name}, {both}; keep one")
            if found:
                return found[0]
        return None

    def unit(self, column: int) -> str | None:
        """Return the unit that a column's heading or cells state, such as "mm" or "ms"."""
        unit = split_heading(self.header[column])[1] if self.header else None
        for row, number in enumerate(self._numbers[column]):
            if number and number[1]:
                if unit not in (None, number[1]):
                    raise self.error(row, f"{self._name(column)} mixes {unit} and {number[1]}")
                unit = number[1]
        return unit

    def is_numeric(self, column: int) -> bool:
        """Whether at least half of a column's cells are numbers."""
        return 2 * sum(number is not None for number in self._numbers[column]) >= len(self)

    def texts(self, column: int) -> list[str]:
        return list(self._columns[column])

    def numbers(self, column: int, unit: str | None = None) -> Floats:
        """Return a column's finite values, converted to `unit` if the file states another."""
        values = np.empty(len(self))
        doubtful = self._doubtful_marks(column)
        for row, number in enumerate(self._numbers[column]):
            cell = self._columns[column][row][:40]
            if number is None or not math.isfinite(value := float(number[0].replace(",", "."))):
                cause = f"holds {cell!r}, which is not a finite number" if cell else "is empty"
                raise self.error(row, f"{self._name(column)} {cause}")
            if doubtful.intersection(number[0]) and may_group_thousands(number[0]):
                raise self.error(
                    row,
                    f"{cell} may mean {value:g} or {1000 * value:g}; "
                    "use one decimal mark throughout and no thousands separator",
                )
            values[row] = value
        return values * self._scale(column, unit)

    def error(self, row: int, cause: str) -> InvalidInputError:
        """Return an error that names the file and this row's line in it."""
        return line_error(self.path, self.lines[row], cause)

    @cached_property
    def _numbers(self) -> list[list[tuple[str, str | None] | None]]:
        return [list(map(split_number, column)) for column in self._columns]

    @cached_property
    def _decimal_marks(self) -> list[set[str]]:
        """For each column, the marks that somewhere in it can only be decimal."""
        digits = ([number[0] for number in column if number] for column in self._numbers)
        return [
            {mark for d in column for mark in ".," if mark in d and not may_group_thousands(d)}
            for column in digits
        ]

    def _doubtful_marks(self, column: int) -> set[str]:
        """Return the marks that might separate thousands in this column."""
        in_file = set[str]().union(*self._decimal_marks)
        doubtful = {mark for mark, other in (".,", ",.") if other in in_file}
        # A comma in every cell is a fixed three decimals; thousands would spare small values.
        if not all("," in number[0] for number in self._numbers[column] if number):
            doubtful.add(",")
        proven = self._decimal_marks[column]
        return doubtful - proven if len(proven) == 1 else doubtful

    def _scale(self, column: int, wanted: str | None) -> float:
        stated = self.unit(column)
        if not (stated and wanted):
            return 1.0
        (kind, size), (wanted_kind, wanted_size) = UNITS[stated], UNITS[wanted]
        if kind != wanted_kind:
            raise InvalidInputError(
                f"{self.path}: {self._name(column)} is in {stated}, not {wanted}"
            )
        return size / wanted_size

    def _name(self, column: int) -> str:
        return f"column {self.header[column]!r}" if self.header else f"column {column + 1}"


def read_table(path: Path) -> Table:
    """Read a UTF-8 or ASCII table that has at least one row with a number in it."""
    if not path.is_file():
        raise InvalidInputError(f"the table {path} does not exist or is not a file")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise LimitError(f"{path} is larger than the {MAX_TABLE_BYTES >> 20} MB limit for a table")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InvalidInputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'")
    return Table(path, *split_table(path, text))
