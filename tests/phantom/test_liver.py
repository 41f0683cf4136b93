from dataclasses import replace

import cv2
import numpy as np
import pytest

from sonolock.phantom.probe import ProbeMove
from sonolock.phantom.scanner import ScannerSettings
from sonolock.phantom.vessels import Vessel
from tests.landmark.following import small_phantom


def test_a_frame_depends_on_the_seed_and_the_time_alone():
    phantom = small_phantom(seed=4)
    late = phantom.at(7.3).frame.pixels
    assert np.array_equal(late, small_phantom(seed=4).at(7.3).frame.pixels)
    assert not np.array_equal(late, phantom.at(7.35).frame.pixels)
    assert not np.array_equal(late, small_phantom(seed=5).at(7.3).frame.pixels)


@pytest.mark.parametrize("move", [ProbeMove(), ProbeMove(slide_mm=4, rock_deg=-6, zoom=1.15)])
@pytest.mark.parametrize("time_s", [0.0, 2.3, 30.0])
def test_the_truth_is_the_centroid_of_the_lumen(time_s, move):
    clean = ScannerSettings(beam_mm=(0.1, 0.1), speckle_contrast=0.0, smoothing_mm=0.05)
    scene = {"size_px": (600, 560), "spacing_mm": 0.2, "texture_db": 0.0, "breath_mm": 20.0}
    scene["probe"] = lambda _: move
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


@pytest.mark.parametrize("motion", [None, lambda time_s: (4 * time_s, 2 * time_s, time_s)])
def test_the_wall_stays_while_the_liver_slides_beneath_it(motion):
    phantom = small_phantom(motion, wall_mm=20.0)
    first, later = (phantom.at(time_s).frame.pixels for time_s in (0.0, 2.0))
    wall, liver = np.s_[12:42, 110:150], np.s_[56:86, 110:150]
    assert np.corrcoef(first[wall].ravel(), later[wall].ravel())[0, 1] > 0.95
    assert np.corrcoef(first[liver].ravel(), later[liver].ravel())[0, 1] < 0.6
    assert np.array_equal(phantom.at(2.0).truth_px, small_phantom(motion).at(2.0).truth_px)


def test_the_wall_hides_a_landmark_that_slides_under_it():
    phantom = small_phantom(lambda time_s: (0.0, -time_s, 0.0), landmarks=1, wall_mm=20.0)
    depth_mm = phantom.at(0).truth_px[0, 1] * 0.5
    assert not phantom.at(depth_mm - 30).hidden[0]
    assert phantom.at(depth_mm - 12).hidden[0]


def test_the_overlay_lies_round_and_over_the_fan_and_its_clock_runs():
    plain, marked = small_phantom(), small_phantom(overlay=True)
    bare = plain.at(0).frame.pixels
    inked = marked.at(0).frame.pixels != bare
    assert (inked & (bare == 0)).any()
    assert (inked & (bare > 0)).any()
    start, soon, later = (marked.at(time_s).frame.pixels[bare == 0] for time_s in (0, 0.5, 1))
    assert np.array_equal(start, soon)
    assert not np.array_equal(start, later)


def test_a_grabber_adds_noise_everywhere():
    clean = small_phantom().at(1).frame.pixels
    noise = small_phantom(grabber_noise=2.0).at(1).frame.pixels - clean.astype(float)
    assert noise[clean > 20].std() == pytest.approx(2.0, abs=0.1)
    assert noise[clean == 0].std() > 1


def test_a_moved_probe_moves_the_anatomy_under_the_same_fan():
    still = small_phantom(wall_mm=15.0)
    slid = small_phantom(wall_mm=15.0, probe=lambda time_s: ProbeMove(slide_mm=5.0 * time_s))
    before, after = still.at(1), slid.at(1)
    assert np.array_equal(slid.at(0).frame.pixels, still.at(0).frame.pixels)
    assert (after.truth_px - before.truth_px) * 0.5 == pytest.approx(np.array([(-5, 0)] * 3))
    assert np.array_equal(after.frame.pixels == 0, before.frame.pixels == 0)


def test_speckle_with_a_short_life_renews_at_rest():
    phantom = small_phantom(
        lambda _: (0.0, 0.0, 0.0), texture_db=0.0, landmarks=0, speckle_life_s=1
    )
    first, soon, late = (phantom.at(s).frame.pixels[60:140, 90:170].ravel() for s in (0, 0.05, 3))
    assert np.corrcoef(first, soon)[0, 1] > 0.8
    assert np.corrcoef(first, late)[0, 1] < 0.3


@pytest.mark.parametrize("seed", range(6))
def test_an_irregular_vessel_stays_centred_on_its_truth_as_it_pulses(seed):
    rng = np.random.default_rng(seed)
    vessel = Vessel.random(np.array([20.0, 20.0]), rng, faint=False).irregular(rng)
    areas = []
    for time_s in (0.0, 0.2, 0.4):
        tissue_db = np.zeros((400, 400), np.float32)
        replace(vessel, collapse=0.5).pulsed(time_s).paint(tissue_db, 3.0, 0.1)
        lumen_px = np.argwhere(tissue_db < vessel.lumen_db / 2)[:, ::-1]
        assert lumen_px.mean(0) * 0.1 == pytest.approx(vessel.centre_mm(3.0), abs=0.05)
        areas.append(len(lumen_px))
    assert max(areas) > 1.1 * min(areas)
