"""Landmarks' positions over time, as they are tracked or from the table that `track` wrote."""

import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats
from sonolock.core.observation import State
from sonolock.core.result import Result
from sonolock.sources.tables import Table, read_table

Flags = NDArray[np.bool_]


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
    table = read_table(path)
    names = "time_s", "x_mm", "y_mm", "z_mm", "error_bound_mm"
    time, x, y, z, bound = map(table.find, names)
    if time is None or x is None or y is None or not table.unit(x, like="mm"):
        raise InvalidInputError(
            f"{path} is no table of tracks: it needs the columns time_s, x_mm and y_mm"
        )
    times_s, frames = np.unique(table.numbers(time, "s"), return_inverse=True)
    cells = np.column_stack([_lengths_mm(table, c) for c in (bound, x, y, *[z] * (z is not None))])
    cells[~(_is_tracking(table) & np.isfinite(cells[:, 1:]).all(axis=1))] = math.nan
    warnings = _texts(table, "warnings", "")
    cells = np.column_stack([np.array(list(map(bool, warnings))) & np.isfinite(cells[:, 1]), cells])
    rows: dict[str, dict[int, int]] = {}
    for row, name in enumerate(_texts(table, "landmark", "L1")):
        if not name:
            raise table.error(row, "the landmark's name is empty")
        if rows.setdefault(name, {}).setdefault(frames[row], row) != row:
            raise table.error(
                row,
                f"{name!r} has an earlier row at {times_s[frames[row]]:g} s; keep one scan "
                "to a table, and do not round its times",
            )
    landmarks = {}
    for name, row_of in rows.items():
        own = list(row_of.values())
        words = {word for row in own if cells[row, 0] for word in warnings[row].lower().split()}
        landmarks[name] = _track(len(times_s), frames[own], cells[own], words)
    return Tracks(times_s, landmarks)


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
