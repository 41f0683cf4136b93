"""The best match in one patch, and how it is read from the step's output."""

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


class _Response(NamedTuple):
    """A response map near the peak: its height, and its derivatives per mm along x and y."""

    height: float
    x: float
    y: float
    xx: float
    xy: float
    yy: float

    @property
    def least_curvature(self) -> float:
        return -(self.xx + self.yy) / 2 - abs(complex((self.xx - self.yy) / 2, self.xy))

    def step_to_summit(self, limit_mm: float) -> Point:
        """Take one Newton step. Where the map has no summit, go uphill as far as is allowed."""
        _, x, y, xx, xy, yy = self
        determinant = xx * yy - xy * xy
        if determinant <= 1e-12 or xx >= 0:
            return limit_mm * complex(x, y) / (abs(complex(x, y)) + 1e-12)
        step = complex(xy * y - yy * x, xy * x - xx * y) / determinant
        return step if abs(step) <= limit_mm else step * limit_mm / abs(step)


def output_width(architecture: Architecture) -> int:
    """Return the length of a row of `Step.locate`, whose parts `read_peak` names."""
    return 5 + (2 + 2 * architecture.heads) * len(_Response._fields)


def read_peak(row: list[float], centre: Point, scale: float, architecture: Architecture) -> Peak:
    """Interpret a row of `Step.locate` for a patch magnified by `scale`.

    The outputs share one row because each separate output would cost a copy from the device.
    """
    best_cell, second_cell, _, second_score, apce, *terms = row
    placing, score, *filters = map(_Response, *[iter(terms)] * len(_Response._fields))
    seeds, adaptives = filters[::2], filters[1::2]  # one of each per head, the narrowest first
    reach, cell_mm = architecture.reach_cells, architecture.cell_mm

    def place(index: float) -> Point:
        y, x = divmod(index, 2 * reach + 1)
        return centre + scale * cell_mm * complex(x - reach, y - reach)

    cell, core_step = place(best_cell), seeds[0].step_to_summit(2.0)
    return Peak(
        position=cell + scale * placing.step_to_summit(cell_mm),
        cell=cell,
        core=cell + scale * core_step,
        tissue=cell + scale * adaptives[-1].step_to_summit(1.0),
        centre=centre,
        score=score.height,
        core_score=seeds[0].height,
        presence=max(seeds[0].height, adaptives[0].height),
        sharpness=placing.least_curvature,
        second_position=place(second_cell),
        second_score=second_score,
        apce=apce,
    )
