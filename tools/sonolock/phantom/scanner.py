"""Turns tissue into a B-mode image: beam, shadows, clutter, noise and log compression."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from sonolock.core.frame import Pixels
from sonolock.phantom.probe import Face
from sonolock.phantom.texture import Field, Texture, blurred

NEPERS_PER_DB = math.log(10) / 20


@dataclass(frozen=True)
class ScannerSettings:
    """The look of a scanner. Levels are relative to the liver's echo."""

    beam_mm: tuple[float, float] = (0.7, 0.3)  # lateral and axial sigma
    speckle_contrast: float = 0.7  # compounding lowers it from 1
    smoothing_mm: float = 0.25
    noise_db: float = -19.0
    grey_per_db: float = 3.0
    liver_grey: float = 100.0
    fan_half_angle: float = 0.62  # radians; from pi / 2 the whole image is filled


class Scanner:
    """Everything that stays with the probe."""

    def __init__(
        self,
        settings: ScannerSettings,
        rng: np.random.Generator,
        shape: tuple[int, ...],
        spacing_mm: float,
        rib_db: float,
        clutter_db: float,
    ) -> None:
        self._settings, self._spacing_mm = settings, spacing_mm
        self._beam_px = (settings.beam_mm[0] / spacing_mm, settings.beam_mm[1] / spacing_mm)
        height, width = shape
        y, x = np.indices(shape, np.float32)
        x, y = x - width / 2, y + 0.35 * height  # from the apex of the fan
        bearing, range_px = np.arctan2(x, y), np.hypot(x, y)
        self._fan = np.full(shape, 255, np.uint8)
        self.face = Face(width / 2 * spacing_mm, None)
        if settings.fan_half_angle < np.pi / 2:
            self.face = Face(
                complex(width / 2, 0.04 * height) * spacing_mm, 0.39 * height * spacing_mm
            )
            outside = (range_px < 0.39 * height) | (range_px > 1.34 * height)
            self._fan[outside | (np.abs(bearing) > settings.fan_half_angle)] = 0
        rib_px = (bearing - rng.uniform(-0.15, 0.15)) * height
        shade = np.exp(-((rib_px * spacing_mm / rng.uniform(3, 9)) ** 4))
        self._shadow_db = (-rib_db * shade).astype(np.float32)
        haze_db = clutter_db + 2 * Texture(rng, shape, (8 / spacing_mm, 4 / spacing_mm)).at(0)
        haze = np.exp(haze_db * NEPERS_PER_DB)
        self._clutter = Texture(rng, (*shape, 2), self._beam_px).at(0) * haze[..., None]
        self._noise = Texture(rng, (*shape, 2), self._beam_px)
        self._noise_level = math.exp(settings.noise_db * NEPERS_PER_DB)
        self._floor_power = haze**2 + self._noise_level**2

    def sees(self, x_px: float, y_px: float) -> bool:
        """Whether a point lies inside the fan."""
        row, column = round(y_px), round(x_px)
        height, width = self._fan.shape
        return 0 <= row < height and 0 <= column < width and bool(self._fan[row, column])

    def image(
        self,
        tissue_db: Field,
        scatter: Field,
        scatter_px: float,
        gain_db: float,
        rng: np.random.Generator,
    ) -> Pixels:
        """Image complex scatterers, of grain `scatter_px`, whose strength is `tissue_db`."""
        settings = self._settings
        strength = cv2.exp((tissue_db + self._shadow_db) * NEPERS_PER_DB)
        # The beam averages scatterers, which lowers their variance by this much.
        dilution = math.prod(math.hypot(scatter_px, beam) / scatter_px for beam in self._beam_px)
        echo = blurred(scatter * cv2.merge([strength, strength]), self._beam_px)
        echo = echo * math.sqrt(dilution) + self._clutter
        echo += self._noise_level * self._noise.window(*rng.integers(1000, size=2))
        power = cv2.transform(echo * echo, np.full((1, 2), 0.5, np.float32))
        expected = blurred(np.asarray(strength * strength, np.float32), self._beam_px)
        contrast = settings.speckle_contrast
        mixed = cv2.addWeighted(power, contrast, expected + self._floor_power, 1 - contrast, 1e-6)
        smoothing_px = settings.smoothing_mm / self._spacing_mm
        nepers = blurred(np.asarray(cv2.log(mixed), np.float32), (smoothing_px, smoothing_px))
        scale = settings.grey_per_db / (2 * NEPERS_PER_DB)
        offset = settings.liver_grey + settings.grey_per_db * gain_db
        grey = cv2.addWeighted(nepers, scale, nepers, 0, offset, dtype=cv2.CV_8U)
        return np.asarray(grey, np.uint8) & self._fan
