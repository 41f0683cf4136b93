"""DICOM's Enhanced US Volume."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from sonolock.cli.main import build_app
from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.sources import open_source
from tests.sources.makers import pictures, pixels_of
from tests.sources.planning import US_FRAME, write_enhanced_us

TURN = tuple(Rotation.from_rotvec((0.3, -2.0, 0.5)).as_matrix().ravel())
GRID = Geometry((8, 6, 5), (0.4, 0.6, 0.9), (12.0, -30.0, 7.0), TURN)
VOLUMES = pictures(3, GRID.shape)
ORDERS = {
    "in order": None,
    "backwards": lambda count: range(count)[::-1],
    "shuffled": np.random.default_rng(0).permutation,
}


@pytest.mark.parametrize("packing", [None, "rle"])
@pytest.mark.parametrize("order", ORDERS)
def test_b_mode_volumes_have_their_place_and_times(tmp_path, order, packing):
    path = tmp_path / "a.dcm"
    source = open_source(
        write_enhanced_us(path, VOLUMES, GRID, ORDERS[order], flow=True, packing=packing)
    )
    assert np.array_equal(pixels_of(source), VOLUMES)
    assert np.array_equal(pixels_of(source, 2), VOLUMES[2:])
    assert source.geometry.is_same_grid(GRID)
    assert [frame.captured_at_s for frame in source.frames()] == [0, 0.25, 0.5]


def test_a_volume_with_no_place_in_the_patient_is_in_a_frame_of_its_own(tmp_path):
    source = open_source(write_enhanced_us(tmp_path / "a.dcm", VOLUMES, GRID, in_patient=False))
    assert source.geometry == Geometry(GRID.size_px, GRID.spacing_mm)
    assert source.frame_of_reference(0) not in ("", US_FRAME)


def test_a_folder_with_a_volume_in_each_file(tmp_path):
    for n, volume in enumerate(VOLUMES):
        write_enhanced_us(tmp_path / f"{9 - n}.dcm", [volume], GRID, InstanceNumber=n + 1)
    source = open_source(tmp_path)
    assert np.array_equal(pixels_of(source), VOLUMES)
    assert source.frame_of_reference(2) == US_FRAME


@pytest.mark.parametrize(
    ("frames", "message"),
    [(range(14), "volume 2 does not have each of its 5"), ([0, 1, 3, 4], "volume 0 does not")],
)
def test_a_missing_slice_is_refused(tmp_path, frames, message):
    with pytest.raises(InvalidInputError, match=message):
        open_source(write_enhanced_us(tmp_path / "a.dcm", VOLUMES, GRID, lambda _: frames))


def test_info_says_where_the_volumes_lie(tmp_path):
    path = write_enhanced_us(tmp_path / "a.dcm", VOLUMES, GRID)
    facts = json.loads(CliRunner().invoke(build_app("info"), ["info", str(path), "--json"]).stdout)
    assert (facts["frames"], facts["depth"], facts["fps"]) == (3, 5, 4)
    assert (facts["origin_mm"], facts["frame_of_reference"]) == ([12, -30, 7], US_FRAME)
