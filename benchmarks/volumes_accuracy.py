"""Accuracy of the 3D tracker on the phantom, and how well its error bound holds.

Each library is built on one day and used on another, with new speckle and a new set-up.
"""

from dataclasses import replace

import numpy as np

from benchmarks.report import Row, show
from sonolock.core.errors import InvalidInputError
from sonolock.core.observation import State
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
from sonolock.volume.build import build_library
from sonolock.volume.tracker import TargetTracker
from sonolock.volume.views import Example

SEEDS = range(10, 15)
WRONG_MM = 3.0
# Name: what both days share, what differs on the second, and the number of contours.
CASES = {
    "plain": ({}, {}, 4),
    "one contour": ({}, {}, 1),
    "faint lesion": ({"lesion_db": -3.0}, {}, 1),
    "coarse voxels": ({"spacing_mm": (1.2, 0.6, 1.5), "size_px": (72, 120, 44)}, {}, 1),
    "deep breaths": ({}, {"amplitude_mm": 24.0}, 1),
    "rib shadow": ({}, {"rib_db": 8.0}, 1),
    "look-alike": ({}, {"lookalike": True, "lifts_s": ((2.0, 3.0),)}, 1),
}


def judge(seed, preset, shared, changed, contours):
    """Return a row per volume: visible, tracking, error in mm, bound in mm, Dice."""
    rng = np.random.default_rng(seed)
    settings = VolumePhantomSettings(seed=seed, **shared)
    setup = {"setup_mm": tuple(rng.normal(0, 3, 3)), "setup_deg": tuple(rng.normal(0, 4, 3))}
    shots = map(VolumePhantom(settings).at, 0.9 + 1.2 * np.arange(contours))
    try:
        library, _ = build_library((Example(shot.frame, shot.mask) for shot in shots), preset)
    except InvalidInputError:
        return [(True, False, np.nan, np.nan, np.nan)] * 8
    tracker, rows = TargetTracker(library), []
    phantom = VolumePhantom(replace(settings, day=1, **setup, **changed))
    for shot in map(phantom.at, 0.55 * np.arange(8)):
        seen = tracker.track(shot.frame, with_mask=True)
        if seen.state is not State.TRACKING:
            rows.append((not shot.hidden, False, np.nan, np.nan, np.nan))
            continue
        ours, truth = (mask.to_full(shot.frame.pixels.shape) for mask in (seen.mask, shot.mask))
        error_mm = np.inf if shot.hidden else np.linalg.norm(seen.position_mm - shot.centre_mm)
        dice = 2 * (ours & truth).sum() / (ours.sum() + truth.sum())
        rows.append((not shot.hidden, True, error_mm, seen.error_bound_mm, dice))
    return rows


def summarise(rows):
    visible, tracking, error_mm, bound_mm, dice = np.array(rows, float).T
    kept = (visible * tracking) > 0
    shares = (
        f"available {kept.sum() / visible.sum():.0%}, silent {(error_mm > WRONG_MM).mean():.0%}"
    )
    if not kept.any():
        return shares
    return (
        f"{error_mm[kept].mean():.2f} mm, Dice {dice[kept].mean():.1%}, {shares}, bound "
        f"{np.median(bound_mm[kept]):.2f} mm covers {(error_mm <= bound_mm)[kept].mean():.0%}"
    )


def measure() -> list[Row]:
    table, pooled = [], []
    for name, case in CASES.items():
        rows = [row for seed in SEEDS for row in judge(seed, "fast", *case)]
        table.append(Row(f"3D phantom, {name}", summarise(rows)))
        pooled += rows
    paper = [row for seed in SEEDS for row in judge(seed, "paper", *CASES["plain"])]
    table[0] = replace(table[0], baseline=f"paper preset: {summarise(paper)}")
    return [*table, Row("3D phantom, all", summarise(pooled), target="the bound covers 95%")]


if __name__ == "__main__":
    show(measure())
