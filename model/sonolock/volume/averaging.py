"""The paper's estimate: the average of the mean target volumes of all recognised features."""

import math

import numpy as np

from sonolock.core.frame import Floats, Frame
from sonolock.core.observation import State
from sonolock.volume.block import Block, cube_points
from sonolock.volume.estimate import Estimate
from sonolock.volume.features import Region
from sonolock.volume.forest import classify
from sonolock.volume.library import Library
from sonolock.volume.presets import PRESETS
from sonolock.volume.warp import Warp

MIN_TREES = 5  # that must agree for a feature to count as recognised
MIN_OVERLAP = 2.5  # how many features' target shapes must overlap for a trusted estimate
MAX_FEATURES = 200
BOUND_PER_SCATTER = 1.5  # the paper has no error bound; this one grows as its features disagree


class Averaging:
    """Locates a target as the paper does."""

    def __init__(self, library: Library) -> None:
        self._library = library

    def locate(self, frame: Frame, near_mm: Floats | None) -> Estimate | None:
        """Search the neighbourhood of a point, or the whole volume."""
        library, classes = self._library, self._library.classes
        region = Region(frame, PRESETS[library.preset], near_mm, library.radius_mm)
        features = region.features(classes.fast_threshold)
        proposals = classify(classes.forest, features.descriptors)
        trees = (proposals[:, :, None] == proposals[:, None]).sum(axis=2)
        known = np.flatnonzero(trees.max(axis=1) >= MIN_TREES)[:MAX_FEATURES]
        if not len(known):
            return None
        labels = proposals[known, trees[known].argmax(axis=1)]
        centres_mm = features.points_mm[known] - classes.points_mm[labels]
        # The average is needed only where it peaks, which is where most volumes overlap.
        gaps_mm = np.linalg.norm(centres_mm[:, None] - centres_mm, axis=2)
        peak = np.maximum(1 - gaps_mm / library.radius_mm, 0).sum(axis=1).argmax()
        step_mm, cubes = library.shapes.step_mm, library.shapes.cubes
        offsets_mm = cube_points(0.6 * cubes.shape[1] * step_mm, step_mm)
        total = np.zeros(offsets_mm.shape[:3], np.float32)
        near = np.flatnonzero(gaps_mm[peak] < 2 * library.radius_mm)
        for n in near:
            volume = Block.cube(cubes[labels[n]], step_mm)
            total += np.nan_to_num(volume.sample(offsets_mm + centres_mm[peak] - centres_mm[n]))
        if not total.any():
            return None
        shape = Block.cube(total / total.max(), step_mm)
        centre_mm = centres_mm[peak] + offsets_mm[shape.values >= 0.5].mean(axis=0)
        state = State.TRACKING if total.max() >= 255 * MIN_OVERLAP else State.UNCERTAIN
        scatter_mm = np.median(np.linalg.norm(centres_mm[near] - centre_mm, axis=1))
        bound_mm = math.hypot(library.error_mm, BOUND_PER_SCATTER * scatter_mm)
        return Estimate(state, centre_mm, bound_mm, shape, Warp.rigid(centres_mm[peak]))
