"""Plus's calibrations: their files, their skew, and the room axes that they give."""

import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.igtl.calibration import ProbeCalibration, px_to_mm
from sonolock.igtl.contents import Image, encode_image
from sonolock.igtl.matrices import probe_frame, read_matrix
from sonolock.igtl.scans import ScanMaker
from sonolock.igtl.settings import BridgeSettings
from tests.igtl.rig import IE33

TURN = np.eye(4)
TURN[:3, :3], TURN[:3, 3] = Rotation.from_rotvec((0.4, -1.1, 0.7)).as_matrix(), (12, 48, -4)
GRID = Geometry((640, 480), (0.31, 0.29))


def skewed(skew, normal=(0, 0, 0.3)):
    matrix = np.eye(4)
    matrix[:3, :3] = np.transpose([(0.31, 0, 0), (skew, np.sqrt(1 - skew**2), 0), normal])
    matrix[:3, 1] *= 0.29
    return TURN @ matrix


def words(matrix, row_end="\n"):
    return row_end.join(" ".join(map(repr, row)) for row in np.asarray(matrix).tolist())


def device_set(path, *transforms):
    lines = [f'<Transform From="{a}" To="{b}" Matrix="\n{text}" />' for a, b, text in transforms]
    path.write_text(
        f" <PlusConfiguration><CoordinateDefinitions>{''.join(lines)}</CoordinateDefinitions>"
        '<TransformNames><Transform Name="ProbeToRoom" /></TransformNames></PlusConfiguration>'
    )
    return path


def room_mm(calibration, geometry, point_px):
    """Where a session puts a pixel, with the probe at the room's origin."""
    rigid = np.reshape(calibration.for_session(geometry).image_to_probe, (4, 4))
    return (rigid @ px_to_mm(geometry))[:3] @ (*(*point_px, 0)[:3], 1)


def test_text_and_device_sets_give_one_calibration(tmp_path):
    matrix = skewed(0.04)
    (tmp_path / "rows.txt").write_text(words(matrix))
    (tmp_path / "line.txt").write_text(words(matrix, " "))
    device_set(
        tmp_path / "a.XML", ("Tip", "Stylus", words(TURN)), ("Image", "Probe", words(matrix))
    )
    device_set(
        tmp_path / "chain.xml",
        ("Image", "Transducer", words(TURN @ matrix)),
        ("Probe", "Transducer", words(TURN)),
    )
    for path in tmp_path.iterdir():
        read = read_matrix(path, "Image", probe_frame("ProbeToRoom"))
        assert read == pytest.approx(matrix)
        assert ProbeCalibration(read, 2).spacing_mm == (0.31, 0.29)
    to_posed = read_matrix(tmp_path / "chain.xml", "Image", probe_frame("TransducerToReference"))
    assert to_posed == pytest.approx(TURN @ matrix)


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([("Image", "Reference", words(TURN))], "no transform from Image to Probe.*Reference"),
        ([("Image", "Probe", words(TURN)), ("Probe", "Image", words(TURN))], "two transforms"),
        ([("Image", "Probe", words(TURN[:3]))], "ImageToProbe must be 16 numbers"),
        ([("Image", "Probe", words(TURN).replace(".", ","))], "decimal points"),
        ([("Image", "Probe", "<")], "not valid XML.*line 2"),
    ],
)
def test_a_device_set_without_one_calibration_is_refused(tmp_path, transforms, message):
    with pytest.raises(InvalidInputError, match=message):
        read_matrix(device_set(tmp_path / "a.xml", *transforms), "Image", "Probe")


def test_a_matrix_in_another_unit_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c,shift (cm)\n" + words(TURN).replace(" ", ","))
    with pytest.raises(InvalidInputError, match="in cm"):
        read_matrix(tmp_path / "a.csv", "Image", "Probe")


@pytest.mark.parametrize(
    ("matrix", "message"),
    [(skewed(0.06), r"skew of 0\.060"), (TURN.T, "row by row"), (TURN * (1, 0, 1, 1), "zero")],
)
def test_a_matrix_that_is_no_calibration_is_refused(matrix, message):
    with pytest.raises(InvalidInputError, match=message):
        ProbeCalibration(matrix, 2)


@pytest.mark.parametrize("normal", [(0, 0, 0.3), (0, 0, -1), (0.1, 0.1, 0.3), (0, 0, 0)])
def test_skew_is_accepted_and_costs_what_is_stated(normal):
    matrix = skewed(0.05, normal)
    calibration, centre_px = ProbeCalibration(matrix, 2), np.array([319.5, 239.5])
    angles = np.linspace(0, np.pi, 181)
    ring_px = centre_px + 10 * np.column_stack([np.cos(angles), np.sin(angles)]) / GRID.spacing_mm
    errors_mm = [
        np.linalg.norm(room_mm(calibration, GRID, px) - matrix[:3] @ (*px, 0, 1))
        for px in (centre_px, *ring_px)
    ]
    assert errors_mm[0] < 1e-9
    assert max(errors_mm) == pytest.approx(0.25, abs=0.005)
    assert re.search(r"0\.31x0\.29 mm.*skew of 0\.050.* 0\.25 mm", calibration.describe())
    assert calibration.px_to_probe(GRID)[:, [0, 1, 3]] == pytest.approx(matrix[:, [0, 1, 3]])


def volume(calibration, embedded, **settings):
    maker = ScanMaker(BridgeSettings(calibration=calibration, **settings))
    image = Image(np.zeros((20, 30, 40, 1), np.uint8), embedded, is_lps=False)
    return maker.place(maker.make(encode_image("", image, 0), 0), np.eye(4), 0)


@pytest.mark.parametrize("assume_lps", [False, True])
@pytest.mark.parametrize("embedded", [np.eye(4), IE33, TURN @ IE33], ids=["Image", "Probe", "Room"])
def test_a_volumes_room_axes_come_from_the_calibration_alone(embedded, assume_lps):
    calibration = ProbeCalibration(IE33, 3)
    scan = volume(calibration, embedded, assume_lps=assume_lps)
    start, end = (room_mm(calibration, scan.frame.geometry, px) for px in ((0, 0, 0), (10, 10, 0)))
    assert end - start == pytest.approx((-9.61, 3.08, -1.55), abs=0.01)
    assert start == pytest.approx(IE33[:3, 3], abs=0.01)
    assert scan.to_world((10, 10, 5)) == pytest.approx(IE33[:3] @ (10, 10, 5, 1), abs=1e-3)


def test_a_calibration_in_mm_is_applied_to_a_volume_only_where_that_is_clear():
    calibration = ProbeCalibration(TURN, 3)
    for embedded, assume_lps in ((np.diag([0.5, 0.6, 0.7, 1]), False), (IE33, True)):
        geometry = volume(calibration, embedded, assume_lps=assume_lps).frame.geometry
        expected_mm = (TURN @ embedded)[:3] @ (10, 10, 5, 1)
        assert room_mm(calibration, geometry, (10, 10, 5)) == pytest.approx(expected_mm, abs=0.01)
    with pytest.raises(InvalidInputError, match="before or after"):
        volume(calibration, IE33)


def test_a_volume_sent_with_a_skewed_matrix_is_tracked_without_a_calibration():
    scan = volume(None, skewed(0.04))
    assert scan.frame.geometry.spacing_mm == pytest.approx((0.31, 0.29, 0.3))
    assert scan.to_world((10, 10, 5)) == pytest.approx(skewed(0.04)[:3] @ (10, 10, 5, 1), abs=1e-3)


def test_a_calibration_from_another_depth_is_refused_unless_the_spacing_is_a_placeholder():
    def spacing_mm(embedded, **settings):
        maker = ScanMaker(BridgeSettings(calibration=ProbeCalibration(skewed(0), 2), **settings))
        image = Image(np.zeros((1, 30, 40, 1), np.uint8), embedded, is_lps=False)
        return maker.make(encode_image("", image, 0), 0).frame.geometry.spacing_mm

    for stated_mm in ((1, 1, 1), (0.2, 0.2, 0.2), (0.315, 0.286, 1)):
        assert spacing_mm(np.diag([*stated_mm, 1.0])) == (0.31, 0.29)
    deeper = np.diag([0.33, 0.31, 1, 1])
    for embedded in (deeper, TURN @ deeper):
        with pytest.raises(InvalidInputError, match=r"scanner's.* 0\.33x0\.31 mm.* 0\.31x0\.29 mm"):
            spacing_mm(embedded)
    assert spacing_mm(deeper, spacing_mm=(0.31, 0.29)) == (0.31, 0.29)
