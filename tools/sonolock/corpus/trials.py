"""Phantom scenes in which a tracker is put to the test, for fitting how far it trusts itself."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sonolock.phantom.liver import Phantom, Shot, as_on_screen
from sonolock.phantom.variety import tissue_settings
from sonolock.training.clips import Clip

_FIRST_SEED = 2_000_000  # beyond those of training
_SECONDS = 16.0
_FADED_MM = 7.0


def trial_clips(count: int, landmarks: int) -> Iterator[Clip]:
    """Yield some breaths each, with a cough, a lifted probe, and landmarks that fade for a while.

    One clip in four has its frames seconds apart instead, so that each is a fresh detection.
    """
    for seed in range(_FIRST_SEED, _FIRST_SEED + count):
        rng = np.random.default_rng([seed, 3])
        cough_s, lift_s = rng.uniform(3, _SECONDS, 2).tolist()
        settings = replace(
            tissue_settings(seed, 120.0, landmarks),
            spread=0.4,
            faint=False,  # An operator chooses vessels that can be seen.
            breath_mm=rng.uniform(6, 30),
            out_of_plane_mm=rng.uniform(2, 16),
            coughs_s=(cough_s,),
            lifts_s=((lift_s, lift_s + rng.uniform(0.3, 2)),),
        )
        if seed % 3 == 0:
            settings = replace(settings, landmarks=max(1, landmarks // 2), lookalikes=2)
        phantom = Phantom(as_on_screen(settings) if seed % 5 else settings)
        times_s = np.arange(0, _SECONDS, 1 / rng.uniform(10, 20))
        if seed % 4 == 3:
            times_s = np.arange(50) * rng.uniform(2, 5)
        starts_s = rng.uniform(0.2, 1.6, settings.landmarks) * times_s[-1]
        shots = [
            _faded(phantom.at(time_s), np.abs(time_s - starts_s) < 0.08 * times_s[-1])
            for time_s in times_s.tolist()
        ]
        truth_px = [np.where(shot.hidden[:, None], np.nan, shot.truth_px) for shot in shots]
        yield Clip([shot.frame for shot in shots], np.array(truth_px), exact=True, centres=True)


def _faded(shot: Shot, is_faded: np.ndarray) -> Shot:
    """Paint some of the landmarks over with the tissue's grey, and leave what is round them."""
    frame, pixels = shot.frame, shot.frame.pixels
    for x_px, y_px in shot.truth_px[is_faded]:
        y, x = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
        radii = np.hypot(x - x_px, y - y_px) * frame.geometry.spacing_mm[0] / _FADED_MM
        kept, grey = (
            np.clip(3 * (radii - 1), 0, 1),
            np.median(pixels[radii < 2.5]) if radii.min() < 1 else 0,
        )
        pixels = (pixels * kept + grey * (1 - kept)).astype(np.uint8)
    return replace(shot, frame=replace(frame, pixels=pixels), hidden=shot.hidden | is_faded)
