"""Reading peaks from the step's rows."""

import numpy as np
import pytest

from sonolock.landmark.peaks import output_width, read_peaks
from sonolock.landmark.presets import FAST

SHAPES = FAST.architecture
CENTRAL_CELL = 2 * SHAPES.reach_cells * (SHAPES.reach_cells + 1)


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize(
    ("derivatives", "step_mm"),
    [
        ((0.1, -0.4, -1, 0, -2), 0.1 - 0.2j),  # a summit
        ((3, 4, -1, 0, -1), 0.36 + 0.48j),  # one that is further off than a cell
        ((0, -1e-3, -1, 0, 1), -0.6j),  # a saddle
        ((1e-3, 0, 1, 0, 1), 0.6),  # a pit
        ((0, 0, 0, 0, 0), 0),  # a blank patch
    ],
)
def test_a_peak_is_placed_at_its_summit_or_else_uphill(derivatives, step_mm, count):
    rows = np.zeros((count, output_width(SHAPES)), np.float32)
    rows[:, 0], rows[:, 6:11] = CENTRAL_CELL + 1, derivatives
    for peak in read_peaks(rows, [10 + 20j] * count, [2.0] * count, SHAPES):
        assert peak.position == pytest.approx(10 + 20j + 2 * (SHAPES.cell_mm + step_mm))


def test_many_rows_are_read_as_each_is_alone():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, output_width(SHAPES))).astype(np.float32)
    rows[:, :2] = rng.integers(2 * CENTRAL_CELL, size=(200, 2))
    centres, scales = (rng.normal(size=(200, 2)) @ (50, 50j)).tolist(), rng.random(200).tolist()
    alone = [read_peaks(rows[[n]], [centres[n]], [scales[n]], SHAPES)[0] for n in range(200)]
    np.testing.assert_allclose(read_peaks(rows, centres, scales, SHAPES), alone, atol=1e-9)
