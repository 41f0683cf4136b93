"""Cutting a text file into a header and rows of cells."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.sources.cells import as_unit, is_missing, is_number

MAX_COLUMNS = 256
_SPACES = " "
_LAYOUT_LINES, _SAMPLE_ROWS = 10_000, 200  # the sample is the last of those, well below any title
_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)+")  # but not a spreadsheet's #N/A
_WORD = re.compile(r'"([^"]*)"|(\S+)')


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool = False


def line_error(path: Path, line: int, cause: str) -> InvalidInputError:
    return InvalidInputError(f"{path}, line {line}: {cause}")


def split_table(path: Path, text: Iterable[str]) -> tuple[list[str], Iterator[Row], list[str]]:
    """Return the header, which may be empty, the data rows, and the other lines above them.

    `text` is the file's lines. The first show the layout, and the rest are read on demand.
    """
    lines = map(_normalised, text)
    start = list(islice(lines, _LAYOUT_LINES))
    separator = _separator(start)
    rest = _rows(path, chain(start, lines), separator)
    rows = list(islice(rest, _LAYOUT_LINES))
    numeric = [row.cells for row in rows[-_SAMPLE_ROWS:] if _has_number(row)]
    if not numeric:
        raise InvalidInputError(f"{path} holds no rows of numbers")
    # The commonest width is the table's. A tie goes to the later rows, since titles come first.
    width = Counter(map(len, reversed(numeric))).most_common(1)[0][0]
    votes = [sum(map(is_number, column)) for column in zip_longest(*numeric, fillvalue="")]
    columns = [n for n, count in enumerate(votes) if 2 * count >= len(numeric)]
    first = next((n for n, row in enumerate(rows) if _is_data(row, columns)), 0)
    body = [row for row in rows[first:] if not row.is_comment]
    header = _header(path, rows[:first], width, separator)
    if separator == "," and not header and all(_is_one_decimal(row) for row in body):
        cause = "cannot tell two columns from one with a decimal comma; add a header"
        raise line_error(path, body[0].line, cause)
    titles = [" ".join(row.cells) for row in rows[:first] if not _is_header(row, header)]
    every = chain(body, (row for row in rest if not row.is_comment))
    return header, (_widened(path, row, len(header) or width, separator) for row in every), titles


def _normalised(line: str) -> str:
    line = line.removesuffix("\n")
    if line.isascii():
        return line
    line = re.sub(r"(?<=\d)[\u00a0\u202f\u2009](?=\d{3}\b)", "", line)
    return unicodedata.normalize("NFKC", line).replace("\u2212", "-")


def _widened(path: Path, row: Row, width: int, separator: str) -> Row:
    if not (width if separator == _SPACES else 0) <= len(row.cells) <= width:
        hint = "; decimal commas need another separator, such as ;" if separator == "," else ""
        cause = f"expected {width} values, found {len(row.cells)}"
        raise line_error(path, row.line, cause + hint * (len(row.cells) > width))
    row.cells.extend([""] * (width - len(row.cells)))
    return row


def _is_header(row: Row, header: Sequence[str]) -> bool:
    return len(row.cells) <= len(header) and all(map(str.startswith, header, row.cells))


def _separator(lines: Sequence[str]) -> str:
    sample = [line.strip() for line in lines if re.search(r"\d", line) and not _COMMENT.match(line)]
    sample = sample[-_SAMPLE_ROWS:]
    for separator in ";\t|":
        if 2 * sum(separator in line for line in sample) > len(sample):
            return separator
    return "," if 2 * sum(map(_has_separating_comma, sample)) > len(sample) else _SPACES


def _has_separating_comma(line: str) -> bool:
    """Whether a comma does more than mark the decimals of a number among other words."""
    words = _words(line)
    return any("," in word and (len(words) == 1 or not is_number(word)) for word in words)


def _rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    is_comment = False  # of the line that was read last

    def uncommented() -> Iterator[str]:
        nonlocal is_comment
        for line in lines:
            is_comment = bool(mark := _COMMENT.match(line))
            yield line[mark.end() :] if mark else line

    bare = uncommented()
    reader = csv.reader((f"{line}\n" for line in bare), delimiter=separator, skipinitialspace=True)
    try:
        for line, cells in (
            enumerate(map(_words, bare), 1)
            if separator == _SPACES
            else ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        ):
            while cells and not cells[-1]:
                cells.pop()
            if len(cells) > MAX_COLUMNS:
                raise LimitError(f"{path}, line {line}: a table has at most {MAX_COLUMNS} columns")
            if cells:
                yield Row(line, cells, is_comment)
    except csv.Error as error:
        raise InvalidInputError(f"{path} is not a table: {error}") from None


def _words(line: str) -> list[str]:
    """Split at spaces, but keep `x (mm)` and `0.4 mm` whole."""
    words: list[str] = []
    for quoted, word in _WORD.findall(line):
        is_unit = bool(words) and not word[-1:].isdigit() and as_unit(word) is not None
        if is_unit and (is_number(words[-1]) or (word[0] in "([" and not as_unit(words[-1]))):
            words[-1] += f" {word}"
        else:
            words.append(quoted or word)
    return words


def _has_number(row: Row) -> bool:
    return not row.is_comment and any(map(is_number, row.cells))


def _is_one_decimal(row: Row) -> bool:
    return re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) is not None


def _is_data(row: Row, numeric_columns: Sequence[int]) -> bool:
    """Whether a row is data. One with a bad cell still is, or it would be skipped as a title."""
    if row.is_comment:
        return False
    cells = [row.cells[n] for n in numeric_columns if n < len(row.cells)]
    is_whole = len(cells) == len(numeric_columns) > 0
    if "nan" in row.cells[0].casefold() and is_missing(row.cells[0]):
        return True
    return is_number(row.cells[0]) or (is_whole and 2 * sum(map(is_number, cells)) >= len(cells))


def _may_be_unit(cell: str) -> bool:
    return bool(as_unit(cell)) or not cell.strip("-") or (cell[0] in "([" and cell[-1] in ")]")


def _header(path: Path, above: list[Row], width: int, separator: str) -> list[str]:
    units: list[str] = []
    if len(above) > 1 and all(map(_may_be_unit, above[-1].cells)):
        units = above.pop().cells
    row = next((row for row in reversed(above) if not row.is_comment), above[-1] if above else None)
    if row is None:
        return []
    names, is_loose = row.cells, separator == _SPACES or row.is_comment
    if separator == "," and not is_loose and 1 < len(names) < width:
        cause = f"the header names {len(names)} columns, but the rows below have {width}"
        raise line_error(path, row.line, f"{cause}; decimal commas need a separator such as ;")
    if (is_loose and (len(names) != width or any(map(is_number, names)))) or len(
        names
    ) == 1 < width:
        return []  # a title
    if separator == _SPACES and len(units) not in (0, width):
        raise line_error(path, row.line + 1, "cannot tell which column each unit belongs to")
    pairs = zip_longest(names + [""] * (width - len(names)), units, fillvalue="")
    return [
        f"{name} ({unit.strip('[]()')})".strip() if unit.strip("-[]()") else name
        for name, unit in pairs
    ]
