"""The best match in one patch, and how it is read from the step's output."""

import math
from typing import NamedTuple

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


def output_width(architecture: Architecture) -> int:
    """Return the length of a row of `Step.locate`, whose parts `read_peak` names."""
    return _NARROW_SEED + 12 * architecture.heads


def read_peak(row: list[float], centre: Point, scale: float, architecture: Architecture) -> Peak:
    """Interpret a row of `Step.locate` for a patch magnified by `scale`.

    The outputs share one row because each separate output would cost a copy from the device.
    """
    best_cell, second_cell, _, second_score, apce, _, _, _, xx, xy, yy = row[:_SCORE]
    reach, cell_mm = architecture.reach_cells, architecture.cell_mm
    side, step_mm = 2 * reach + 1, scale * cell_mm
    cell = centre + step_mm * complex(best_cell % side - reach, best_cell // side - reach)
    second = centre + step_mm * complex(second_cell % side - reach, second_cell // side - reach)
    core_score = row[_NARROW_SEED]
    return Peak(
        cell + scale * _step_to_summit(row, _PLACING, cell_mm),
        cell,
        cell + scale * _step_to_summit(row, _NARROW_SEED, 2.0),
        cell + scale * _step_to_summit(row, _WIDE_ADAPTIVE, 1.0),
        centre,
        row[_SCORE],
        core_score,
        max(core_score, row[_NARROW_ADAPTIVE]),
        -(xx + yy) / 2 - math.hypot((xx - yy) / 2, xy),
        second,
        second_score,
        apce,
    )


def _step_to_summit(row: list[float], at: int, limit_mm: float) -> Point:
    """Take one Newton step. Where the map has no summit, go uphill as far as is allowed."""
    x, y, xx, xy, yy = row[at + 1], row[at + 2], row[at + 3], row[at + 4], row[at + 5]
    determinant = xx * yy - xy * xy
    if determinant <= 1e-12 or xx >= 0:
        return limit_mm * complex(x, y) / (math.hypot(x, y) + 1e-12)
    step = complex(xy * y - yy * x, xy * x - xx * y) / determinant
    return step if abs(step) <= limit_mm else step * limit_mm / abs(step)
