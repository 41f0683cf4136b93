"""The table of tracks: a row for each frame and landmark."""

import math
from array import array
from collections.abc import Iterator, MutableSequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Frame
from sonolock.core.result import Result

Row = list[int | float | str | None]


def columns(ndim: int, predicted: bool) -> list[str]:
    px, mm = ([f"{axis}_{unit}" for axis in "xyz"[:ndim]] for unit in ("px", "mm"))
    header = ["frame", "time_s", "landmark", "state", *px, *mm, "error_bound_mm", "apce"]
    if predicted:
        header += [f"predicted_{column}" for column in (*px, *mm, "error_bound_mm")]
    return header


def rows(number: int, frame: Frame, result: Result, width: int) -> Iterator[Row]:
    """Yield the rows of one frame, each `width` columns long. None stands for no value."""
    nowhere = (None,) * frame.geometry.ndim
    for name, seen in result.landmarks.items():
        row: Row = [number, float(frame.captured_at_s), name, seen.state.value]
        row += [*(seen.position_px or nowhere), *(seen.position_mm or nowhere)]
        row += [seen.error_bound_mm, seen.apce]
        if ahead := seen.prediction:
            row += [*ahead.position_px, *ahead.position_mm, ahead.error_bound_mm]
        yield row + [None] * (width - len(row))


class Table:
    """Gathers rows by column, at eight bytes a cell."""

    def __init__(self, header: list[str]) -> None:
        self._header = header
        self._columns: list[MutableSequence[Any]] = [array("q"), array("d"), [], []]
        self._columns += [array("d") for _ in header[len(self._columns) :]]

    def add(self, number: int, frame: Frame, result: Result) -> None:
        for row in rows(number, frame, result, len(self._header)):
            for column, cell in zip(self._columns, row, strict=True):
                column.append(math.nan if cell is None else cell)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return dict(zip(self._header, map(np.asarray, self._columns), strict=True))
