"""The CSV file of tracks."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Frame, Vector
from sonolock.core.result import Result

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
    px, mm = ([f"{axis}_{unit}" for axis in "xyz"[:ndim]] for unit in ("px", "mm"))
    header = ["frame", "time_s", "landmark", "state", *px, *mm, "error_bound_mm", "apce"]
    if predicted:
        header += [f"predicted_{column}" for column in (*px, *mm, "error_bound_mm")]

    def cells(vector: Vector | None) -> list[str]:
        return [f"{value:.3f}" for value in vector] if vector else [""] * ndim

    def write(number: int, frame: Frame, result: Result) -> None:
        for name, seen in result.landmarks.items():
            row = [number, f"{frame.captured_at_s:.6f}", as_text(name), seen.state.value]
            row += [*cells(seen.position_px), *cells(seen.position_mm)]
            row += [_cell(seen.error_bound_mm), _cell(seen.apce)]
            if ahead := seen.prediction:
                row += [*cells(ahead.position_px), *cells(ahead.position_mm)]
                row += [_cell(ahead.error_bound_mm)]
            writer.writerow(row + [""] * (len(header) - len(row)))

    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        yield write


def _cell(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"
