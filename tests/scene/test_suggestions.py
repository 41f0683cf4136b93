"""Suggested landmarks, through each interface."""

import csv

import numpy as np
import pytest

from sonolock import local
from sonolock.core.errors import InvalidInputError
from tests.offline.scans import sonolock
from tests.scene.room import FPS, SPACING_MM, breath, shots
from tests.serving import Client, ThreadServer


@pytest.fixture(scope="module")
def scan():
    return np.array([shot.frame.pixels for shot in shots()[: 3 * FPS]])


@pytest.fixture(scope="module")
def suggestions(scan):
    return local.suggest(scan, spacing_mm=SPACING_MM, fps=FPS)


def test_they_breathe_with_the_liver_and_are_spread_out(scan, suggestions):
    points_px = np.array([one.position_px for one in suggestions])
    assert len(points_px) >= 2
    apart_mm = SPACING_MM * np.linalg.norm(points_px[:, None] - points_px, axis=2)
    assert np.sort(apart_mm)[:, 1].min() >= 15
    table = local.track(
        scan, dict(zip("abcde", points_px, strict=False)), spacing_mm=SPACING_MM, fps=FPS
    )
    moved_mm = table["y_mm"].reshape(len(scan), -1) - SPACING_MM * points_px[:, 1]
    assert np.abs(moved_mm - np.array([[breath(n / FPS)[1]] for n in range(len(scan))])).max() < 1.5


def test_a_picture_that_does_not_move_gets_none(scan):
    assert local.suggest(scan[[0] * 5], spacing_mm=SPACING_MM) == []


def test_the_server_suggests_the_same_and_keeps_nothing(scan, suggestions):
    with ThreadServer() as server, Client(server.address) as client:
        session = client.session(SPACING_MM, frame_period_s=1 / FPS)
        best = session.suggest_landmarks(scan)[0]
        assert best.position_px == suggestions[0].position_px
        assert session.info().landmarks == ()
        with pytest.raises(InvalidInputError, match="there are none"):
            session.suggest_landmarks([])


def test_landmark_auto_tracks_the_best(scan, suggestions, tmp_path):
    np.save(tmp_path / "scan.npy", scan)
    words = "track", tmp_path / "scan.npy", "--spacing", SPACING_MM, "--fps", FPS
    sonolock(*words, "--landmark", "auto", "--out", tmp_path / "t.csv")
    first = next(csv.DictReader((tmp_path / "t.csv").open()))
    assert (float(first["x_px"]), float(first["y_px"])) == pytest.approx(
        suggestions[0].position_px, abs=1.5
    )
    with pytest.raises(InvalidInputError, match="give no other"):
        sonolock(*words, "--landmark", "auto", "--landmark", "9,9")
