"""The CSV file of tracks."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Frame
from sonolock.core.result import Result
from sonolock.local.table import columns, rows

# Takes a frame's number in the input, the frame and its result.
Sink = Callable[[int, Frame, Result], None]

# Where a spreadsheet would see a formula begin; some split cells at semicolons.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+\-@])")


def as_text(cell: str) -> str:
    """Return a cell that a spreadsheet will show and not run."""
    return _FORMULA.sub("'", cell)


@contextmanager
def writing_table(path: Path, ndim: int, predicted: bool) -> Iterator[Sink]:
    """Write a row per frame and landmark. The file appears only if the block succeeds."""
    if path.suffix.lower() != ".csv":
        raise InvalidInputError(f"--out {path.name} must end in .csv")
    header = columns(ndim, predicted)

    def write(number: int, frame: Frame, result: Result) -> None:
        for _, time_s, *cells in rows(number, frame, result, len(header)):
            writer.writerow([number, f"{time_s:.6f}", *map(_cell, cells)])

    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        yield write


def _cell(value: float | str | None) -> str:
    if isinstance(value, str):
        return as_text(value)
    return "" if value is None else f"{value:.3f}"
