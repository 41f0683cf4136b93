"""Checks at start-up that this device, runtime and weights track known frames correctly."""

import math
from contextlib import closing

import cv2
import numpy as np

from sonolock.core.errors import DeviceError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.observation import State
from sonolock.core.tracker import Request
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker

_GEOMETRY = Geometry((200, 160), (0.4, 0.4))
_VESSEL_PX = (96.0, 78.0)
_SHIFTS_PX = ((2, 1), (5, -1), (7, -4), (6, -6))
_TOLERANCE_MM = 0.5


def self_test(engine: Engine) -> None:
    """Follow a shifted vessel, then see it vanish."""
    y, x = np.indices(_GEOMETRY.shape)
    rim = np.hypot((x - _VESSEL_PX[0]) / 9, (y - _VESSEL_PX[1]) / 7) - 1
    speckle = np.random.default_rng(0).normal(0, 60, _GEOMETRY.shape)
    scene = cv2.GaussianBlur(
        110 + speckle - 60 * (rim < 0) + 40 * (abs(rim - 0.2) < 0.2), (0, 0), 1.3
    )
    pixels = scene.clip(0, 255).astype(np.uint8)
    with closing(LandmarkTracker(engine)) as tracker:
        tracker.add(Frame(pixels, _GEOMETRY, 0.0), _VESSEL_PX)
        for index, (right, down) in enumerate(_SHIFTS_PX, 1):
            frame = Frame(np.roll(pixels, (down, right), (0, 1)), _GEOMETRY, index / 10)
            (seen,) = tracker.update(Request(frame))
            truth_mm = _GEOMETRY.to_mm(np.add(_VESSEL_PX, (right, down)))
            error_mm = math.dist(seen.position_mm, truth_mm) if seen.position_mm else math.inf
            if seen.state is not State.TRACKING or not error_mm <= _TOLERANCE_MM:
                raise _failure(engine, f"a known vessel was {seen.state}, {error_mm:.2f} mm off")
        blank = Frame(np.zeros_like(pixels), _GEOMETRY, (len(_SHIFTS_PX) + 1) / 10)
        if tracker.update(Request(blank))[0].state is State.TRACKING:
            raise _failure(engine, "a vessel was tracked in a blank frame")


def _failure(engine: Engine, what: str) -> DeviceError:
    where = f"{engine.info.runtime} on {engine.info.device}"
    return DeviceError(
        f"the self-test failed with {where}: {what}; check the weights and the device"
    )
