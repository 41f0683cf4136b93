"""Looking for the plan's anatomy in today's picture, at any likely rotation."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from sonolock.core.frame import Floats
from sonolock.plan.patch import Fit, Patch
from sonolock.plan.rigid import Rigid, turn_by
from sonolock.plan.texture import Texture
from sonolock.scene.screen import Picture

# A score above this is the same anatomy. docs/another-day.md gives the margin on either side.
SAME_SCORE = 0.36
RADIUS_MM = 50.0
_STEP_MM = 2.0
_ANGLES_DEG = np.arange(-20, 21, 4)
_MOST_STEPS = 256
_VOLUME_START_DEG = 12.0
_NEAR_MM = 28.0  # at this radius, the nearest start is off by no more than a vessel's width


class Search:
    """Searches whole 2D frames, at a cost that is bounded whatever their size or content."""

    def __init__(self, plan: Texture, centre_mm: Floats) -> None:
        self.patch = Patch(plan, centre_mm, RADIUS_MM)
        self._reach = reach = round(RADIUS_MM / _STEP_MM)
        disc = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) <= reach
        self._turns = [turn_by([math.radians(angle)]) for angle in _ANGLES_DEG]
        corner_mm = np.full(2, -reach * _STEP_MM)
        self._templates = [
            disc * _resampled(plan, turn.T, centre_mm + corner_mm @ turn, disc.shape)
            for turn in self._turns
        ]

    def best(self, today: Texture) -> Fit:
        """Return the best match, which may be a poor one."""
        rows, columns = today.mask.shape
        corners_mm = today.to_mm(np.array([[0, 0], [columns, 0], [0, rows], [columns, rows]]))
        low_mm = corners_mm.min(axis=0)
        size = np.minimum(np.ptp(corners_mm, axis=0) / _STEP_MM, _MOST_STEPS).astype(int)
        rim = self._reach
        picture = _resampled(today, np.eye(2), low_mm - rim * _STEP_MM, size[::-1] + 2 * rim + 1)
        # The texture's contrast is the same everywhere, so plain products can be compared.
        peaks = [
            cv2.minMaxLoc(cv2.matchTemplate(picture, t, cv2.TM_CCORR)) for t in self._templates
        ]
        (_, _, _, cell), turn = max(zip(peaks, self._turns, strict=True), key=lambda p: p[0][1])
        place_mm = low_mm + np.multiply(cell, _STEP_MM)
        return self.patch.fit(today, Rigid(turn, self.patch.centre_mm, place_mm))


def search_volume(plan: Texture, centre_mm: Floats, today: Texture, place_mm: Floats) -> Fit:
    """Find the rotation of the tissue round a 3D target, whose place its tracker has found."""
    starts = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]) * math.radians(_VOLUME_START_DEG)
    near, blurred = Patch(plan.blurred(1.0), centre_mm, _NEAR_MM, 2000), today.blurred(1.0)
    fits = [near.fit(blurred, Rigid(turn_by(start), centre_mm, place_mm)) for start in starts]
    best = max(fits, key=lambda fit: fit.score)
    return Patch(plan, centre_mm, RADIUS_MM).fit(today, best.motion)


def _resampled(texture: Texture, axes: Floats, corner_mm: Floats, shape: ArrayLike) -> Picture:
    """Return a picture whose pixels step along the columns of `axes`, from a corner."""
    steps = np.linalg.solve(texture.axes_mm, axes * _STEP_MM)
    matrix = np.column_stack([steps, texture.to_cells(corner_mm)])
    size, flags = np.asarray(shape)[::-1].tolist(), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(texture.values, matrix, size, flags=flags), np.float32)
