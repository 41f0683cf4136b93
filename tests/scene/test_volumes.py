"""Volumes get the same protection."""

import functools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import affine_transform

from sonolock.core.observation import State
from sonolock.core.result import HoldReason as Hold
from sonolock.core.settings import SessionSettings, Window
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
from sonolock.scene.scene import Scene
from sonolock.scene.slices import Slices
from sonolock.volume.build import build_library
from sonolock.volume.views import Example
from tests.scene.room import noisy, opened

REST = 16  # the volume at which the first breath ends


@functools.cache
def patient():
    def breath(time_s):
        return 0.0, 8 * math.sin(math.pi * time_s / 4) ** 4, 0.0

    shots = list(VolumePhantom(VolumePhantomSettings(fps=4.0), breath).play(5.5))
    return shots, build_library([Example(shots[0].frame, shots[0].mask)])[0]


def after(change, zeroes=True):
    """Return the results of four volumes, shown as `change(pixels)` once the beam could be on."""
    shots, library = patient()
    run = opened(frame_period_s=0.25, max_age_s=0.5, window=Window((-4,) * 3, (4,) * 3))
    run.session.set_target(library)
    run.play(shots[:REST])
    if zeroes:
        run.zero_and_arm()
    assert run.play(shots[REST : REST + 2]).beam_on == zeroes
    run.play(
        replace(s, frame=replace(s.frame, pixels=change(s.frame.pixels))) for s in shots[REST + 2 :]
    )
    return run.results[REST + 2 :]


def test_a_noisy_freeze_holds():
    results = after(lambda _: noisy(patient()[0][REST + 1].frame.pixels, 1.5))
    assert all(Hold.FROZEN_IMAGE in result.reasons for result in results[1:])


@pytest.mark.parametrize("zeroes", [True, False])
def test_an_unreported_change_of_depth_is_never_tracking(zeroes):
    for result in after(lambda pixels: affine_transform(pixels, (1, 1 / 1.15, 1), order=1), zeroes):
        assert Hold.SCENE_CHANGED in result.reasons
        assert result["target"].state is not State.TRACKING


@functools.cache
def deepening(breath_mm):
    def breath(time_s):
        return np.multiply(breath_mm, math.sin(math.pi * time_s / 4.1) ** 4 * (0.7 + time_s / 22))

    return list(VolumePhantom(VolumePhantomSettings(seed=4), breath).play(12.75))


def changes(shots, has_wall=False, slip_px=(0, 0, 0), depth_scale=1):
    """Return for each volume whether its scene has changed. The last two slip, or are stretched."""
    slices, found = Slices(lambda: Scene(SessionSettings())), []
    wall = shots[0].frame.pixels[::-1, :22, ::-1]
    for n, shot in enumerate(shots):
        pixels, shift_px = shot.frame.pixels.copy(), np.multiply(slip_px, n >= len(shots) - 2)
        if has_wall:
            pixels[:, :22] = noisy(wall, 3, np.random.default_rng(n)) * (wall > 0)
        if depth_scale != 1 and n >= len(shots) - 2:
            pixels = affine_transform(pixels, (1, 1 / depth_scale, 1), order=1)
        volume = replace(shot.frame, pixels=np.roll(pixels, shift_px, (2, 1, 0)))
        slices.learn(volume, "target", tuple(volume.geometry.to_px(shot.centre_mm) + shift_px))
        found.append(any(scene.is_changed for scene in slices.heard))
    assert len(slices.heard) == 2
    return found


@pytest.mark.parametrize("breath_mm", [(9, 9, 0), (0, 2, 12)])
def test_tissue_that_breathes_through_a_slice_is_no_change(breath_mm):
    assert not any(changes(deepening(breath_mm)))


@pytest.mark.parametrize("slip_px", [(4, 0, 0), (0, 0, 4)])
def test_the_body_wall_shows_a_slip_along_or_across_the_breath(slip_px):
    found = changes(deepening((0, 2, 12)), has_wall=True, slip_px=slip_px)
    assert found == [False] * (len(found) - 2) + [True] * 2


@pytest.mark.parametrize("depth_scale", [0.87, 1.15])
def test_a_new_scale_of_depth_shows_under_a_body_wall_too(depth_scale):
    found = changes(deepening((0, 2, 12)), has_wall=True, depth_scale=depth_scale)
    assert found == [False] * (len(found) - 2) + [True] * 2
