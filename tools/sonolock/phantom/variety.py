"""Phantoms as varied as patients and scanners, for training and calibration."""

from dataclasses import replace

import numpy as np

from sonolock.phantom.liver import PhantomSettings
from sonolock.phantom.scanner import ScannerSettings


def varied_settings(seed: int, side_mm: float = 120.0, landmarks: int = 12) -> PhantomSettings:
    """Return a square scene with a random scanner, tissue and hardships."""
    rng = np.random.default_rng([seed, 1])
    spacing_mm = rng.uniform(0.33, 0.72)
    grey_per_db = float(np.exp(rng.uniform(np.log(0.9), np.log(4.8))))
    lookalikes = int(rng.random() < 0.3)
    return PhantomSettings(
        seed=seed,
        size_px=(round(side_mm / spacing_mm),) * 2,
        spacing_mm=spacing_mm,
        landmarks=max(1, landmarks // (1 + lookalikes)),
        lookalikes=lookalikes,
        faint=bool(rng.random() < 0.5),
        spread=1 - 44 / side_mm,
        breath_mm=rng.uniform(4, 22),
        out_of_plane_mm=float(np.exp(rng.uniform(np.log(1.5), np.log(15)))),
        texture_db=rng.uniform(0.5, 3.2),
        rib_db=rng.uniform(4, 16) * (rng.random() < 0.3),
        clutter_db=rng.uniform(-24, -5),
        scanner=ScannerSettings(
            beam_mm=(rng.uniform(0.5, 1.3), rng.uniform(0.25, 0.55)),
            speckle_contrast=rng.uniform(0.35, 1.0),
            smoothing_mm=rng.uniform(0.15, 0.5),
            noise_db=rng.uniform(-26, -11),
            grey_per_db=grey_per_db,
            liver_grey=grey_per_db * rng.uniform(10, 36),
            fan_half_angle=rng.choice([0.5, 2, 2, 2]),
        ),
    )


def tissue_settings(seed: int, side_mm: float = 120.0, landmarks: int = 16) -> PhantomSettings:
    """Return a varied scene that is also, more often than not, as untidy as real liver."""
    settings, rng = varied_settings(seed, side_mm, landmarks), np.random.default_rng([seed, 3])
    return replace(
        settings,
        faint=bool(rng.random() < 0.35),
        irregular=rng.choice([0.0, 0.5, 0.9, 0.9]),
        streaks_per_cm2=rng.uniform(0, 0.4) * (rng.random() < 0.7),
        deformation=rng.uniform(0.7, 2.2),
        speckle_life_s=rng.choice([0.5, 30.0, np.inf, np.inf]),
        rib_db=rng.uniform(4, 20) * (rng.random() < 0.45),
    )
