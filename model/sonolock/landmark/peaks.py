"""The best match in one patch, and how it is read from the step's output."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonolock.landmark.patches import Point
from sonolock.landmark.presets import Architecture


class Peak(NamedTuple):
    """Positions are in the frame. Scores are 1 for a perfect match."""

    position: Point
    cell: Point  # the position before sub-pixel refinement
    core: Point  # by the narrow head's seed filter alone
    tissue: Point  # by the wide head's adaptive filter alone
    centre: Point  # of the patch
    score: float
    core_score: float  # by the narrow head's seed filter alone
    presence: float  # by the better of the narrow head's two filters
    sharpness: float  # curvature per mm^2 along the peak's flattest direction
    second_position: Point  # of the next highest peak in the patch
    second_score: float
    apce: float

    @property
    def eccentricity_mm(self) -> float:
        return abs(self.position - self.centre)


# A response map near the peak is six columns: its height, and its derivatives per mm along x, y,
# xx, xy and yy. These are where each map's columns start.
_PLACING, _SCORE, _NARROW_SEED, _NARROW_ADAPTIVE, _WIDE_ADAPTIVE = 5, 11, 17, 23, -6
_MANY_ROWS = 24  # from which numpy's cost for each call is repaid
_STEEP = 1e12  # makes any slope a step that reaches its limit


def output_width(architecture: Architecture) -> int:
    """Return the length of a row of `Step.locate`, whose parts `read_peaks` names."""
    return _NARROW_SEED + 12 * architecture.heads


def read_peaks(
    rows: NDArray[np.float32],
    centres: Sequence[Point],
    scales: Sequence[float],
    architecture: Architecture,
) -> list[Peak]:
    """Interpret the rows of `Step.locate`, for patches that were magnified by `scales`.

    The outputs share one row because each separate output would cost a copy from the device.
    """
    if len(rows) < _MANY_ROWS:
        patches = zip(rows.tolist(), centres, scales, strict=True)
        return [_read(row, centre, scale, architecture) for row, centre, scale in patches]
    columns = rows.T.astype(np.float64, order="C")
    fields: Any = _read(columns, np.array(centres), np.array(scales), architecture)
    return list(starmap(Peak, zip(*[field.tolist() for field in fields], strict=True)))


# What follows has no branches, so that it works both on one row's numbers and on whole columns.


def _read(row: Any, centre: Any, scale: Any, architecture: Architecture) -> Peak:
    best_cell, second_cell, _, second_score, apce, _, _, _, xx, xy, yy = row[:_SCORE]
    reach, cell_mm = architecture.reach_cells, architecture.cell_mm
    side, step_mm = 2 * reach + 1, scale * cell_mm
    cell = centre + step_mm * (best_cell % side - reach + 1j * (best_cell // side - reach))
    second = centre + step_mm * (second_cell % side - reach + 1j * (second_cell // side - reach))
    core_score = row[_NARROW_SEED]
    return Peak(
        cell + scale * _step_to_summit(row, _PLACING, cell_mm),
        cell,
        cell + scale * _step_to_summit(row, _NARROW_SEED, 2.0),
        cell + scale * _step_to_summit(row, _WIDE_ADAPTIVE, 1.0),
        centre,
        row[_SCORE],
        core_score,
        _larger(core_score, row[_NARROW_ADAPTIVE]),
        -(xx + yy) / 2 - abs((xx - yy) / 2 + 1j * xy),
        second,
        second_score,
        apce,
    )


def _step_to_summit(row: Any, at: int, limit_mm: float) -> Any:
    """Take one Newton step. Where the map has no summit, go uphill as far as is allowed."""
    x, y, xx, xy, yy = row[at + 1], row[at + 2], row[at + 3], row[at + 4], row[at + 5]
    determinant = xx * yy - xy * xy
    has_summit = (determinant > 1e-12) & (xx < 0)
    newton, uphill = has_summit / (abs(determinant) + 1e-30), (1 - has_summit) * _STEEP
    step = newton * (xy * y - yy * x) + uphill * x + 1j * (newton * (xy * x - xx * y) + uphill * y)
    return step * (limit_mm / _larger(abs(step), limit_mm))


def _larger(one: Any, other: Any) -> Any:
    return (one + other + abs(one - other)) / 2
