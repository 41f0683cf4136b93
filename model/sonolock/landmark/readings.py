"""What one search of one patch found."""

from typing import NamedTuple

from sonolock.landmark.patches import Point
from sonolock.landmark.presets import Architecture

_HEADER = 12  # peak x and y, rival x and y, the rival's score, APCE, the placing response's terms
_TERMS = 6  # then for each head's anchor and adaptive response: value, slopes and bends at the peak


def reading_width(architecture: Architecture) -> int:
    return _HEADER + 2 * architecture.heads * _TERMS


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
    share = architecture.anchor_share
    anchor, adaptive = row[_HEADER : _HEADER + _TERMS], row[_HEADER + _TERMS : _HEADER + 2 * _TERMS]
    placing = row[_HEADER - _TERMS : _HEADER]
    anchor_score = adaptive_score = 0.0
    for head, head_share in enumerate(architecture.head_shares):
        anchor_score += head_share * row[_HEADER + 2 * head * _TERMS]
        adaptive_score += head_share * row[_HEADER + (2 * head + 1) * _TERMS]
    step = _to_summit(placing, architecture.cell_mm)
    core_step = _to_summit(anchor, 2.0)
    _, _, _, xx, xy, yy = placing
    cell = centre + scale * complex(row[0], row[1])
    return Reading(
        cell + scale * step,
        cell,
        cell + scale * core_step,
        cell + scale * _to_summit(row[-_TERMS:], 1.0),
        centre,
        share * anchor_score + (1 - share) * adaptive_score,
        anchor_score,
        anchor[0],
        max(anchor[0], adaptive[0]),
        -(xx + yy) / 2 - abs(complex((xx - yy) / 2, xy)),
        abs(core_step - _to_summit(adaptive, 2.0)),
        abs(_to_summit(row[-2 * _TERMS : -_TERMS], 2.0) - core_step),
        centre + scale * complex(row[2], row[3]),
        row[4],
        row[5],
    )


def _to_summit(shape: list[float], limit_mm: float) -> Point:
    """One Newton step, or the longest allowed step uphill where the surface is no summit."""
    _, x, y, xx, xy, yy = shape
    determinant = xx * yy - xy * xy
    if determinant <= 1e-12 or xx >= 0:
        return limit_mm * complex(x, y) / (abs(complex(x, y)) + 1e-12)
    step = complex(xy * y - yy * x, xy * x - xx * y) / determinant
    return step if abs(step) <= limit_mm else step * limit_mm / abs(step)
