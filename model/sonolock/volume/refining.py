"""The default preset's search of one volume.

Recognised features vote for poses, and the templates are registered from the best of those. If
the winner passes every test, the state is `tracking` and the volume's features may be remembered.
A fit's *context* is the correlation of the tissue round the target with the template.
"""

import math
from dataclasses import dataclass

import numpy as np

from sonolock.core.frame import Floats, Frame
from sonolock.core.observation import State
from sonolock.volume.block import Block
from sonolock.volume.dense import Aligner, Fit, sharp_block
from sonolock.volume.estimate import Estimate
from sonolock.volume.features import Region
from sonolock.volume.library import Appearance, Library
from sonolock.volume.online import OnlineFeatures
from sonolock.volume.presets import PRESETS
from sonolock.volume.voting import CLUSTER_MM, Matches, recognise, vote
from sonolock.volume.warp import Warp

COARSE_FITS, FINE_FITS = 6, 3  # in one search, at most
MIN_CORRELATION = 0.4  # of the coarse fit
# Layered tissue correlates well with the template at many wrong places, and at many others a few
# features agree by chance. A wrong place seldom has both, so a place with a lower correlation
# needs more features to agree.
MIN_VOTES, VOTES_PER_LOST_CORRELATION = 3, 25
MIN_SEEN = 0.6
MAX_MISFIT = 2.0
MAX_STRAIN = 0.45
MAX_DISAGREEMENT_MM = 3.0  # between the coarse and the fine fit
# If a second place reaches this share of the best one's context, either could be the target.
MAX_RIVAL_SHARE = 0.6
# Below this share of the context that `tracking` needs, the state is `lost` and not `uncertain`.
GUESS_SHARE = 0.75
LEAST_BOUND_MM, MAX_BOUND_MM = 0.1, 2.0
# Calibrated on the phantom: `python -m benchmarks.volumes_accuracy`.
BOUND_PER_SD, BOUND_PER_DISAGREEMENT = 1.25, 0.3
_STAR_MM = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])[:, None]  # a point and six round it


@dataclass(frozen=True)
class Candidate:
    """A place where the target may be."""

    coarse: Fit
    fine: Fit
    votes: int

    @property
    def disagreement_mm(self) -> float:
        return _apart_mm(self.coarse.warp, self.fine.warp)


class Refining:
    """Locates a target by its features and its appearance."""

    def __init__(self, library: Library, appearance: Appearance) -> None:
        self._library, self._preset = library, PRESETS[library.preset]
        self._min_context = appearance.min_context
        self._coarse, self._fine = Aligner(appearance.coarse), Aligner(appearance.fine)
        self._shape = Block.cube(library.shapes.cubes[0] / 255, library.shapes.step_mm)
        self._stand_ins_mm = _stand_ins(self._shape)
        self.online = OnlineFeatures(
            library.classes.hamming_threshold, library.radius_mm + self._preset.margin_mm
        )

    def locate(self, frame: Frame, near_mm: Floats | None) -> Estimate | None:
        """Search the neighbourhood of a point, or the whole volume."""
        region = Region(frame, self._preset, near_mm, self._library.radius_mm)
        # The features close to the target are a third of its neighbourhood's, and usually enough.
        estimate = None if near_mm is None else self._search(frame, region, margin_share=0.5)
        if estimate and estimate.state is State.TRACKING:
            return estimate
        return self._search(frame, region, margin_share=1.0)

    def _search(self, frame: Frame, region: Region, margin_share: float) -> Estimate | None:
        library = self._library
        features = region.features(library.classes.fast_threshold, margin_share)
        matches = recognise(library.classes, features) + self.online.recognise(features)
        candidates = self.candidates(frame, region, matches)
        if not candidates or candidates[0].fine.context < GUESS_SHARE * self._min_context:
            return None
        best, warp = candidates[0], candidates[0].fine.warp
        bound_mm = math.hypot(
            BOUND_PER_SD * best.fine.sd_mm,
            # A shadow biases both fits. The fine fit filters it out of its residual, so only the
            # coarse fit's standard error shows it.
            BOUND_PER_SD * best.coarse.sd_mm,
            BOUND_PER_DISAGREEMENT * best.disagreement_mm,
            library.error_mm,
            LEAST_BOUND_MM,
        )
        trusted = bound_mm <= MAX_BOUND_MM and self._is_sound(candidates)
        if trusted:
            self.online.learn(features, warp, best.votes)
        state = State.TRACKING if trusted else State.UNCERTAIN
        return Estimate(state, self._centre_mm(warp), bound_mm, self._shape, warp)

    def candidates(self, frame: Frame, region: Region, matches: Matches) -> list[Candidate]:
        """Refine the well-supported poses. The one whose surroundings match best comes first."""
        fits: list[Fit] = []
        for warp in vote(matches, COARSE_FITS):
            if _is_new(warp, fits):
                fit = self._coarse.fit(region.block, warp)
                supported = 2 * matches.votes_for(fit.warp) >= _votes_needed(fit)
                if supported and fit.correlation >= MIN_CORRELATION and _is_new(fit.warp, fits):
                    fits.append(fit)
        candidates = []
        for coarse in sorted(fits, key=lambda fit: -fit.correlation)[:FINE_FITS]:
            block = sharp_block(frame, coarse.warp.shift_mm, self._fine.reach_mm)
            fine = self._fine.fit(block, coarse.warp)
            candidates.append(Candidate(coarse, fine, matches.votes_for(fine.warp)))
        return sorted(candidates, key=lambda candidate: -candidate.fine.context)

    def _is_sound(self, candidates: list[Candidate]) -> bool:
        """Whether the first candidate matches well, is in view, and clearly beats the others."""
        best, fine = candidates[0], candidates[0].fine
        rivals = [other.fine for other in candidates if _is_new(other.fine.warp, [fine])]
        return (
            best.votes >= _votes_needed(best.coarse)
            and fine.context >= self._min_context
            and all(rival.context < MAX_RIVAL_SHARE * fine.context for rival in rivals)
            and fine.seen >= MIN_SEEN
            and max(best.coarse.misfit, fine.misfit) <= MAX_MISFIT
            and fine.warp.strain <= MAX_STRAIN
            and best.disagreement_mm <= MAX_DISAGREEMENT_MM
        )

    def _centre_mm(self, warp: Warp) -> Floats:
        """Return the centroid of the warped shape, in which stretched parts weigh more."""
        moved_mm = warp.apply((self._stand_ins_mm + _STAR_MM).reshape(-1, 3)).reshape(7, -1, 3)
        slopes = (moved_mm[1:4] - moved_mm[4:]).swapaxes(0, 1)
        volumes = np.abs(np.linalg.det(slopes)) + 1e-9
        return np.asarray(volumes @ moved_mm[0] / volumes.sum())


def _stand_ins(shape: Block) -> Floats:
    """Return six points with the shape's mean and covariance.

    Warping these gives the warped shape's centroid far more cheaply than warping every voxel.
    """
    points_mm = shape.to_mm(np.argwhere(shape.values > 0)[:, ::-1])
    weights = shape.values[shape.values > 0].astype(np.float64)
    mean_mm = np.average(points_mm, axis=0, weights=weights)
    offsets_mm = points_mm - mean_mm
    covariance = np.einsum("n,ni,nj->ij", weights, offsets_mm, offsets_mm) / weights.sum()
    arms_mm = np.linalg.cholesky(3 * covariance + 1e-6 * np.eye(3)).T
    return np.concatenate([mean_mm + arms_mm, mean_mm - arms_mm])


def _votes_needed(coarse: Fit) -> float:
    return MIN_VOTES + VOTES_PER_LOST_CORRELATION * (1 - coarse.correlation)


def _is_new(warp: Warp, fits: list[Fit]) -> bool:
    return all(_apart_mm(warp, fit.warp) > CLUSTER_MM for fit in fits)


def _apart_mm(a: Warp, b: Warp) -> float:
    return math.dist(a.shift_mm, b.shift_mm)
