"""Whether the picture shows the present, or is frozen, looped or averaged over many frames.

No two live frames are alike, even in a breath-hold, because a scanner's own noise has the grain of
its speckle. We compare the means of small blocks with those of earlier frames. A change is too
small to be live if a frame grabber's noise could explain it, or if it is far smaller than any that
this scanner showed during set-up.
"""

import math

import cv2
import numpy as np

from sonolock.core.frame import Pixels
from sonolock.core.result import HoldReason
from sonolock.scene.screen import Fan, Picture

_BLOCKS = 256  # spread over the fan
_MOST_BLOCK_PX = 6  # along a side; a block is two cells wide, unless the pixels are very fine
_SKETCH = slice(None, None, 4)  # the blocks by which the likeliest earlier frame is looked up
_REMEMBERED_FRAMES = 1024  # 50 s at 20 Hz
# A cursor or a clock changes fewer than this share of the blocks, and live tissue changes more.
_CHANGING_SHARE = 0.1
_ROUNDING_GREY = 0.6  # what rounding and video compression can change in a block's mean
_NOISIEST_GREY = 10.0  # a grabber with a standard deviation of 4; more than that is speckle
_NOISE_MARGIN = 1.25  # the grabber's noise is itself measured with some error
_LEAP = 1.5  # times the largest recent step between frames
# Shares of the least step, and of the least change of step, that set-up showed.
_REPEAT_SHARE, _AVERAGED_SHARE = 0.55, 0.55
_SET_UP_S = 4.0  # a breath, and so a moment of rest
_BRISK_S = 0.09  # Frames further apart differ by motion too, even where the breath turns.
_QUIET_S = 0.3  # this long without the scanner's noise is no chance, nor a repeated frame
_AVERAGED_FOR_S = 5.0  # Averaging shows best at rest, so the finding must outlast a breath.
_LOOPED_FOR_S = 0.3  # At a loop's seam the frame before is another, so the finding must last.
_BLOCK_SHARES = np.full(_BLOCKS, 1 / _BLOCKS, np.float32)
_CHEQUER = np.array([0.5, -0.5, -0.5, 0.5], np.float32)


class _Noise:
    """A measure of change between frames, and the least that it has been: the scanner's noise."""

    def __init__(self) -> None:
        self.latest = self._recent = self._least = math.inf
        self._level = 1.0

    def add(self, change: float) -> None:
        # A mean of the last few, since video compression can all but skip a frame.
        self._recent = change if self.latest == math.inf else (2 * self._recent + change) / 3
        self.latest = change

    def learn(self, level: float) -> None:
        if self._recent < self._least:
            self._least, self._level = self._recent, level

    def least_at(self, level: float) -> float:
        """Allow for a lower gain, which makes every change smaller."""
        return self._least * min(level / self._level, 1) if self._least < math.inf else 0.0


class Liveness:
    """Remembers a few hundred numbers of each recent frame."""

    def __init__(self, fan: Fan) -> None:
        rows, columns = fan.mask.shape
        whole = cv2.erode(fan.mask, np.ones((3, 3), np.uint8))[: rows - 1 : 2, : columns - 1 : 2]
        places = 2 * np.argwhere(whole)
        y, x = places[np.linspace(0, len(places) - 1, _BLOCKS).astype(int)].T
        self._block_px = side = min(max(round(2 * min(fan.cell_px)), 2), _MOST_BLOCK_PX)
        # A block's first four pixels are a square, in which the grabber's noise is measured.
        steps = np.array(sorted(np.ndindex(side, side), key=max)).T[..., None]
        down, across = (
            box.start + (cell * cell_px).astype(int) + step
            for cell, cell_px, box, step in zip(
                (y, x), fan.cell_px[::-1], fan.box, steps, strict=True
            )
        )
        self._greys = down * fan.width_px + across
        self._greens = 3 * self._greys + 1
        self._shares = np.full(side * side, side**-2, np.float32)  # of a block's mean
        self._blocks = np.zeros((_REMEMBERED_FRAMES, _BLOCKS), np.float32)
        self._corners = np.zeros((_REMEMBERED_FRAMES, 4, _BLOCKS), np.uint8)
        self._sketches = self._blocks[:, _SKETCH].copy()
        self._squares = np.zeros(_REMEMBERED_FRAMES)  # of the sketches
        self._times_s = np.full(_REMEMBERED_FRAMES, np.inf)
        self._count = self._eligible = 0  # frames seen, and those of them that are old enough
        self._first_s = self._lively_at_s = 0.0
        self._averaged_until_s = self._repeated_at_s = self._looped_until_s = -math.inf
        self._has_repeated = False
        self._usual_step, self._last_step = math.inf, np.zeros(_BLOCKS, np.float32)
        self._steps, self._bends = _Noise(), _Noise()
        self.has_leapt = False  # whether the last step was far larger than those before

    def add(self, pixels: Pixels, time_s: float) -> None:
        """Read the blocks alone, since most frames need no more than that."""
        row = self._count % _REMEMBERED_FRAMES
        indices = self._greys if pixels.ndim == 2 else self._greens
        samples = pixels.take(indices, mode="clip")  # Pixels may be larger than cells.
        blocks = self._blocks[row]
        self._shares.dot(samples.astype(np.float32), blocks)
        sketch = blocks[_SKETCH]
        self._corners[row], self._sketches[row] = samples[:4], sketch
        self._squares[row] = sketch.dot(sketch)
        self._times_s[row] = time_s
        self._count += 1
        if self._count == 1:
            self._first_s = self._lively_at_s = self._repeated_at_s = time_s  # a seed may repeat
            return
        step = blocks - self._blocks[row - 1]
        size = _mean(abs(step))
        self.has_leapt = size > _LEAP * self._usual_step
        self._usual_step = max(size, 0.95 * self._usual_step if self._count > 2 else 0)
        self._steps.add(size)
        if self._count > 2:
            self._bends.add(_mean(abs(step - self._last_step)))
        self._last_step = step

    def judge(self, after_s: float, is_thorough: bool, is_set_up: bool) -> HoldReason | None:
        """Compare the last frame with the one `after_s` before and, if thorough, with all."""
        row = (self._count - 1) % _REMEMBERED_FRAMES
        time_s, level = float(self._times_s[row]), math.sqrt(self._squares[row])
        is_learning = is_set_up or time_s < self._first_s + _SET_UP_S
        least_step = 0.0 if is_learning else self._steps.least_at(level)
        least_bend = 0.0 if is_learning else self._bends.least_at(level)
        is_thorough |= self._has_repeated  # so that no frame slips between a freeze and a loop
        repeat = self._find_repeat(row, time_s, after_s, is_thorough, _REPEAT_SHARE * least_step)
        self._has_repeated = repeat is not None
        is_brisk = time_s - self._times_s[row - 1] < _BRISK_S
        if is_learning and is_brisk and not repeat and time_s > self._repeated_at_s + 1:
            self._steps.learn(level)
            self._bends.learn(level)
        # Averaging smooths the picture's course in time, so each step is much like the last.
        if self._bends.latest >= _AVERAGED_SHARE * least_bend:
            self._lively_at_s = time_s
        if repeat:
            self._repeated_at_s, self._lively_at_s = time_s, time_s - _QUIET_S / 2
        elif time_s - self._lively_at_s > _QUIET_S:
            self._averaged_until_s = time_s + _AVERAGED_FOR_S
        return repeat or (HoldReason.AVERAGED_IMAGE if time_s < self._averaged_until_s else None)

    def _find_repeat(
        self, row: int, time_s: float, after_s: float, is_thorough: bool, least: float
    ) -> HoldReason | None:
        before_s = time_s - after_s
        self._eligible = max(self._eligible, self._count - _REMEMBERED_FRAMES + 1)
        while self._times_s[self._eligible % _REMEMBERED_FRAMES] < before_s:
            self._eligible += 1
        earlier = (self._eligible - 1) % _REMEMBERED_FRAMES
        if not self._times_s[earlier] < before_s:
            return None
        if self._repeats(row, earlier, least):
            return HoldReason.FROZEN_IMAGE
        if is_thorough:
            kept = slice(self._count)
            distances = self._squares[kept] - 2.0 * (self._sketches[kept] @ self._sketches[row])
            distances[self._times_s[kept] >= before_s] = np.inf
            nearest = int(distances.argmin())
            # One likeness may be chance. In a loop the frame before repeats too, played either way.
            neighbours = [(nearest + step) % _REMEMBERED_FRAMES for step in (-1, 0, 1)]
            if self._repeats(row, nearest, least) and any(
                self._repeats(row - 1, other, least) for other in neighbours if other != row - 1
            ):
                self._looped_until_s = time_s + _LOOPED_FOR_S
        return HoldReason.LOOPED_IMAGE if time_s < self._looped_until_s else None

    def _repeats(self, row: int, earlier: int, least: float) -> bool:
        changes = abs(self._blocks[row] - self._blocks[earlier])
        if _mean(changes) < least:
            return True
        rank = int((1 - _CHANGING_SHARE) * _BLOCKS)
        changes.partition(rank)
        change = float(changes[rank])
        if change > math.hypot(_ROUNDING_GREY, _NOISIEST_GREY / self._block_px):
            return False
        # A grabber's noise is independent in each pixel, so a chequer of four pixels measures it.
        grains = np.abs(_CHEQUER @ self._corners[row] - _CHEQUER @ self._corners[earlier])
        noise = _NOISE_MARGIN * float(np.partition(grains, rank)[rank])
        return change < math.hypot(_ROUNDING_GREY, noise / self._block_px)


def _mean(blocks: Picture) -> float:
    """Use the routine that made the blocks. Another would first have to be read into the cache."""
    return float(_BLOCK_SHARES.dot(blocks))
