"""Breathing traces and motion logs, from files as trackers and robots write them."""

import hashlib
import re
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats
from sonolock.sources.tables import Table, read_table

MAX_BAD_SHARE = 0.1
MAX_GAP_S = 1.0
DROPOUT_MM = 10.0  # zero is no position if every other one is further from it than this
_TIME_NAMES = ("time", "t", "timestamp", "elapsed", "elapsed time", "seconds", "ms")
_AXIS_NAMES = {
    "x": ("x", "pos x", "x pos", "position x", "x position", "lr", "lat", "lateral"),
    "y": ("y", "pos y", "y pos", "position y", "y position", "si", "long", "longitudinal"),
    "z": ("z", "pos z", "z pos", "position z", "z position", "ap", "vert", "vertical"),
}
_CLOCK = re.compile(r"(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)")
_SINGLE_NAMES = ("position", "displacement", "amplitude", "amp", "pos")


@dataclass(frozen=True, eq=False)
class Trace:
    """Positions at increasing times."""

    name: str
    times_s: Floats  # from the first usable row
    columns_mm: dict[str, Floats]  # some of x, y and z
    notes: tuple[str, ...] = ()  # how the file was read


def read_trace(path: Path) -> Trace:
    """Read a time and up to three positions a row. Dropouts and stray times are left out."""
    table = read_table(path)
    if len(table) < 10:
        raise InvalidInputError(f"{path} has {len(table)} rows; a trace needs at least 10")
    time_column, columns = _find_columns(table)
    positions_mm = np.transpose([table.numbers(column, "mm") for column in columns.values()])
    times_s, timing = _times_s(table, time_column)
    real = np.flatnonzero(~_dropouts(positions_mm))
    rows = real[_longest_rise(times_s[real])]

    left_out = np.setdiff1d(np.arange(len(table)), rows)
    if len(left_out) > MAX_BAD_SHARE * len(table):
        cause = f"the time repeats or goes back, or the position is missing, in {len(left_out)}"
        raise table.error(left_out[0], f"{cause} of {len(table)} rows; is this one recording?")
    gaps_s = np.diff(times_s[rows])
    if gaps_s.max() > MAX_GAP_S + 1e-6:
        cause = f"nothing is known for the {gaps_s.max():.3g} s before this row; cut the file there"
        raise table.error(rows[gaps_s.argmax() + 1], cause)

    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    notes = [f"{path.name}: {len(table)} rows, {timing}. SHA-256 {digest}."]
    if len(left_out):
        lines = ", ".join(str(table.lines[row]) for row in left_out[:12])
        notes.append(
            f"Rows left out as dropouts or for their time: {len(left_out)} "
            f"(line {lines}{', ...' if len(left_out) > 12 else ''})."
        )
    columns_mm = dict(zip(columns, positions_mm[rows].T, strict=True))
    return Trace(path.name, times_s[rows] - times_s[rows[0]], columns_mm, tuple(notes))


def _find_columns(table: Table) -> tuple[int, dict[str, int]]:
    """Return the column of the time, and those of the axes."""
    advice = "give it a header such as time_s, x_mm, y_mm, z_mm"
    if not table.header:
        if table.width < 2:
            raise InvalidInputError(f"{table.path} needs a column of times and one of positions")
        if table.width > 2 and np.mean(np.diff(table.numbers(1)) > 0) > 0.95:
            raise InvalidInputError(f"{table.path} has two columns that may be the time; {advice}")
        return 0, dict(zip("xyz", range(1, table.width), strict=False))
    time_column = table.find(*_TIME_NAMES)
    found = {axis: table.find(*names) for axis, names in _AXIS_NAMES.items()}
    if all(column is None for column in found.values()):
        found = {"x": table.find(*_SINGLE_NAMES)}
    columns = {axis: column for axis, column in found.items() if column is not None}
    if time_column is None or not columns:
        lacking = "time" if time_column is None else "position"
        raise InvalidInputError(
            f"{table.path} names no {lacking} among {', '.join(table.header)[:200]}; {advice}"
        )
    return time_column, columns


def _times_s(table: Table, column: int) -> tuple[Floats, str]:
    """Return the times, and how they were understood."""
    if not table.is_numeric(column):
        clock_s = [_clock_s(table, row, text) for row, text in enumerate(table.texts(column))]
        return np.unwrap(clock_s, period=12 * 3600), "clock times"  # past midnight, or 12 PM
    times = table.numbers(column, "s")
    if unit := table.unit(column):
        return times, f"times in {unit}"
    # Breathing sampled less often than every 0.75 s is useless, which leaves one unit.
    step = np.median(np.diff(times))
    if step < 0.75:
        return times, "times taken as seconds"
    if 5 <= step < 750:
        return times / 1000, "times taken as milliseconds"
    raise InvalidInputError(
        f"{table.path}: the time advances by {step:g} a row, in an unknown unit; "
        "name it in the header, as time_s or time_ms"
    )


def _clock_s(table: Table, row: int, text: str) -> float:
    """Only differences matter, so the date can be in any spelling."""
    clock = _CLOCK.search(text)
    if not clock:
        raise table.error(row, f"the time {text[:40]!r} is neither a number nor like 14:03:07.250")
    return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))


def _dropouts(positions_mm: Floats) -> NDArray[np.bool_]:
    """Optical trackers write zeros when they see no marker. A robot's zeros are real."""
    zeros = np.asarray(~positions_mm.any(axis=1))
    if zeros.mean() > MAX_BAD_SHARE:
        return np.zeros_like(zeros)
    return zeros & bool(np.linalg.norm(positions_mm[~zeros], axis=1).min() > DROPOUT_MM)


def _longest_rise(times_s: Floats) -> list[int]:
    """Return the most rows that are in order, so that a stray time costs only its own row."""
    ends_s: list[float] = []  # the lowest last time of a rise of each length
    lengths = []
    for time_s in times_s.tolist():
        lengths.append(length := bisect_left(ends_s, time_s))
        ends_s[length : length + 1] = [time_s]
    rows: list[int] = []
    for row in reversed(range(len(lengths))):
        if lengths[row] == len(ends_s) - 1 - len(rows):
            rows.append(row)
    return rows[::-1]
