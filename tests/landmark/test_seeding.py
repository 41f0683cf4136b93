from contextlib import closing

import numpy as np

from sonolock.core.observation import SeedWarning
from sonolock.landmark.tracker import LandmarkTracker
from tests.landmark.following import small_phantom


def judge(engine, frame, point_px):
    with closing(LandmarkTracker(engine)) as tracker:
        return tracker.add(frame, tuple(point_px))[1]


def test_a_clear_vessel_passes_and_bare_speckle_does_not(engine):
    shot = small_phantom(seed=3, landmarks=1, texture_db=0.3).at(0)
    vessel = judge(engine, shot.frame, shot.truth_px[0])
    speckle = judge(engine, shot.frame, shot.truth_px[0] + (0, -30))
    assert vessel.warnings == ()
    assert speckle.warnings == (SeedWarning.LOW_STRUCTURE,)
    assert vessel.quality > 0.6 > speckle.quality


def test_the_edge_of_the_fan_is_named(engine):
    frame = small_phantom(seed=3).at(0).frame
    edge_px = np.flatnonzero(frame.pixels[80])[0]
    assert SeedWarning.NEAR_EDGE in judge(engine, frame, (edge_px + 8, 80)).warnings
    assert SeedWarning.NEAR_EDGE not in judge(engine, frame, (edge_px + 30, 80)).warnings


def test_a_lookalike_is_named(engine):
    shot = small_phantom(seed=3, landmarks=1, lookalikes=1, texture_db=0.3).at(0)
    assert judge(engine, shot.frame, shot.truth_px[0]).warnings == (SeedWarning.LOOKALIKE,)


def test_a_bare_edge_is_named_and_not_called_blank(engine):
    frame = small_phantom().at(0).frame
    frame.pixels[:] = np.where(np.arange(224) < 100, 60, 200)[:, None]
    assert SeedWarning.BARE_EDGE in judge(engine, frame, (128, 100)).warnings
