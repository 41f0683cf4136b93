"""What a scanner's screen and a frame grabber add to the ultrasound."""

import cv2
import numpy as np

from sonolock.core.frame import Geometry, Pixels

_INK = 230
_TICK_MM = 10
_LINES = 26  # of text would fill the screen's height
_CLOCK_START_S = 9 * 3600 + 41 * 60
_SETTINGS = ("C5-2", "FR 20Hz", "Gn 54", "DR 60", "MI 1.1")


class Overlay:
    """Burned-in text, a depth scale, a grey bar and a running clock."""

    def __init__(self, geometry: Geometry, skin_mm: float) -> None:
        self._width, self._height = width, height = geometry.size_px
        self._line_px = line_px = max(1, height // _LINES)
        self._ink = ink = np.zeros(geometry.shape, np.uint8)
        self._write(ink, "SONOLOCK PHANTOM", 0.01, 1)
        for line, text in enumerate(_SETTINGS, 3):
            self._write(ink, text, 0.01, line)
        self._write(ink, "LIVER SAG", 0.2, _LINES - 3)  # an operator's note, on the tissue
        ticks_px = np.arange(skin_mm, height * geometry.spacing_mm[1], _TICK_MM)
        for centimetres, y_px in enumerate((ticks_px / geometry.spacing_mm[1]).astype(int)):
            numbered = centimetres % 5 == 0
            ink[y_px : y_px + 2, width - line_px // (1 if numbered else 2) - 2 : -2] = _INK
            if numbered and centimetres:
                self._write(ink, str(centimetres), 0.93, y_px / line_px + 0.3)
        bar = ink[9 * line_px : 17 * line_px, line_px // 2 : 3 * line_px // 2]
        bar[:] = np.linspace(255, 1, len(bar))[:, None]

    def burn(self, pixels: Pixels, time_s: float) -> None:
        np.maximum(pixels, self._ink, out=pixels)
        minutes, seconds = divmod(_CLOCK_START_S + int(time_s), 60)
        self._write(pixels, f"{minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02}", 0.84, 1)

    def _write(self, pixels: Pixels, text: str, across: float, line: float) -> None:
        corner_px = (round(across * self._width), round(line * self._line_px))
        cv2.putText(pixels, text, corner_px, cv2.FONT_HERSHEY_SIMPLEX, self._line_px / 38, _INK)


def grabbed(pixels: Pixels, noise_grey: float, rng: np.random.Generator) -> Pixels:
    """Add the white noise of an analogue video line. Black clips half of it away."""
    noise = rng.standard_normal(pixels.shape, np.float32)
    return np.asarray(cv2.addWeighted(pixels, 1, noise, noise_grey, 0, dtype=cv2.CV_8U), np.uint8)
