"""Writing rows of figures as CSV."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sonolock.core.files import replacing
from sonolock.offline.table import as_text

Cell = int | float | str | None  # None and NaN both stand for no value
Row = dict[str, Cell]


def by_axis(form: str, values: Iterable[float]) -> Row:
    """Name a vector's parts, as `by_axis("margin_{}_mm", margins_mm)`."""
    return {form.format(axis): float(value) for axis, value in zip("xyz", values, strict=False)}


def axes(form: str) -> list[str]:
    return [form.format(axis) for axis in "xyz"]


@contextmanager
def writing_rows(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Row], None]]:
    """Yield a function that writes a row. The file appears only if the block succeeds."""
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        yield lambda row: writer.writerow({name: _text(cell) for name, cell in row.items()})


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with writing_rows(path, columns) as write:
        for row in rows:
            write(row)


def number_text(value: Cell, digits: int = 1) -> str:
    is_known = isinstance(value, int | float) and math.isfinite(value)
    return f"{value:z.{digits}f}" if is_known else "\N{EN DASH}"


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:z.3f}" if math.isfinite(cell) else ""
    if isinstance(cell, str):
        return as_text(" ".join(cell.splitlines()))
    return "" if cell is None else str(int(cell))
