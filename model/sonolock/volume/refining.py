"""The default estimate: vote for poses, refine them densely, judge the best, and then learn."""

import math

import numpy as np

from sonolock.core.frame import Floats, Frame
from sonolock.core.observation import State
from sonolock.volume.block import Block
from sonolock.volume.dense import Aligner, Fit, narrow_block
from sonolock.volume.estimate import Estimate
from sonolock.volume.features import Scene
from sonolock.volume.library import Appearance, Library
from sonolock.volume.online import OnlineFeatures
from sonolock.volume.presets import PRESETS
from sonolock.volume.voting import CLUSTER_MM, Matches, recognise, vote
from sonolock.volume.warp import Warp

POSES = 6  # refined in one search, at most
MIN_VOTES = 3
MIN_SEEN = 0.6
MIN_NARROW_CORRELATION = 0.55
MAX_STRAIN = 0.4
MAX_DISAGREEMENT_MM = 2.0  # between the wide and the narrow fit
RIVAL_MARGIN = 0.1  # in correlation
GUESS_MARGIN = 0.1  # below the library's least correlation, a match is still a best guess
BOUND_PER_SD = 3.0  # calibrated on the phantom by `python -m benchmarks.volumes_accuracy`
MAX_BOUND_MM = 2.5


class Refining:
    """Locates a target by its features and its appearance."""

    def __init__(self, library: Library, appearance: Appearance) -> None:
        self._library, self._preset = library, PRESETS[library.preset]
        self._min_correlation = appearance.min_correlation
        self._wide, self._narrow = Aligner(appearance.wide), Aligner(appearance.narrow)
        self._shape = Block.cube(library.shapes.cubes[0] / 255, library.shapes.step_mm)
        self._stand_ins_mm = _stand_ins(self._shape)
        self.online = OnlineFeatures(
            library.classes.hamming_threshold, library.radius_mm + self._preset.margin_mm
        )

    def locate(self, frame: Frame, near_mm: Floats | None) -> Estimate | None:
        """Search the neighbourhood of a point, or the whole volume."""
        library = self._library
        scene = Scene(frame, self._preset, near_mm, library.radius_mm)
        features = scene.features(library.classes.fast_threshold)
        matches = recognise(library.classes, features) + self.online.recognise(features)
        fits = self.candidates(scene, matches)
        if not fits or fits[0].correlation < self._min_correlation - GUESS_MARGIN:
            return None
        wide = fits[0]
        block = narrow_block(frame, wide.warp.shift_mm, 1.1 * self._narrow.reach_mm)
        narrow = self._narrow.fit(block, wide.warp)
        if not narrow.seen:
            return None
        bound_mm = math.hypot(BOUND_PER_SD * narrow.sd_mm, library.error_mm)
        votes = len(np.unique(matches.found_mm[matches.agreeing(wide.warp)], axis=0))
        rival = max(
            (fit.correlation for fit in fits if _apart_mm(fit, wide) > CLUSTER_MM), default=0
        )
        trusted = (
            votes >= MIN_VOTES
            and wide.correlation >= max(self._min_correlation, rival + RIVAL_MARGIN)
            and narrow.correlation >= MIN_NARROW_CORRELATION
            and narrow.seen >= MIN_SEEN
            and narrow.warp.strain <= MAX_STRAIN
            and _apart_mm(narrow, wide) <= MAX_DISAGREEMENT_MM
            and bound_mm <= MAX_BOUND_MM
        )
        self.debug = (
            votes,
            len(features.points_mm),
            wide.correlation,
            rival,
            narrow.correlation,
            narrow.seen,
            narrow.warp.strain,
            _apart_mm(narrow, wide),
            narrow.sd_mm,
        )
        if trusted:
            self.online.learn(features, wide.warp, votes)
        state = State.TRACKING if trusted else State.UNCERTAIN
        return Estimate(state, self._centre_mm(narrow.warp), bound_mm, self._shape, narrow.warp)

    def candidates(self, scene: Scene, matches: Matches) -> list[Fit]:
        """Fit the wide template at each well-supported pose. The best match comes first."""
        poses = vote(matches, POSES)
        starts: list[Warp] = []
        for warp, votes in poses:
            gaps_mm = (np.linalg.norm(warp.shift_mm - other.shift_mm) for other in starts)
            if 3 * votes >= poses[0][1] and all(gap_mm > CLUSTER_MM for gap_mm in gaps_mm):
                starts.append(warp)
        fits = (self._wide.fit(scene.block, warp) for warp in starts)
        return sorted((fit for fit in fits if fit.seen > 0.4), key=lambda fit: -fit.correlation)

    def _centre_mm(self, warp: Warp) -> Floats:
        """Return the centroid of the warped shape, in which stretched parts weigh more."""
        points_mm = self._stand_ins_mm
        slopes = [warp.apply(points_mm + d) - warp.apply(points_mm - d) for d in np.eye(3)]
        volumes = np.abs(np.linalg.det(np.stack(slopes, axis=2))) + 1e-9
        return np.asarray(np.average(warp.apply(points_mm), axis=0, weights=volumes))


def _stand_ins(shape: Block) -> Floats:
    """Return six points with the shape's mean and covariance."""
    points_mm = shape.to_mm(np.argwhere(shape.values > 0)[:, ::-1])
    weights = shape.values[shape.values > 0].astype(np.float64)
    mean_mm = np.average(points_mm, axis=0, weights=weights)
    offsets_mm = points_mm - mean_mm
    covariance = np.einsum("n,ni,nj->ij", weights, offsets_mm, offsets_mm) / weights.sum()
    arms_mm = np.linalg.cholesky(3 * covariance + 1e-6 * np.eye(3)).T
    return np.concatenate([mean_mm + arms_mm, mean_mm - arms_mm])


def _apart_mm(a: Fit, b: Fit) -> float:
    return float(np.linalg.norm(a.warp.shift_mm - b.warp.shift_mm))
