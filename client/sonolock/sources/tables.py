"""Users' text tables: annotations, spacing tables, breathing traces and motion logs.

Any common separator, decimal commas, titles, comments, headers and empty rows are accepted.
What could be read in two ways is refused with its line.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.frame import Floats
from sonolock.sources import cells, vxp
from sonolock.sources.cells import may_group_thousands, split_heading, split_number
from sonolock.sources.rows import Row, line_error, split_table
from sonolock.sources.units import UNITS, size_in

MAX_TABLE_BYTES = 32 << 20
# A unit follows "in", "units" or a bracket. Before a number, as in `Depth (cm): 12`, it belongs
# to that number. A lone capital, as in `in M mode`, is no unit.
_UNIT_IN_TITLE = re.compile(
    r"(?i:\bin\s+|\s[(\[]|\bunits?\W+(?:are\s+)?)(?![A-Z]\b)([\w\ufffd/]++)(?![)\]]?[\s:=]*\d)"
)


class Table:
    """Rows of equal width. A cell is judged only when its column is asked for."""

    def __init__(
        self, path: Path, header: Sequence[str], rows: Sequence[Row], titles: Sequence[str]
    ) -> None:
        self.path = path
        self.header = tuple(header)  # empty if the file has none
        self.headings = tuple(map(split_heading, header))
        self._titles = titles
        self.lines = tuple(row.line for row in rows)
        self._columns = list(zip(*(row.cells for row in rows), strict=True))
        self.width = len(self._columns)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *names: str) -> int | None:
        """Return the column with the first of these names, whatever its case, marks and unit."""
        for name in names:
            wanted = split_heading(name)
            found = [n for n, h in enumerate(self.headings) if h.full_name == wanted.name]
            found = found or [n for n, h in enumerate(self.headings) if h.name == wanted.name]
            found = [
                n for n in found if wanted.unit and self.headings[n].unit == wanted.unit
            ] or found
            if found:
                return self._only(found, name)
        return None

    def find_word(self, *words: str, among: Sequence[int] | None = None) -> int | None:
        """Return the column whose heading has one of these words, as `Target X` has `x`."""
        found = [
            column
            for column in (range(len(self.header)) if among is None else among)
            if not set(words).isdisjoint(self.words(column))
        ]
        return self._only(found, words[0]) if found else None

    def words(self, column: int) -> tuple[str, ...]:
        return self.headings[column].words + cells.words_of(self.headings[column].remark)

    def unit(self, column: int, like: str | None = None) -> str | None:
        """Return the unit that a column's heading or cells state, such as "mm" or "ms".

        Failing that, return the unit of the same kind as `like` that the table states as a whole.
        """
        unit = self.headings[column].unit if self.header else None
        for row, number in enumerate(self._numbers[column]):
            if number and number[1]:
                if unit not in (None, number[1]):
                    raise self.error(row, f"{self._name(column)} mixes {unit} and {number[1]}")
                unit = number[1]
        return unit or (like and self._common_unit(like))

    def measures(self, column: int) -> str | None:
        """Return what a column's own unit measures, such as "length" or "rate"."""
        unit = self.unit(column)
        return unit and UNITS[unit][0]

    def is_numeric(self, column: int) -> bool:
        """Whether at least half of a column's cells are numbers."""
        return 2 * sum(number is not None for number in self._numbers[column]) >= len(self)

    def texts(self, column: int) -> list[str]:
        return list(self._columns[column])

    def numbers(self, column: int, unit: str | None = None, allow_missing: bool = False) -> Floats:
        """Return a column's finite values, converted to `unit` if the file states another.

        With `allow_missing`, a cell that is empty or says NaN or N/A gives NaN.
        """
        values = np.empty(len(self))
        doubtful = self._doubtful_marks(column)
        for row, number in enumerate(self._numbers[column]):
            cell = self._columns[column][row][:40]
            if allow_missing and cells.is_missing(cell):
                values[row] = math.nan
                continue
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
        # A comma in every cell marks decimals, since small values have no thousands separator.
        if not all("," in number[0] for number in self._numbers[column] if number):
            doubtful.add(",")
        proven = self._decimal_marks[column]
        return doubtful - proven if len(proven) == 1 else doubtful

    def _scale(self, column: int, wanted: str | None) -> float:
        stated = self.unit(column, wanted)
        if wanted and not stated and self.header and _may_name_a_unit(self.headings[column].remark):
            raise InvalidInputError(
                f"{self.path}: {self._name(column)} is in no known unit; "
                f"state one, such as {wanted}"
            )
        if not (stated and wanted):
            return 1.0
        if (size := size_in(stated, wanted)) is None:
            raise InvalidInputError(
                f"{self.path}: {self._name(column)} is in {stated}, not {wanted}"
            )
        return size

    def _common_unit(self, like: str) -> str | None:
        """Return the unit that a title such as `Positions in cm`, or a column of units, states."""
        texts = [text for title in self._titles for text in _UNIT_IN_TITLE.findall(title[:500])]
        if (column := self.find("unit", "units")) is not None:
            texts += set(self._columns[column])
        kinds = {UNITS[like][0], "length"} if like == "px" else {UNITS[like][0]}
        units = sorted({u for u in map(cells.as_unit, texts) if u and UNITS[u][0] in kinds})
        if like == "px" and like in units:  # a title may give the pixels' size as well
            return like
        if len(units) > 1:
            raise InvalidInputError(
                f"{self.path} mentions both {units[0]} and {units[1]}; "
                "state each column's unit in its heading"
            )
        return units[0] if units else None

    def _only(self, columns: list[int], name: str) -> int:
        if len(columns) > 1:
            both = " and ".join(repr(self.header[n]) for n in columns[:2])
            raise InvalidInputError(f"{self.path} has two columns for {name}, {both}; keep one")
        return columns[0]

    def _name(self, column: int) -> str:
        return f"column {self.header[column]!r}" if self.header else f"column {column + 1}"


def _may_name_a_unit(remark: str) -> bool:
    """Brackets after a name hold its unit, unless they hold an axis, as in `Spacing (x)`."""
    axes = {"x", "y", "z", "lr", "si", "ap", "lat", "lng", "vrt", "row", "col", "column"}
    return bool(remark) and axes.isdisjoint(cells.words_of(remark))


def read_table(path: Path) -> Table:
    """Read a UTF-8 or ASCII table that has at least one row with a number in it."""
    (whole,) = read_pieces(path, None)
    return whole


def read_pieces(path: Path, most_rows: int | None) -> Iterator[Table]:
    """Read a long table as several, since its cells take twenty times the file's size."""
    if not path.is_file():
        raise InvalidInputError(f"the table {path} does not exist or is not a file")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise LimitError(f"{path} is larger than the {MAX_TABLE_BYTES >> 20} MB limit for a table")
    header, rows, titles = split_table(path, _lines(path))
    while piece := list(islice(rows, most_rows)):
        yield Table(path, header, piece, titles)


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        is_vxp = vxp.is_vxp(file.read(200))
        file.seek(0)
        for line in vxp.as_table(path, file.read()).split("\n") if is_vxp else file:
            if "\0" in line:
                raise InvalidInputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'")
            yield line
