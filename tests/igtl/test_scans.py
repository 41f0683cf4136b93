"""From a scanner's messages to frames and poses."""

import numpy as np
import pyigtl
import pytest
from scipy.spatial.transform import Rotation

from sonolock.core.errors import InvalidInputError
from sonolock.igtl.contents import Image, encode_image, encode_transform
from sonolock.igtl.scans import Poses, ScanMaker
from sonolock.igtl.settings import BridgeSettings
from tests.igtl.rig import parse

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 30, 40, 1), np.uint8)


def placed(spacing_mm=(0.3, 0.4, 1.0), turn=(0, 0, 0), origin_mm=(5, 6, 7)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn).as_matrix() * spacing_mm, origin_mm
    return matrix


def made(maker, samples=PIXELS[:1], is_lps=True, **placement):
    return maker.make(encode_image("", Image(samples, placed(**placement), is_lps), 0), 0.0)


def maker(**settings):
    return ScanMaker(BridgeSettings(**settings))


def test_a_tracked_2d_image_keeps_its_grid_until_it_is_zoomed():
    stream = maker()
    turns = np.random.default_rng(0).normal(size=(20, 3))
    assert {made(stream, turn=turn).frame.geometry.spacing_mm for turn in turns} == {(0.3, 0.4)}
    assert made(stream, spacing_mm=(0.303, 0.4, 1)).frame.geometry.spacing_mm == (0.303, 0.4)


def test_points_go_between_pixels_and_the_scanners_coordinates():
    scan = made(maker(), turn=(1, 2, 3))
    point_mm, normal = placed(turn=(1, 2, 3))[:3] @ (10, 20, 0, 1), placed(turn=(1, 2, 3))[:3, 2]
    assert scan.to_world((10, 20)) == pytest.approx(point_mm, abs=1e-4)
    assert scan.to_px(tuple(point_mm + normal)) == pytest.approx((10, 20), abs=1e-3)
    with pytest.raises(InvalidInputError, match=r"5\.0 mm off"):
        scan.to_px(tuple(point_mm + 5 * normal))


def test_pyigtl_puts_a_2d_arrays_unit_axis_first():
    theirs = pyigtl.ImageMessage(PIXELS[0, ..., 0], placed((1, 0.3, 0.4)))
    scan = maker().make(parse(theirs.pack()), 0.0)
    assert np.array_equal(scan.frame.pixels, PIXELS[0, ..., 0])
    assert scan.frame.geometry.spacing_mm == (0.3, 0.4)
    assert scan.to_world((10, 0)) == pytest.approx((5, 9, 7))


@pytest.mark.parametrize(
    ("is_lps", "assumed", "expected_mm"),
    [(True, False, (8, 6, 7)), (False, False, (-8, -6, 7)), (False, True, (8, 6, 7))],
)
def test_a_volume_is_tracked_in_lps_and_reported_as_it_was_sent(is_lps, assumed, expected_mm):
    scan = made(maker(assume_lps=assumed), PIXELS, is_lps)
    assert scan.frame.geometry.to_mm((10, 0, 0)) == pytest.approx(expected_mm)
    assert scan.to_world((10, 0, 0)) == pytest.approx((8, 6, 7))


def test_a_placeholder_needs_a_spacing_which_a_zoom_then_voids():
    with pytest.raises(InvalidInputError, match=r"placeholder.*--spacing"):
        made(maker(), spacing_mm=(1, 1, 5))
    stream = maker(spacing_mm=(0.25,))
    assert made(stream, spacing_mm=(1, 1, 5)).to_world((4, 8)) == pytest.approx((6, 8, 7))
    with pytest.raises(InvalidInputError, match="zoom"):
        made(stream, spacing_mm=(0.9, 0.9, 5))


@pytest.mark.parametrize("samples", [PIXELS[:1], PIXELS])
def test_the_stock_matrix_of_plus_is_a_placeholder_but_a_measured_0_2_mm_is_not(samples):
    stock = {"is_lps": False, "spacing_mm": (0.2, 0.2, 0.2), "origin_mm": (0, 0, 0)}
    with pytest.raises(InvalidInputError, match=r"0\.2.*placeholder.*--spacing"):
        made(maker(), samples, **stock)
    assert made(maker(spacing_mm=(0.2,)), samples, **stock).frame.geometry.spacing_mm[0] == 0.2
    for measured in ({"turn": (0, 0, 0.1)}, {"origin_mm": (-20, 0, 0)}):
        assert made(maker(), samples, **stock | measured).frame.geometry.spacing_mm[0] == 0.2


def test_colour_and_deep_pixels_become_steady_grey():
    stream, deep = maker(), PIXELS[:1].astype(">u2") * np.array(16, ">u2")
    assert np.array_equal(made(stream, deep).frame.pixels, PIXELS[0, ..., 0])
    assert np.array_equal(made(stream, deep // 2).frame.pixels, PIXELS[0, ..., 0] // 2)
    assert np.array_equal(made(stream, PIXELS[:1].repeat(3, -1)).frame.pixels, PIXELS[0, ..., 0])
    with pytest.raises(InvalidInputError, match="NaN"):
        made(stream, PIXELS[:1] * np.nan)


def test_an_image_takes_the_pose_nearest_its_time():
    poses = Poses()
    for stamp_s in (10.0, 10.1, 10.2):
        poses.add(encode_transform("", placed((1, 1, 1), origin_mm=(stamp_s, 0, 0)), stamp_s), 99)
    pose, age_s = poses.nearest(10.12, 99.5)
    assert (pose[0, 3], age_s) == pytest.approx((10.1, 0.02))
    assert poses.nearest(0.0, 99.5)[1] == 0.5


@pytest.mark.parametrize(
    ("matrix", "metadata"),
    [
        (np.eye(4), {}),
        (placed((2, 1, 1)), {}),
        (placed((1, 1, 1), origin_mm=(np.nan, 0, 0)), {}),
        (placed((1, 1, 1)), {"TransformStatus": "OUT_OF_VIEW"}),
        (placed((1, 1, 1)), {"TransformValid": "0"}),
    ],
)
def test_an_invalid_pose_does_not_fall_back_on_an_older_one(matrix, metadata):
    poses, invalid = Poses(), pyigtl.TransformMessage(matrix, timestamp=10.01)
    invalid.header_version, invalid.metadata = 2, metadata
    poses.add(encode_transform("", placed((1, 1, 1)), 10.0), 0)
    assert poses.nearest(10.0, 0)[0] is not None
    poses.add(parse(invalid.pack()), 0)
    assert poses.nearest(10.0, 0)[0] is None
