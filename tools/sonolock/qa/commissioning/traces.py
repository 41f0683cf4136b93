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
from sonolock.sources.cells import is_missing
from sonolock.sources.tables import Table, read_table

MAX_BAD_SHARE = 0.1
MAX_GAP_S = 1.0
DROPOUT_MM = 10.0  # zero is no position if every other one is further from it than this
_TIME_NAMES = ("time", "t", "timestamp", "elapsed", "elapsed time", "seconds", "ms")
# The room's axes (IEC 61217), as couches, robots and surface trackers name them.
_AXIS_NAMES = {
    "x": ("x", "lr", "rl", "ml", "lat", "lateral", "left", "tx", "dx"),
    "y": ("y", "si", "cc", "lng", "lon", "long", "longitudinal", "sup", "superior", "ty", "dy"),
    "z": ("z", "ap", "pa", "vrt", "ver", "vert", "vertical", "ant", "anterior", "tz", "dz"),
}
_AXIS_FORMS = ("{}", "pos {}", "{} pos", "position {}", "{} position")
_SINGLE_NAMES = ("position", "displacement", "amplitude", "amp", "pos")
_OTHER_QUANTITIES = {
    *("phase", "angle", "rot", "rotation", "rtn", "pitch", "roll", "yaw", "rx", "ry", "rz"),
    *("velocity", "vel", "speed", "acceleration", "acc", "quality", "error", "rms", "sd"),
    *("time", "timestamp", "frame"),
}
_CLOCK = re.compile(r"(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)")


@dataclass(frozen=True, eq=False)
class Trace:
    """Positions at increasing times."""

    name: str
    times_s: Floats  # from the first usable row
    columns_mm: dict[str, Floats]  # some of x, y and z
    notes: tuple[str, ...] = ()  # how the file was read
    unit: str | None = None  # of the file's positions; None if it states none, and mm was taken


def read_trace(path: Path) -> Trace:
    """Read a time and up to three positions a row. Dropouts and stray times are left out."""
    table = read_table(path)
    if len(table) < 10:
        raise InvalidInputError(f"{path} has {len(table)} rows; a trace needs at least 10")
    time_column, columns = _find_columns(table)
    unit = _position_unit(table, list(columns.values()))
    positions_mm = np.transpose(
        [table.numbers(column, "mm", allow_missing=True) for column in columns.values()]
    )
    times_s, timing = _times_s(table, time_column)
    is_known = np.isfinite(positions_mm).all(axis=1) & np.isfinite(times_s) & ~_flagged(table)
    real = np.flatnonzero(is_known)
    real = real[~_dropouts(positions_mm[real])] if len(real) else real
    rows = real[_rows_in_order(times_s[real])]

    left_out = np.setdiff1d(np.arange(len(table)), rows)
    if len(left_out) > MAX_BAD_SHARE * len(table):
        cause = f"the time repeats or goes back, or the position is missing, in {len(left_out)}"
        raise table.error(left_out[0], f"{cause} of {len(table)} rows; is this one recording?")
    gaps_s = np.diff(times_s[rows])
    if gaps_s.max() > MAX_GAP_S + 1e-6:
        cause = f"nothing is known for the {gaps_s.max():.3g} s before this row; cut the file there"
        raise table.error(rows[gaps_s.argmax() + 1], cause)

    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    scale = f"positions in {unit}" if unit else "positions taken as mm, since it states no unit"
    notes = [f"{path.name}: {len(table)} rows, {timing}, {scale}. SHA-256 {digest}."]
    if len(left_out):
        lines = ", ".join(str(table.lines[row]) for row in left_out[:12])
        notes.append(
            f"Rows left out as dropouts or for their time: {len(left_out)} "
            f"(line {lines}{', ...' if len(left_out) > 12 else ''})."
        )
    if table.header:
        notes.append(_describe_columns(table, time_column, columns))
    columns_mm = dict(zip(columns, positions_mm[rows].T, strict=True))
    return Trace(path.name, times_s[rows] - times_s[rows[0]], columns_mm, tuple(notes), unit)


def _find_columns(table: Table) -> tuple[int, dict[str, int]]:
    """Return the column of the time, and those of the axes."""
    advice = "give it a header such as time_s, x_mm, y_mm, z_mm"
    if not table.header:
        if table.width < 2:
            raise InvalidInputError(f"{table.path} needs a column of times and one of positions")
        if table.width > 2 and np.mean(np.diff(table.numbers(1, allow_missing=True)) > 0) > 0.95:
            raise InvalidInputError(f"{table.path} has two columns that may be the time; {advice}")
        return 0, dict(zip("xyz", range(1, table.width), strict=False))
    time_column = table.find(*_TIME_NAMES)
    if time_column is None:
        time_column = table.find_word("time", "timestamp")
    candidates = [n for n in range(table.width) if n != time_column and _may_be_position(table, n)]
    columns: dict[str, int] = {}
    for axis, names in _AXIS_NAMES.items():
        free = [n for n in candidates if n not in columns.values()]
        column = table.find(*(form.format(name) for name in names for form in _AXIS_FORMS))
        if (
            column := table.find_word(*names, among=free) if column is None else column
        ) is not None:
            columns[axis] = column
    if not columns and (column := table.find(*_SINGLE_NAMES)) is not None:
        columns = {"x": column}
    if time_column is None or not columns:
        lacking = "time" if time_column is None else "position"
        raise InvalidInputError(
            f"{table.path} names no {lacking} among {', '.join(table.header)[:200]}; {advice}"
        )
    for column in candidates if len(columns) < 3 else ():
        # Counters and flags are whole numbers. Any other column might be a motion left unplayed.
        if column not in columns.values() and (table.unit(column) or _has_fractions(table, column)):
            raise InvalidInputError(
                f"{table.path}: the column {table.header[column]!r} may be a position, but names "
                f"no further axis; remove it, or {advice}"
            )
    return time_column, columns


def _may_be_position(table: Table, column: int) -> bool:
    return (
        table.is_numeric(column)
        and table.measures(column) in (None, "length", "pixels")
        and _OTHER_QUANTITIES.isdisjoint(table.words(column))
    )


def _has_fractions(table: Table, column: int) -> bool:
    return any(re.search(r"[.,]\d*[1-9]", text) for text in table.texts(column))


def _describe_columns(table: Table, time_column: int, columns: dict[str, int]) -> str:
    used = ", ".join(f"{table.header[column]} is {axis}" for axis, column in columns.items())
    taken = (time_column, *columns.values(), *_flag_columns(table))
    unused = [name for column, name in enumerate(table.header) if name and column not in taken]
    return f"Columns: {used}." + f" Not used: {', '.join(unused)[:200]}." * bool(unused)


def _position_unit(table: Table, columns: list[int]) -> str | None:
    units = [table.unit(column, like="mm") for column in columns]
    if None in units and set(units) - {None, "mm"}:
        raise InvalidInputError(f"{table.path} states the unit of some positions only; state each")
    return " and ".join(dict.fromkeys(filter(None, units))) or None


def _flag_columns(table: Table) -> tuple[int | None, int | None]:
    return table.find("valid flag"), table.find("valid", "is valid")


def _flagged(table: Table) -> NDArray[np.bool_]:
    """Return the rows that the file itself marks as not measured."""
    varian, plain = _flag_columns(table)
    if varian is not None and table.find("ttlin") is not None:
        # Varian's monitors write 0 for a good sample, and a negative number for a bad one.
        return np.asarray(table.numbers(varian, allow_missing=True) < 0)
    if (column := varian if plain is None else plain) is None:
        return np.zeros(len(table), np.bool_)
    return np.isin([text.casefold() for text in table.texts(column)], ("0", "0.0", "false", "no"))


def _times_s(table: Table, column: int) -> tuple[Floats, str]:
    """Return the times, and how they were understood."""
    if not table.is_numeric(column):
        texts = enumerate(table.texts(column))
        clock_s = np.array(
            [np.nan if is_missing(t) else _clock_s(table, row, t) for row, t in texts]
        )
        known = np.isfinite(clock_s)
        clock_s[known] = np.unwrap(clock_s[known], period=12 * 3600)  # past midnight, or 12 PM
        return clock_s, "clock times"
    times = table.numbers(column, "s", allow_missing=True)
    if unit := table.unit(column, like="s"):
        return times, f"times in {unit}"
    # No one samples breathing less often than every 0.75 s, so the step tells s from ms.
    step = np.median(np.diff(times[np.isfinite(times)]))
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


def _rows_in_order(times_s: Floats) -> list[int]:
    """Return the longest increasing subsequence, so that a stray time costs only its own row."""
    ends_s: list[float] = []  # the lowest last time of a subsequence of each length
    lengths = []
    for time_s in times_s.tolist():
        lengths.append(length := bisect_left(ends_s, time_s))
        ends_s[length : length + 1] = [time_s]
    rows: list[int] = []
    for row in reversed(range(len(lengths))):
        if lengths[row] == len(ends_s) - 1 - len(rows):
            rows.append(row)
    return rows[::-1]
