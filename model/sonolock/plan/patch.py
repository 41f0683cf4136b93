"""The tissue round a point of the plan's picture, and how to fit it to today's."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sonolock.core.frame import Floats
from sonolock.plan.rigid import Rigid, turn_by
from sonolock.plan.texture import Texture

_LEAST_POINTS = 100
_MOST_STEPS = 12
_SETTLED_MM = 0.03
_SLOPE_MM = 2.0
# In a square or a cube of tissue smaller than this, chance gives higher correlations.
_AMPLE_MM = {2: 85.0, 3: 40.0}
_BLOCK_MM = 16.0  # tissue within one block deforms together, so it counts as one witness


class Fit(NamedTuple):
    """Where a patch lies today, and how well it matches there."""

    motion: Rigid
    score: float = 0.0  # from 0 to 1; see `Patch._score`
    rotation_sd_deg: float = math.inf


class Patch:
    """A disc or a ball of tissue."""

    def __init__(
        self, texture: Texture, centre_mm: Floats, radius_mm: float, most_points: int = 12_000
    ) -> None:
        self.texture, self.centre_mm, self.radius_mm = texture, centre_mm, radius_mm
        self._ndim = ndim = len(centre_mm)
        cells = np.argwhere(texture.mask)
        arms_mm = texture.to_mm(cells[:, ::-1]) - centre_mm
        near = np.flatnonzero(np.einsum("ij,ij->i", arms_mm, arms_mm) < radius_mm**2)
        stride = len(near) // most_points + 1
        index, self._arms_mm = tuple(cells[near[::stride]].T), arms_mm[near[::stride]]
        self._share_mm = stride * abs(np.linalg.det(texture.axes_mm))
        self._values = texture.values[index].astype(np.float64)
        slopes = np.transpose([np.gradient(texture.values, axis=a)[index] for a in range(ndim)])
        slopes = slopes[:, ::-1] @ np.linalg.inv(texture.axes_mm)
        arms, pulls = (np.pad(v, ((0, 0), (0, 3 - ndim))) for v in (self._arms_mm, slopes))
        turning = np.cross(arms, pulls)[:, 2 if ndim == 2 else 0 :]
        self._jacobian = np.hstack([slopes, turning])
        places = np.floor(self._arms_mm / _BLOCK_MM) @ [1, 100, 10_000][:ndim]
        self._blocks = np.unique(places, return_inverse=True)[1]

    def fit(self, today: Texture, guess: Rigid) -> Fit:
        """Refine a motion that is right to within a few cells, by Gauss-Newton steps."""
        motion, ndim = guess.about(self.centre_mm), self._ndim
        for _ in range(_MOST_STEPS):
            found, is_seen = today.sample(self._arms_mm @ motion.turn.T + motion.place_mm)
            if is_seen.sum() < _LEAST_POINTS:
                return Fit(guess)
            planned, found, blocks = self._values[is_seen], found[is_seen], self._blocks[is_seen]
            # The body wall, a shadow or a vessel that has left the plane must not pull the fit, so
            # each block counts by how well it matches.
            sums = [np.bincount(blocks, v) for v in (planned * found, planned**2, found**2)]
            likeness = np.maximum(sums[0], 0) / np.sqrt(sums[1] * sums[2] + 1e-9)
            jacobian = self._jacobian[is_seen]
            weights = (likeness[blocks] + 0.05) ** 2
            weighted = jacobian * weights[:, None]
            gain = max((weights * planned) @ found / ((weights * planned) @ planned + 1e-9), 0.1)
            pulls = weighted * (found / gain - planned)[:, None]
            inverse = np.linalg.pinv(weighted.T @ jacobian)
            step = inverse @ pulls.sum(axis=0)
            turn = motion.turn @ turn_by(-step[ndim:])
            motion = Rigid(turn, self.centre_mm, motion.place_mm - turn @ step[:ndim])
            if max(*abs(step[:ndim]), *abs(step[ndim:]) * self.radius_mm) < _SETTLED_MM:
                break
        # How much the blocks disagree shows both noise and deformation.
        by_block = inverse @ np.array([np.bincount(blocks, pull) for pull in pulls.T])
        sd_deg = math.degrees(np.linalg.norm(by_block[ndim:]))
        return Fit(motion, self._score(today, motion), sd_deg)

    def _score(self, today: Texture, motion: Rigid) -> float:
        """Say how sure it is that this is the same anatomy.

        Any patient's body wall or diaphragm correlates with any other's, across its layers but not
        along them. So half of the score is the correlation of the slopes in their worst direction.
        """
        points_mm, steps_mm = self._arms_mm + self.centre_mm, _SLOPE_MM * np.eye(self._ndim)
        stencil_mm = np.concatenate([points_mm, *(points_mm + steps_mm[:, None])])
        planned, was_seen = self.texture.sample(stencil_mm)
        found, is_seen = today.sample(motion.apply(stencil_mm))
        both = (was_seen & is_seen).reshape(self._ndim + 1, -1).all(axis=0)
        if both.sum() < _LEAST_POINTS:
            return 0.0
        planned, found = (
            values.reshape(self._ndim + 1, -1)[:, both] for values in (planned, found)
        )
        a, b = planned[1:] - planned[0], found[1:] - found[0]
        energy = a @ a.T + b @ b.T + 1e-9 * np.eye(self._ndim)
        worst = np.linalg.eigvals(np.linalg.solve(energy, a @ b.T + b @ a.T)).real.min()
        side_mm = (both.sum() * self._share_mm) ** (1 / self._ndim)
        ample = math.sqrt(min(side_mm / _AMPLE_MM[self._ndim], 1.0))
        return float(ample * (correlation(planned[0], found[0]) + worst) / 2)


def correlation(a: Floats, b: Floats) -> float:
    return float(a @ b / math.sqrt((a @ a) * (b @ b) + 1e-9))
