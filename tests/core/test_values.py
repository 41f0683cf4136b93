import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Frame, Geometry


def test_millimetres_honour_spacing_origin_and_direction():
    geometry = Geometry((10, 20), (0.5, 2.0), (100.0, 7.0), (0, -1, 1, 0))
    assert geometry.to_mm((4, 3)).tolist() == [94.0, 9.0]
    assert geometry.to_px((94.0, 9.0)).tolist() == [4, 3]
    assert (geometry.point_to_mm((4, 3)), geometry.point_to_px((94, 9))) == ((94, 9), (4, 3))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (((0, 4), (1, 1)), "non-empty"),
        (((4, 4), (1,)), "spacing"),
        (((4, 4), (1, float("nan"))), "spacing"),
        (((4, 4), (1, 1), (0, float("inf"))), "origin"),
        (((4, 4), (1, 1), (), (1, 0, 1, 0)), "orthonormal"),
    ],
)
def test_a_bad_grid_names_its_fault(arguments, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Geometry(*arguments)


def test_pixels_must_fit_their_grid():
    with pytest.raises(InvalidInputError, match=r"shape \(3, 4\)"):
        Frame(np.zeros((4, 3), np.uint8), Geometry((4, 3), (1, 1)), 0.0)


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    def fail():
        with replacing(path) as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    (path := tmp_path / "tracks.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
