"""Whether the picture is live, or one that has been shown before.

No two live frames are alike, even in a breath-hold, because a scanner's own noise has the grain of
its speckle. A frame grabber's noise is independent in each pixel, and so it averages away in a
block of pixels. We compare block means with earlier frames, and allow for the noise that the
single pixels show.
"""

import math

import cv2
import numpy as np

from sonolock.core.frame import Pixels
from sonolock.core.result import HoldReason
from sonolock.scene.screen import Fan, Picture

_BLOCKS = 256  # spread over the fan
_REMEMBERED_FRAMES = 1024  # 50 s at 20 Hz, which is longer than a scanner's cine memory
# A cursor or a clock changes fewer than this share of the blocks, and live tissue changes more.
_CHANGING_SHARE = 0.1
_NOISIEST_GREY = 10.0  # a grabber with a standard deviation of 4; more than that is speckle
_LEAP = 1.5  # times the largest recent change between frames
_ROUNDING_GREY = 0.6  # what rounding and video compression can change in a block's mean


class Liveness:
    """Remembers a few hundred numbers of each recent frame."""

    def __init__(self, fan: Fan) -> None:
        rows, columns = fan.mask.shape
        whole = cv2.erode(fan.mask, np.ones((3, 3), np.uint8))[: rows - 1 : 2, : columns - 1 : 2]
        places = 2 * np.argwhere(whole)
        y, x = places[np.linspace(0, len(places) - 1, _BLOCKS).astype(int)].T
        square = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[..., None]
        self._cells = (y + square[0]) * columns + x + square[1]
        self._pixels = tuple(
            box.start + ((cell + 0.5) * cell_px).astype(int) + step
            for cell, cell_px, box, step in zip(
                (y, x), fan.cell_px[::-1], fan.box, square, strict=True
            )
        )
        self._block_px = 2 * math.sqrt(math.prod(fan.cell_px))
        self._blocks = np.zeros((_REMEMBERED_FRAMES, _BLOCKS), np.float32)
        self._grains = np.zeros((_REMEMBERED_FRAMES, _BLOCKS), np.int16)
        self._squares = np.zeros(_REMEMBERED_FRAMES, np.float32)
        self._times_s = np.full(_REMEMBERED_FRAMES, np.inf)
        self._count = self._eligible = 0  # frames seen, and those of them that are old enough
        self._mean: Picture | None = None
        self._is_looping = False
        self._usual_step = math.inf
        self.has_leapt = (
            False  # whether the last frame differed far more than usual from the one before
        )

    def add(self, pixels: Pixels, picture: Pixels, time_s: float) -> None:
        blocks = picture.take(self._cells).sum(0, np.float32) / 4
        if self._mean is None:
            self._mean = blocks.copy()
        blocks -= self._mean  # small values keep the squared distances below exact enough
        corners = pixels[self._pixels].astype(np.int16)
        corners = corners[..., 1] if corners.ndim == 3 else corners
        row = self._count % _REMEMBERED_FRAMES
        self._blocks[row], self._squares[row] = blocks, blocks @ blocks
        self._grains[row] = corners[0] - corners[1] - corners[2] + corners[3]
        self._times_s[row] = time_s
        self._count += 1
        step = cv2.norm(blocks, self._blocks[row - 1], cv2.NORM_L1)
        self.has_leapt = step > _LEAP * self._usual_step
        self._usual_step = max(step, 0.95 * self._usual_step) if self._count > 2 else step

    def judge(self, after_s: float, is_thorough: bool) -> HoldReason | None:
        """Compare the last frame with the one `after_s` before and, if thorough, with all."""
        row = (self._count - 1) % _REMEMBERED_FRAMES
        blocks, time_s = self._blocks[row], self._times_s[row]
        self._eligible = max(self._eligible, self._count - _REMEMBERED_FRAMES + 1)
        while self._times_s[self._eligible % _REMEMBERED_FRAMES] < time_s - after_s:
            self._eligible += 1
        before = (self._eligible - 1) % _REMEMBERED_FRAMES
        if not self._times_s[before] < time_s - after_s:
            return None
        if self._repeats(row, before):
            return HoldReason.FROZEN_IMAGE
        if is_thorough:
            kept = slice(self._count)
            distances = self._squares[kept] - 2 * (self._blocks[kept] @ blocks)
            distances[self._times_s[kept] >= time_s - after_s] = np.inf
            self._is_looping = self._repeats(row, int(distances.argmin()))
        return HoldReason.LOOPED_IMAGE if self._is_looping else None

    def _repeats(self, row: int, earlier: int) -> bool:
        rank = int((1 - _CHANGING_SHARE) * _BLOCKS)
        change, grain = (
            float(np.partition(np.abs(values[row] - values[earlier]), rank)[rank])
            for values in (self._blocks, self._grains)
        )
        # A sum of four pixels has twice the noise of one, and a block's mean has 1 / side of it.
        return change < math.hypot(_ROUNDING_GREY, min(grain / 2, _NOISIEST_GREY) / self._block_px)
