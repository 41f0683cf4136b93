"""A map of the screen, as the scene sees it: what breathes, what is still, and what is overlay."""

from collections.abc import Sequence
from enum import IntEnum
from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Frame, Pixels
from sonolock.core.settings import SessionSettings
from sonolock.scene.landmarks import ink_in, is_lit
from sonolock.scene.motion import STILL_MOBILITY, MotionModel
from sonolock.scene.scene import Scene
from sonolock.scene.screen import Fan

_STEP_CELLS = 3  # mobility is measured only about every 10 mm, so a finer map would add nothing
_RIM_CELLS = 5  # of tissue, which the scene leaves out at the fan's edge


class Part(IntEnum):
    """What a pixel shows."""

    UNKNOWN = 0
    MOVING = 1
    STILL = 2
    OVERLAY = 3


# Blue, green, red and opacity, in the order of `Part`. The page's legend has the same colours.
_COLOURS = np.array(
    [(0, 0, 0, 0), (255, 212, 95, 56), (138, 150, 255, 96), (230, 80, 255, 170)], np.uint8
)


def layout_of(frames: Sequence[Frame]) -> Pixels:
    """Return each pixel's `Part`, from some breaths of grey frames.

    A session has no scene before its first landmark, which is when the map is needed most. So the
    viewer shows the frames to a scene of its own.
    """
    scene, parts = Scene(SessionSettings()), np.zeros(frames[0].pixels.shape, np.uint8)
    for frame in frames:
        scene.show(frame)
        scene.learn({})
    is_off_fan = np.zeros(parts.shape, bool)
    if scene.tissue:
        fan, model = scene.tissue
        parts[fan.box] = _tissue(fan, model, parts[fan.box].shape)
        rim = np.ones([round(2 * _RIM_CELLS * px) for px in fan.cell_px[::-1]], np.uint8)
        is_off_fan = np.asarray(cv2.dilate(parts, rim) == Part.UNKNOWN)
    parts[_marks(frames, is_off_fan)] = Part.OVERLAY
    return parts


def as_png(parts: Pixels) -> bytes:
    """Return a map as a see-through picture, to lay over the image."""
    return cv2.imencode(".png", _COLOURS[parts])[1].tobytes()


def _tissue(fan: Fan, model: MotionModel, shape: tuple[int, ...]) -> Pixels:
    # The middle of each block of cells, since that is where resizing takes a value to lie.
    downs_mm, acrosses_mm = (
        (np.linspace(0, cells, 2 * (cells // _STEP_CELLS) + 1)[1::2] - 0.5) * fan.cell_mm
        for cells in fan.mask.shape
    )
    coarse = np.array([[model.mobility_at(complex(x, y)) for x in acrosses_mm] for y in downs_mm])
    mobility, covered = (cv2.resize(one, shape[::-1]) for one in (coarse, fan.mask))
    parts = np.where(mobility < 2 * STILL_MOBILITY, Part.STILL, Part.MOVING)
    return np.asarray(parts * (covered > 0.5), np.uint8)


def _marks(frames: Sequence[Frame], is_off_fan: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Find what is bright and never changes. In the fan it must also be thin, as text is."""
    darkest = reduce(np.minimum, (frame.pixels for frame in frames))
    brightest = reduce(np.maximum, (frame.pixels for frame in frames))
    is_mark = ink_in(darkest, brightest, len(darkest))
    is_mark |= is_off_fan & is_lit(darkest, brightest - darkest)
    line = np.ones((2 * (len(darkest) // 200) + 3,) * 2, np.uint8)  # to be seen on the page
    return np.asarray(cv2.dilate(is_mark.astype(np.uint8), line), bool)
