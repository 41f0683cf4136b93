"""Whether a landmark is on tissue that breathes, and if not, what it is on."""

import cmath
import math

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from sonolock.core.frame import Pixels, Vector
from sonolock.core.observation import SeedWarning

_STEP_MM = 0.4  # a sample counts once the breath has moved on this far, so a breath-hold adds none
_MEMORY = 50  # samples, which is about five breaths
_LEAST_SAMPLES = 5
# The breath's standard deviation before a landmark can pass, and before it can fail.
_PASSING_SPREAD_MM, _FAILING_SPREAD_MM = 0.6, 1.0
# The liver moves less near the wall, and clutter makes the picture understate the breath.
_GAINS = (0.45, 3.5)
_MOST_ANGLE = math.radians(50)
_PASSING_CORRELATION, _FAILING_CORRELATION = 0.8, 0.4
_LENIENCY = 0.8  # of the least gain, for a landmark that has passed

_INK_TRAVEL_MM = 3.5
_INK_REACH_MM = 5.0
_INK_BOX_MM = 24.0
_INK_NOISE_GREY = 10
_INK_CONTRAST_GREY = 60
_INK_PIXELS = 4


class BreathCheck:
    """A running regression of a landmark's position on the breath of the whole picture."""

    def __init__(self) -> None:
        self.follows: bool | None = None  # None until the breath has moved it far enough to tell
        self.gain, self.is_still = 0j, False
        self._count = self._chain = 0
        self._last_mm = self._breath_mm = self._place_mm = self._covariance = 0j
        self._breath_mm2 = self._place_mm2 = 0.0

    def add(self, breath_mm: complex, chain: int, place_mm: complex) -> None:
        """Take a sample. Breaths of different chains of keyframes share no zero."""
        if chain != self._chain:
            self._count, self._chain = 0, chain
        if self._count and abs(breath_mm - self._last_mm) < _STEP_MM:
            return
        self._count, self._last_mm = self._count + 1, breath_mm
        rate = 1 / min(self._count, _MEMORY)
        breath, place = breath_mm - self._breath_mm, place_mm - self._place_mm
        self._breath_mm += rate * breath
        self._place_mm += rate * place
        self._breath_mm2 = (1 - rate) * (self._breath_mm2 + rate * abs(breath) ** 2)
        self._place_mm2 = (1 - rate) * (self._place_mm2 + rate * abs(place) ** 2)
        self._covariance = (1 - rate) * (self._covariance + rate * breath.conjugate() * place)
        if self._count < _LEAST_SAMPLES or self._breath_mm2 < _PASSING_SPREAD_MM**2:
            return
        self.gain = self._covariance / self._breath_mm2
        correlation = abs(self._covariance) / math.sqrt(self._breath_mm2 * self._place_mm2 + 1e-9)
        is_aligned = abs(cmath.phase(self.gain)) < _MOST_ANGLE
        is_as_large = _GAINS[0] < abs(self.gain) < _GAINS[1]
        self.is_still = self._place_mm2 < (_GAINS[0] * _LENIENCY) ** 2 * self._breath_mm2
        if is_aligned and is_as_large and correlation > _PASSING_CORRELATION:
            self.follows = True
        elif self._breath_mm2 > _FAILING_SPREAD_MM**2:
            # Between passing and failing, the verdict stays as it was, and so does not flicker.
            is_weak = self._place_mm2 < _GAINS[0] ** 2 * self._breath_mm2 and not self.follows
            if self.is_still or is_weak or correlation < _FAILING_CORRELATION:
                self.follows = False


class InkCheck:
    """Looks for thin, bright marks beside a landmark that stay while the tissue passes under."""

    def __init__(self) -> None:
        self.has_ink: bool | None = None
        self._box: tuple[slice, ...] = ()
        self._darkest = self._brightest = np.zeros(0, np.uint8)
        self._from_mm = 0j
        self._path_px: list[Vector] = []

    def add(self, pixels: Pixels, spacing_mm: Vector, point_px: Vector, breath_mm: complex) -> None:
        if not self._path_px:
            self._box = _around([point_px], _INK_BOX_MM, spacing_mm)
            self._darkest, self._brightest = pixels[self._box].copy(), pixels[self._box].copy()
            self._from_mm = breath_mm
        elif pixels[self._box].shape == self._darkest.shape:  # a stream may switch to colour
            np.minimum(self._darkest, pixels[self._box], out=self._darkest)
            np.maximum(self._brightest, pixels[self._box], out=self._brightest)
        self._path_px[4:] = [point_px]
        if len(self._path_px) > 2 and abs(breath_mm - self._from_mm) > _INK_TRAVEL_MM:
            corner_px = self._box[1].start, self._box[0].start
            near = _around(
                np.subtract(self._path_px, corner_px).tolist(), _INK_REACH_MM, spacing_mm
            )
            ink = ink_in(self._darkest, self._brightest, len(pixels))
            self.has_ink, self._path_px = bool(ink[near].sum() >= _INK_PIXELS), []


class LandmarkCheck:
    """What the scene knows about one landmark."""

    def __init__(self) -> None:
        self.breath, self.ink = BreathCheck(), InkCheck()
        self.is_off_fan = self.is_in_wall = False

    @property
    def is_confirmed(self) -> bool:
        return bool(self.breath.follows) and self.warning is None

    @property
    def warning(self) -> SeedWarning | None:
        if self.breath.follows is False and self.breath.is_still and self.is_in_wall:
            return SeedWarning.ON_OVERLAY if self.is_off_fan else SeedWarning.ON_WALL
        if self.ink.has_ink:
            return SeedWarning.ON_OVERLAY
        return SeedWarning.NOT_BREATHING if self.breath.follows is False else None


def ink_in(darkest: Pixels, brightest: Pixels, screen_rows: int) -> NDArray[np.bool_]:
    """Return the pixels of thin, bright marks, given the range that each had during a breath."""
    line_px = 2 * math.ceil(screen_rows / 500) + 1  # wider than a screen's lines
    thin = cv2.morphologyEx(darkest, cv2.MORPH_TOPHAT, np.ones((line_px, line_px), np.uint8))
    return np.asarray(is_lit(thin, brightest - darkest))


def is_lit(contrast: MatLike, swing: Pixels) -> NDArray[np.bool_]:
    """Return the pixels that are as bright and as steady as a screen's text."""
    return np.asarray((contrast >= _INK_CONTRAST_GREY) & (swing <= _INK_NOISE_GREY))


def _around(points_px: list[Vector], reach_mm: float, spacing_mm: Vector) -> tuple[slice, ...]:
    """Return the rows and columns within a distance of some points."""
    return tuple(
        slice(max(0, int(min(axis) - reach_mm / mm)), max(1, int(max(axis) + reach_mm / mm) + 1))
        for axis, mm in zip(zip(*points_px, strict=True), spacing_mm, strict=True)
    )[::-1]
