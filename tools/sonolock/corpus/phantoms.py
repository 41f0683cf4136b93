"""Varied phantoms as training material. Each purpose has seeds of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.phantom.variety import tissue_settings, varied_settings
from sonolock.training.clips import SPAN, Clip
from sonolock.training.processing import reprocessed

_HELD_OUT_SEED = 1_000_000


def scattered_clips(count: int, held_out: bool = False) -> Iterator[Clip]:
    """Yield clips of a few frames up to 40 s apart, some with the probe lifted in one."""
    for seed in range(_HELD_OUT_SEED * held_out, _HELD_OUT_SEED * held_out + count):
        rng, settings = np.random.default_rng([seed, 2]), tissue_settings(seed)
        times_s = rng.uniform(0, 120) + rng.uniform(0, rng.choice([5, 40]), 6)
        if rng.random() < 0.15:
            settings = replace(settings, lifts_s=((times_s[0], times_s[0] + 1e-6),))
        yield reprocessed(_clip(settings, times_s), rng)


def consecutive_clips(count: int) -> Iterator[Clip]:
    """Yield runs of consecutive frames, as the paper trains on."""
    return (_clip(varied_settings(seed), seed + np.arange(SPAN) / 15) for seed in range(count))


def _clip(settings: PhantomSettings, times_s: Iterable[float]) -> Clip:
    shots = list(map(Phantom(settings).at, times_s))
    truth_px = [np.where(shot.hidden[:, None], np.nan, shot.truth_px) for shot in shots]
    return Clip([shot.frame for shot in shots], np.array(truth_px), exact=True, centres=True)
