"""Sorting the features of training views into classes, by Hamming distance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats
from sonolock.volume import forest
from sonolock.volume.arrays import Descriptors, Ints
from sonolock.volume.brisk import hamming, pack, unpack
from sonolock.volume.features import Region
from sonolock.volume.library import MAX_CLASSES, Classes
from sonolock.volume.presets import Preset
from sonolock.volume.views import View

KEYPOINTS_PER_VIEW = 150
LOWEST_THRESHOLD = 1.0  # grey levels
SAME_PLACE_MM = 2.5
FALSE_MATCH_SHARE = 0.02
SAMPLES_PER_CLASS = 16


@dataclass(frozen=True, eq=False)
class Members:
    """The features of all training views, a row each."""

    views: Ints
    points_mm: Floats  # in the target's frame
    descriptors: Descriptors  # (features, variants, WORDS); the first is the one that was found
    fast_threshold: float


def collect(views: Sequence[View], preset: Preset, radius_mm: float) -> Members:
    """Find the features in each view's neighbourhood."""
    threshold = preset.fast_threshold or _choose_fast_threshold(views, preset, radius_mm)
    rng = np.random.default_rng(0)
    numbers, places_mm, descriptors = [], [], []
    for number, view in enumerate(views):
        region = Region(view.read(), preset, view.warp.shift_mm, radius_mm)
        points_mm = region.keypoints(threshold)[0][:KEYPOINTS_PER_VIEW]
        variants = [region.describe(points_mm)]
        # On another day a keypoint is found at a slightly different place, and the patient is
        # slightly rotated. So each feature is also described with such small changes.
        for _ in range(max(3, SAMPLES_PER_CLASS // len(views)) if preset.dense else 0):
            turn = Rotation.from_rotvec(rng.normal(0, 0.1, 3)).as_matrix()
            variants.append(region.describe(points_mm + rng.normal(0, 0.6, points_mm.shape), turn))
        numbers.append(np.full(len(points_mm), number))
        places_mm.append(view.warp.undo(points_mm))
        descriptors.append(np.stack(variants, axis=1))
    return Members(
        np.concatenate(numbers), np.concatenate(places_mm), np.concatenate(descriptors), threshold
    )


def sort(
    members: Members, preset: Preset, without: int | None = None
) -> tuple[Classes, list[Ints]]:
    """Return the classes, and the rows of `members` that are in each."""
    rows = np.flatnonzero(members.views != without)
    if len(rows) < 3:
        raise _too_plain(members)
    found = members.descriptors[:, 0]
    threshold = preset.hamming_threshold or _choose_hamming_threshold(members, rows)
    view_count = len(np.unique(members.views[rows]))
    groups = []
    while len(rows):
        alike = hamming(found[rows], found[rows[0]]) < threshold
        # Two vessels can look alike. In one class, their mean position would be wrong for both.
        if preset.dense:
            gaps_mm = members.points_mm[rows] - members.points_mm[rows[0]]
            alike &= np.linalg.norm(gaps_mm, axis=1) < SAME_PLACE_MM
        groups.append(rows[alike])
        rows = rows[~alike]
    # A class that occurs in few volumes is probably speckle or an artefact of the probe.
    least = 1 if view_count < 4 else max(2, view_count // 8)
    groups = [group for group in groups if len(np.unique(members.views[group])) >= least]
    groups = sorted(groups, key=len, reverse=True)[:MAX_CLASSES]
    if len(groups) < 3:
        raise _too_plain(members)
    rng = np.random.default_rng(0)
    samples = [rng.permutation(np.concatenate(members.descriptors[group])) for group in groups]
    prototypes = pack(np.array([unpack(sample).mean(axis=0) > 0.5 for sample in samples]))
    samples = [sample[:SAMPLES_PER_CLASS] for sample in samples]
    labels = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    points_mm = np.array([members.points_mm[group].mean(axis=0) for group in groups])
    trees = forest.fit(np.concatenate(samples), labels)
    return Classes(points_mm, prototypes, trees, members.fast_threshold, threshold), groups


def _choose_fast_threshold(views: Sequence[View], preset: Preset, radius_mm: float) -> float:
    """Scale the threshold with the scan's contrast, leaving room for a darker scan later."""
    typical = []
    for view in views[:: 1 + len(views) // 8]:
        region = Region(view.read(), preset, view.warp.shift_mm, radius_mm)
        contrasts = region.keypoints(LOWEST_THRESHOLD)[1][:KEYPOINTS_PER_VIEW]
        typical.append(float(np.median(contrasts)) if len(contrasts) else 0.0)
    return max(0.35 * float(np.median(typical)), LOWEST_THRESHOLD)


def _choose_hamming_threshold(members: Members, rows: Ints) -> int:
    """Return the distance below which few features from different places fall."""
    a, b = np.random.default_rng(0).choice(rows, (2, 20_000))
    apart = np.linalg.norm(members.points_mm[a] - members.points_mm[b], axis=1) > 2 * SAME_PLACE_MM
    if not apart.any():
        raise _too_plain(members)
    distances = hamming(members.descriptors[a[apart], 0], members.descriptors[b[apart], 0])
    return max(int(np.quantile(distances, FALSE_MATCH_SHARE)), 10)


def _too_plain(members: Members) -> InvalidInputError:
    return InvalidInputError(
        f"too few features near the target have a contrast of {members.fast_threshold:.3g} grey "
        "levels; choose a target with vessels or other structure round it, and the default preset"
    )
