"""Trackers that a user could pick instead: `Peer(frame, point_px)`, then `update(frame)`."""

import importlib.util
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np

YARDSTICK = Path(__file__).parents[2] / "shared" / "acceptance" / "peers.py"


class Still:
    def __init__(self, frame, point_px):
        self.point_px = np.array(point_px)

    def update(self, frame):
        """Return the position in pixels, and whether the tracker vouches for it."""
        return self.point_px, True


class OpenCvBox(Still):
    """An OpenCV tracker of a box round the landmark."""

    def __init__(self, frame, point_px, create, side_mm):
        super().__init__(frame, point_px)
        side_px = round(side_mm / frame.geometry.spacing_mm[0])
        corner_px = np.rint(self.point_px - side_px / 2).astype(int)
        self.inside = (self.point_px - corner_px) / side_px
        self.tracker = create()
        self.tracker.init(_colour(frame), (*corner_px.tolist(), side_px, side_px))

    def update(self, frame):
        vouched, box = self.tracker.update(_colour(frame))
        if vouched:
            self.point_px = box[:2] + self.inside * box[2:]
        return self.point_px, vouched


class Correlation(Still):
    """Normalised cross-correlation with 20 mm of the first frame, within 28 mm of there."""

    def __init__(self, frame, point_px):
        super().__init__(frame, point_px)
        self.start_px, self.spacing_mm = self.point_px, frame.geometry.spacing_mm[0]
        self.template = self._square(frame, 20)

    def update(self, frame):
        match = cv2.matchTemplate(self._square(frame, 76), self.template, cv2.TM_CCOEFF_NORMED)
        _, height, _, cell = cv2.minMaxLoc(match)
        if height > 0.45:
            near = cv2.getRectSubPix(match, (3, 3), cell)
            lines = np.array([near[1], near[:, 1]])
            fraction = lines @ (-0.5, 0, 0.5) / np.maximum(lines @ (-1, 2, -1), 1e-6)
            self.point_px = self.start_px + cell + fraction - len(match) // 2
        return self.point_px, height > 0.45

    def _square(self, frame, side_mm):
        side_px = 2 * round(side_mm / self.spacing_mm / 2) + 1
        square = cv2.getRectSubPix(frame.pixels, (side_px, side_px), self.start_px.tolist())
        return cv2.GaussianBlur(square.astype("f4"), (0, 0), 0.5 / self.spacing_mm)


class Yardstick:
    """The classical two-scale matcher that comes with the scoring scripts."""

    def __init__(self, frame, point_px):
        spec = importlib.util.spec_from_file_location("yardstick", YARDSTICK)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        spacing_mm = frame.geometry.spacing_mm[0]
        self.matcher = module.PEERS["two-scale"](frame.pixels, np.array(point_px), spacing_mm)

    def update(self, frame):
        return self.matcher.update(frame.pixels)


def _colour(frame):
    return cv2.cvtColor(frame.pixels, cv2.COLOR_GRAY2BGR)


def _opencv_peers():
    if not hasattr(cv2, "TrackerCSRT"):
        print("CSRT and KCF need OpenCV's contrib build; see CONTRIBUTING.md.", file=sys.stderr)
        return {}
    return {
        "OpenCV CSRT": partial(OpenCvBox, create=cv2.TrackerCSRT.create, side_mm=16),
        "OpenCV KCF": partial(OpenCvBox, create=cv2.TrackerKCF.create, side_mm=28),
    }


PEERS = {
    "No tracking": Still,
    **_opencv_peers(),
    "Template matching": Correlation,
    **({"Two-scale matching": Yardstick} if YARDSTICK.exists() else {}),
}
