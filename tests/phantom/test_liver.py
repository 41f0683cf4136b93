import cv2
import numpy as np
import pytest

from sonolock.phantom.scanner import ScannerSettings
from tests.landmark.following import small_phantom


def test_a_frame_depends_on_the_seed_and_the_time_alone():
    phantom = small_phantom(seed=4)
    late = phantom.at(7.3).frame.pixels
    assert np.array_equal(late, small_phantom(seed=4).at(7.3).frame.pixels)
    assert not np.array_equal(late, phantom.at(7.35).frame.pixels)
    assert not np.array_equal(late, small_phantom(seed=5).at(7.3).frame.pixels)


@pytest.mark.parametrize("time_s", [0.0, 1.1, 2.3, 30.0])
def test_the_truth_is_the_centroid_of_the_lumen(time_s):
    clean = ScannerSettings(beam_mm=(0.1, 0.1), speckle_contrast=0.0, smoothing_mm=0.05)
    scene = {"size_px": (600, 560), "spacing_mm": 0.2, "texture_db": 0.0, "breath_mm": 20.0}
    shot = small_phantom(seed=6, scanner=clean, out_of_plane_mm=6.0, **scene).at(time_s)
    _, regions, _, centroids_px = cv2.connectedComponentsWithStats(
        (shot.frame.pixels < 80).view("u1")
    )
    for x_px, y_px in shot.truth_px:
        assert centroids_px[regions[round(y_px), round(x_px)]] == pytest.approx(
            (x_px, y_px), abs=0.4
        )


def test_given_motion_is_followed_exactly():
    phantom = small_phantom(lambda time_s: (3 * time_s, -time_s, 0.0))
    assert (phantom.at(2).truth_px - phantom.at(0).truth_px) * 0.5 == pytest.approx(
        np.array([(6, -2)] * 3), abs=1e-4
    )


def test_speckle_renews_out_of_plane():
    phantom = small_phantom(lambda time_s: (0.0, 0.0, time_s), landmarks=0, texture_db=0.0)
    first, near, far = (phantom.at(mm).frame.pixels[60:140, 90:170].ravel() for mm in (0, 0.1, 6))
    assert np.corrcoef(first, near)[0, 1] > 0.8
    assert np.corrcoef(first, far)[0, 1] < 0.3


def test_a_lifted_probe_hides_the_landmarks():
    phantom = small_phantom(lifts_s=((1.0, 2.0),))
    seen, lifted = phantom.at(0.9), phantom.at(1.5)
    assert not seen.hidden.any()
    assert lifted.hidden.all()
    assert lifted.frame.pixels.mean() < 0.7 * seen.frame.pixels.mean()
