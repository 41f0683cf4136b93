"""What differs between scanners after the echo is formed, applied to clips with known positions."""

from dataclasses import replace

import cv2
import numpy as np

from sonolock.core.frame import Floats, Frame
from sonolock.training.clips import Clip, in_view

_TILT_RAD = 0.2  # sigma; a fan's beams are vertical only in its middle


def reprocessed(clip: Clip, rng: np.random.Generator) -> Clip:
    """Return the clip as another scanner and video link would show it."""
    geometry = clip.frames[0].geometry
    spacing_mm, middle_px = np.array(geometry.spacing_mm), (np.array(geometry.size_px) - 1) / 2
    tilt = rng.normal(0, _TILT_RAD) * (rng.random() < 0.5)
    turn: Floats = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
    turn *= spacing_mm / spacing_mm[:, None]
    shift_px = middle_px - turn @ middle_px
    reduction = rng.uniform(0.4, 1.0) * (rng.random() < 0.3)
    grey_map = (255 * np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.15))).round().astype("u1")
    quality = int(rng.uniform(45, 90)) if rng.random() < 0.3 else None

    def shown(frame: Frame) -> Frame:
        pixels = cv2.warpAffine(
            frame.pixels, np.c_[turn, shift_px], geometry.size_px, flags=cv2.INTER_CUBIC
        )
        if reduction:  # speckle reduction smooths the tissue and keeps its edges
            pixels = cv2.addWeighted(cv2.medianBlur(pixels, 5), reduction, pixels, 1 - reduction, 0)
        pixels = cv2.LUT(pixels, grey_map)
        if quality:
            _, packed = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))
            pixels = np.asarray(cv2.imdecode(packed, cv2.IMREAD_UNCHANGED))
        return replace(frame, pixels=np.asarray(pixels, np.uint8))

    points_px = in_view(clip.points_px @ turn.T + shift_px, clip.frames[0])
    return replace(clip, frames=list(map(shown, clip.frames)), points_px=points_px)
