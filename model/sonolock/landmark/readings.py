"""What one search of one patch found."""

from operator import mul
from typing import NamedTuple

from sonolock.landmark.patches import Point
from sonolock.landmark.presets import Architecture

# A row starts with the cells of the peak and its rival, their heights, and APCE. Then come the
# placing response, the score, and each head's anchor and adaptive response.
_HEADER = 5
_TERMS = 6  # of each of those: the value, slopes and bends at the peak
_PLACING, _SCORE, _ANCHOR, _ADAPTIVE = range(_HEADER, _HEADER + 4 * _TERMS, _TERMS)


def reading_width(architecture: Architecture) -> int:
    return _ANCHOR + 2 * architecture.heads * _TERMS


class Reading(NamedTuple):
    """Positions are in the frame. Scores are 1 for a perfect match."""

    position: Point
    cell: Point  # the position before sub-pixel refinement
    core: Point  # by the first head's anchor alone
    tissue: Point  # by the last head's adaptive filter alone
    centre: Point  # of the patch
    score: float
    anchor_score: float  # by the first frame's filters alone
    core_score: float  # by the first head's anchor alone
    presence: float  # by the better of the first head's filters
    sharpness: float  # curvature per mm^2 along the peak's flattest direction
    drift_mm: float  # between the anchor's and the adaptive filter's peaks
    slide_mm: float  # between the landmark's peak and that of its surroundings
    rival: Point
    rival_score: float
    apce: float

    @property
    def eccentricity_mm(self) -> float:
        return abs(self.position - self.centre)


def to_reading(
    row: list[float], centre: Point, scale: float, architecture: Architecture
) -> Reading:
    """Interpret a row of `Step.locate` for a patch magnified by `scale`."""
    reach, cell_mm = architecture.reach_cells, architecture.cell_mm
    y, x = divmod(row[0], 2 * reach + 1)
    cell = centre + scale * cell_mm * complex(x - reach, y - reach)
    y, x = divmod(row[1], 2 * reach + 1)
    rival = centre + scale * cell_mm * complex(x - reach, y - reach)
    core_step = _to_summit(row, _ANCHOR, 2.0)
    xx, xy, yy = row[_SCORE - 3 : _SCORE]
    return Reading(
        cell + scale * _to_summit(row, _PLACING, cell_mm),
        cell,
        cell + scale * core_step,
        cell + scale * _to_summit(row, len(row) - _TERMS, 1.0),
        centre,
        row[_SCORE],
        sum(map(mul, architecture.head_shares, row[_ANCHOR :: 2 * _TERMS])),
        row[_ANCHOR],
        max(row[_ANCHOR], row[_ADAPTIVE]),
        -(xx + yy) / 2 - abs(complex((xx - yy) / 2, xy)),
        abs(core_step - _to_summit(row, _ADAPTIVE, 2.0)),
        abs(_to_summit(row, len(row) - 2 * _TERMS, 2.0) - core_step),
        rival,
        row[3],
        row[4],
    )


def _to_summit(row: list[float], start: int, limit_mm: float) -> Point:
    """One Newton step, or the longest allowed step uphill where the surface is no summit."""
    _, x, y, xx, xy, yy = row[start : start + _TERMS]
    determinant = xx * yy - xy * xy
    if determinant <= 1e-12 or xx >= 0:
        return limit_mm * complex(x, y) / (abs(complex(x, y)) + 1e-12)
    step = complex(xy * y - yy * x, xy * x - xx * y) / determinant
    return step if abs(step) <= limit_mm else step * limit_mm / abs(step)
