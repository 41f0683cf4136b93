"""Landmarks' positions over time, as they are tracked or from the table that `track` wrote."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats
from sonolock.core.observation import State
from sonolock.core.result import Result
from sonolock.sources.rows import line_error
from sonolock.sources.tables import Table, read_pieces

Flags = NDArray[np.bool_]

_PIECE_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Track:
    """One landmark in every frame. Both arrays hold NaN unless it was tracking."""

    positions_mm: Floats  # (frames, 2 or 3)
    bounds_mm: Floats
    warned: Flags  # the frames in which it was tracking, and had a warning
    warnings: tuple[str, ...] = ()  # every one that those frames had

    @property
    def seen(self) -> Flags:
        return np.isfinite(self.positions_mm[:, 0])

    def without_warned(self) -> "Track":
        """Return the positions that the gate would count."""
        return replace(
            self, positions_mm=np.where(self.warned[:, None], math.nan, self.positions_mm)
        )


@dataclass(frozen=True, eq=False)
class Tracks:
    """All the landmarks of one input."""

    times_s: Floats  # increasing
    landmarks: Mapping[str, Track]


class Collector:
    """Keeps a few numbers of each result, and no pixels."""

    def __init__(self) -> None:
        self._times_s = array("d")
        self._rows: dict[str, array[float]] = {}
        self._warnings: dict[str, set[str]] = {}
        self._ndim = 2

    def add(self, time_s: float, result: Result) -> None:
        for name, seen in result.landmarks.items():
            rows = self._rows.setdefault(name, array("d"))
            warnings = self._warnings.setdefault(name, set())
            if seen.state is State.TRACKING and seen.position_mm and seen.error_bound_mm:
                self._ndim = len(seen.position_mm)
                warnings.update(seen.warnings)
                rows.extend((len(self._times_s), bool(seen.warnings), seen.error_bound_mm))
                rows.extend((*seen.position_mm, 0)[:3])
        self._times_s.append(time_s)

    def tracks(self) -> Tracks:
        landmarks = {}
        for name, values in self._rows.items():
            rows = np.reshape(values, (-1, 6))
            frames, cells = rows[:, 0].astype(int), rows[:, 1 : 3 + self._ndim]
            landmarks[name] = _track(len(self._times_s), frames, cells, self._warnings[name])
        return Tracks(np.array(self._times_s), landmarks)


def read_tracks(path: Path) -> Tracks:
    """Read the table of `sonolock track`. Only the time and the positions must be there."""
    numbers: dict[str, int] = {}  # of the landmarks, by name
    warnings: dict[str, set[str]] = defaultdict(set)
    pieces, units = [], set()
    for table in read_pieces(path, _PIECE_ROWS):
        units.add(tuple(map(table.unit, _columns(table).values())))
        if len(units) > 1:
            raise table.error(0, "the cells' units change near here; state them in the header")
        pieces.append(_read_piece(table, numbers, warnings))
    rows = np.concatenate(pieces)
    pieces.clear()
    lines, owners, cells = rows[:, 0], rows[:, 1], rows[:, 3:]
    times_s, frames = np.unique(rows[:, 2], return_inverse=True)
    landmarks = {}
    by_owner = np.split(np.argsort(owners, kind="stable"), np.bincount(owners.astype(int)).cumsum())
    for name, own in zip(numbers, by_owner, strict=False):
        if len(again := np.delete(own, np.unique(frames[own], return_index=True)[1])):
            raise line_error(
                path,
                int(lines[again[0]]),
                f"{name!r} has an earlier row at {times_s[frames[again[0]]]:g} s; keep one scan "
                "to a table, and do not round its times",
            )
        landmarks[name] = _track(len(times_s), frames[own], cells[own], warnings[name])
    return Tracks(times_s, landmarks)


def _columns(table: Table) -> dict[str, int]:
    names = "time_s", "x_mm", "y_mm", "z_mm", "error_bound_mm"
    found = {name: column for name in names if (column := table.find(name)) is not None}
    if not found.keys() >= set(names[:3]) or not table.unit(found["x_mm"], like="mm"):
        raise InvalidInputError(
            f"{table.path} is no table of tracks: it needs the columns time_s, x_mm and y_mm"
        )
    return found


def _read_piece(table: Table, numbers: dict[str, int], warnings: dict[str, set[str]]) -> Floats:
    """Return each row's line, landmark number, time and cells. Note new names and warnings."""
    columns = _columns(table)
    times_s = table.numbers(columns["time_s"], "s")
    lengths = ["error_bound_mm", "x_mm", "y_mm", *columns.keys() & {"z_mm"}]
    cells = np.column_stack([_lengths_mm(table, columns.get(name)) for name in lengths])
    is_seen = _is_tracking(table) & np.isfinite(cells[:, 1:]).all(axis=1)
    cells[~is_seen] = math.nan
    names, words = _texts(table, "landmark", "L1"), _texts(table, "warnings", "")
    if "" in names:
        raise table.error(names.index(""), "the landmark's name is empty")
    is_warned = np.array(list(map(bool, words))) & is_seen
    for row in np.flatnonzero(is_warned):
        warnings[names[row]].update(words[row].lower().split())
    owners = [numbers.setdefault(name, len(numbers)) for name in names]
    return np.column_stack([table.lines, owners, times_s, is_warned, cells])


def _track(count: int, frames: NDArray[np.intp], cells: Floats, warnings: set[str]) -> Track:
    """Spread rows over all frames. Each holds 1 if it has a warning, a bound and a position."""
    spread = np.full((count, cells.shape[1]), math.nan)
    spread[frames] = cells
    return Track(spread[:, 2:], spread[:, 1], spread[:, 0] == 1, tuple(sorted(warnings)))


def _lengths_mm(table: Table, column: int | None) -> Floats:
    if column is None:
        return np.full(len(table), math.nan)
    return table.numbers(column, "mm", allow_missing=True)


def _texts(table: Table, name: str, default: str) -> list[str]:
    column = table.find(name)
    return [default] * len(table) if column is None else table.texts(column)


def _is_tracking(table: Table) -> Flags:
    states = [text.lower() for text in _texts(table, "state", State.TRACKING)]
    for row, state in enumerate(states):
        if state not in tuple(State):
            raise table.error(row, f"the state {state[:40]!r} is none of {', '.join(State)}")
    return np.array([state == State.TRACKING for state in states])
