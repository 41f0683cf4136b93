"""Volumes get the same protection."""

import functools
import math
from dataclasses import replace

import pytest
from scipy.ndimage import affine_transform

from sonolock.core.observation import State
from sonolock.core.result import HoldReason as Hold
from sonolock.core.settings import Window
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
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
