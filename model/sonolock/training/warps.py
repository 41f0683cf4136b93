"""Makes clips with known positions out of real frames."""

import math
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from sonolock.core.frame import Floats, Frame
from sonolock.training.clips import Clip, central_point, in_view, salient

_FRAMES = 4
_RIPPLE_MM, _RIPPLE_RAD_PER_MM = 0.5, 0.09  # tissue bends as well as stretches
_FLOW_WINDOW_MM = 9.0
_ROUND_TRIP_MM = 0.15  # a point that does not return this near to its start is not trusted


def warped(frame: Frame, rng: np.random.Generator) -> Clip:
    """Move one real frame by known warps, under new speckle and a fixed shadow and clutter."""
    return _moved([frame] * _FRAMES, np.stack([salient(frame)] * _FRAMES), math.pi / 2, rng)


def followed(run: list[Frame], rng: np.random.Generator) -> Clip:
    """Warp different frames of a run, so that speckle and anatomy change as they really do.

    The positions are model-labelled by optical flow, in steps of one frame. That is much easier
    than what is learned from them: to jump between any two of the frames.
    """
    run = run[:: rng.choice([-1, 1])]
    points_px = [salient(run[0])]
    for before, after in pairwise(run):
        points_px.append(_flowed(before, after, points_px[-1]))
    chosen = np.linspace(0, len(run) - 1, _FRAMES).round().astype(int)
    known_px = np.array(points_px)[chosen]
    known_px = known_px[:, np.isfinite(known_px).all((0, 2))]  # a lost point is not a hidden one
    if not known_px.size:
        return warped(run[0], rng)
    return _moved([run[index] for index in chosen], known_px, math.pi / 4, rng)


def _flowed(before: Frame, after: Frame, points_px: Floats) -> Floats:
    """Return where points went, or NaN where the flow back does not agree."""
    spacing_mm = np.array(before.geometry.spacing_mm)
    window_px = np.maximum(_FLOW_WINDOW_MM / spacing_mm, 5).astype(int).tolist()
    places_px = [np.nan_to_num(points_px).astype(np.float32)]
    trusted = np.ones(len(points_px), bool)
    for a, b in ((before, after), (after, before)):
        found_px, found, _ = cv2.calcOpticalFlowPyrLK(
            a.pixels, b.pixels, places_px[-1], places_px[-1].copy(), winSize=window_px, maxLevel=2
        )
        places_px.append(np.asarray(found_px, np.float32))
        trusted &= found.ravel() > 0
    trusted &= np.linalg.norm((places_px[2] - points_px) * spacing_mm, axis=1) < _ROUND_TRIP_MM
    return np.where(trusted[:, None], places_px[1], np.nan).astype(np.float64)


def _moved(
    frames: list[Frame], points_px: Floats, most_renewal_rad: float, rng: np.random.Generator
) -> Clip:
    """Warp each frame in its own way. At a renewal of pi / 2, none of its speckle is left."""
    shape, spacing_mm = frames[0].geometry.shape, np.array(frames[0].geometry.spacing_mm)
    grain_px = rng.uniform((0.4, 0.2), (0.9, 0.4)) / spacing_mm

    def new_speckle() -> cv2.typing.MatLike:
        white = rng.random(shape, np.float32) - 0.5
        noise = cv2.GaussianBlur(white, (0, 0), grain_px[0], sigmaY=grain_px[1])
        return np.asarray(noise / noise.std())

    clutter = rng.uniform(0, 0.8) * new_speckle()
    across_mm = (np.arange(shape[1]) - rng.uniform(0, shape[1])) * spacing_mm[0]
    light = (1 - rng.uniform(0, 0.6) * np.exp(-((across_mm / 8) ** 2))).astype(np.float32)
    moved_frames, truth_px = [], []
    for frame, starts_px in zip(frames, points_px, strict=True):
        pixels = frame.pixels.astype(np.float32)
        anatomy = cv2.GaussianBlur(pixels, (0, 0), 0.8 / spacing_mm[0], sigmaY=0.6 / spacing_mm[1])
        speckle = pixels - anatomy
        roughness = np.sqrt(cv2.blur(speckle * speckle, (15, 15)).clip(0))
        renewal = rng.uniform(0, most_renewal_rad)
        speckle = math.cos(renewal) * speckle + math.sin(renewal) * roughness * new_speckle()
        warp = _Warp(frame, rng)
        tissue, roughness = warp.image(anatomy + speckle), warp.image(roughness)
        grey = (tissue * light + roughness * clutter) * rng.uniform(0.8, 1.2)
        moved_frames.append(replace(frame, pixels=grey.clip(0, 255).round().astype(np.uint8)))
        truth_px.append(warp.points_px(starts_px))
    return Clip(moved_frames, in_view(np.array(truth_px), frames[0]), exact=True)


class _Warp:
    """A random shift, turn, strain and ripple."""

    def __init__(self, frame: Frame, rng: np.random.Generator) -> None:
        spacing_mm = np.array(frame.geometry.spacing_mm)
        strain = rng.normal(0, 0.03) * np.array([[0, -1], [1, 0]]) + rng.normal(0, 0.02, (2, 2))
        strain *= spacing_mm / spacing_mm[:, None]
        self._strain = strain.tolist()
        self._shift_px = (
            rng.normal(0, 4, 2) / spacing_mm - strain @ central_point(frame)[0]
        ).tolist()
        self._ripple_px = (rng.normal(0, _RIPPLE_MM, 2) / spacing_mm).tolist()
        self._rates = (_RIPPLE_RAD_PER_MM * spacing_mm).tolist()
        x_px, y_px = (np.arange(n, dtype=np.float32) for n in frame.geometry.size_px)
        self._maps_px = self._source_px(x_px, y_px[:, None])

    def image(self, pixels: cv2.typing.MatLike) -> cv2.typing.MatLike:
        return cv2.remap(pixels, self._maps_px[0], self._maps_px[1], cv2.INTER_LINEAR)

    def points_px(self, starts_px: Floats) -> Floats:
        """Invert the warp, which is near the identity, by iteration."""
        seen_px = starts_px.copy()
        for _ in range(10):
            seen_px += starts_px - np.transpose(self._source_px(*seen_px.T))
        return seen_px

    def _source_px(self, x: cv2.typing.MatLike, y: cv2.typing.MatLike) -> list[cv2.typing.MatLike]:
        (xx, xy), (yx, yy) = self._strain
        (shift_x, shift_y), (ripple_x, ripple_y) = self._shift_px, self._ripple_px
        return [
            (x + xx * x + shift_x) + (xy * y + ripple_x * np.sin(self._rates[1] * y)),
            (y + yy * y + shift_y) + (yx * x + ripple_y * np.sin(self._rates[0] * x)),
        ]
