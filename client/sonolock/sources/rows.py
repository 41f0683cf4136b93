"""Cutting a text file into a header and rows of cells."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.sources.cells import as_unit, is_missing, is_number

MAX_COLUMNS = 256
_SPACES = " "
_SAMPLE_ROWS = 200
_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)+")  # but not a spreadsheet's #N/A
_WORD = re.compile(r'"([^"]*)"|(\S+)')


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool = False


def line_error(path: Path, line: int, cause: str) -> InvalidInputError:
    return InvalidInputError(f"{path}, line {line}: {cause}")


def split_table(path: Path, text: str) -> tuple[list[str], list[Row], list[str]]:
    """Return the header, which may be empty, the data rows, and the other lines above them."""
    text = re.sub(r"(?<=\d)[\u00a0\u202f\u2009](?=\d{3}\b)", "", text)
    lines = unicodedata.normalize("NFKC", text).replace("\u2212", "-").split("\n")
    separator = _separator(lines)
    rows = list(_rows(path, lines, separator))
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
    width = len(header) or width
    least = width if separator == _SPACES else 0
    for row in body:
        if not least <= len(row.cells) <= width:
            hint = "; decimal commas need another separator, such as ;" if separator == "," else ""
            cause = f"expected {width} values, found {len(row.cells)}"
            raise line_error(path, row.line, cause + hint * (len(row.cells) > width))
        row.cells.extend([""] * (width - len(row.cells)))
    titles = [row.cells for row in rows[:first] if not _is_header(row, header)]
    return header, body, [" ".join(cells) for cells in titles]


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


def _rows(path: Path, lines: Sequence[str], separator: str) -> Iterator[Row]:
    comments = [_COMMENT.match(line) for line in lines]
    bare = [
        line[mark.end() :] if mark else line for line, mark in zip(lines, comments, strict=True)
    ]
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
                yield Row(line, cells, bool(comments[line - 1]))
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
