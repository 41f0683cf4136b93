from dataclasses import replace

import numpy as np

from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings


def test_the_truth_is_where_the_dark_lesion_is(treatment):
    for shot in treatment:
        pixels, geometry = shot.frame.pixels, shot.frame.geometry
        inside = shot.mask.to_full(pixels.shape)
        centre_mm = geometry.to_mm(np.argwhere(inside).mean(axis=0)[::-1])
        assert np.linalg.norm(centre_mm - shot.centre_mm) < 0.1
        shifted = [np.roll(inside, step, axis) for step in (-1, 1) for axis in range(3)]
        assert pixels[inside].mean() < min(pixels[mask].mean() for mask in shifted)


def test_breathing_moves_and_deforms_the_lesion(training):
    assert np.ptp([shot.centre_mm[0] for shot in training]) > 8
    sizes = [shot.mask.voxels.sum() for shot in training]
    assert max(sizes) > 1.05 * min(sizes)


def test_a_volume_depends_on_its_time_alone_and_a_day_on_its_speckle(training):
    settings = VolumePhantomSettings(seed=1, lesion_db=-14)
    again, later = (VolumePhantom(replace(settings, day=day)).at(1.4) for day in (0, 1))
    np.testing.assert_array_equal(again.frame.pixels, training[2].frame.pixels)
    np.testing.assert_array_equal(later.centre_mm, again.centre_mm)
    assert np.abs(later.frame.pixels.astype(int) - again.frame.pixels).mean() > 7


def test_given_motion_is_exact_even_beyond_the_grid():
    settings = VolumePhantomSettings(size_px=(40, 50, 30), spacing_mm=(1.0, 0.8, 1.2))
    phantom = VolumePhantom(settings, lambda time_s: np.multiply(time_s, (1.3, -0.7, 2.1)))
    rest, moved, gone = (phantom.at(time_s) for time_s in (0, 1, 30))
    np.testing.assert_allclose(moved.centre_mm - rest.centre_mm, (1.3, -0.7, 2.1), atol=0.02)
    np.testing.assert_allclose(gone.centre_mm - rest.centre_mm, (39, -21, 63), atol=0.02)
    assert gone.mask is None
