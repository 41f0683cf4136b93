"""Training material: short runs of frames, with or without known positions."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Frame
from sonolock.landmark.structure import salient_points

SPAN = 10  # the paper draws its three frames from ten consecutive ones
_WARPED_FRAMES = 4
_POINTS = 10


@dataclass(frozen=True, eq=False)
class Clip:
    """`points_px` (frames, points, 2) is the truth, NaN where hidden, if `exact`.

    Otherwise it repeats the places to start from, and the cycle loss must supervise.
    """

    frames: list[Frame]
    points_px: Floats
    exact: bool
    centres: bool = False  # whether the points are the centres of vessels


@dataclass(frozen=True)
class Material:
    known: list[Clip]
    unlabelled: list[Clip]
    held_out: list[Clip]  # exact ones, which choose the checkpoint


def sample_runs(frames: Iterable[Frame], most: int, rng: np.random.Generator) -> list[list[Frame]]:
    """Keep a uniform sample of runs of consecutive grey frames, so that memory stays bounded."""
    runs: list[list[Frame]] = []
    run: list[Frame] = []
    seen = 0
    for frame in frames:
        if frame.geometry.ndim != 2:
            raise InvalidInputError("training takes 2D recordings; volumes use `library build`")
        run.append(frame)
        if len(run) == SPAN:
            seen += 1
            if len(runs) < most:
                runs.append(run)
            elif (place := rng.integers(seen)) < most:
                runs[place] = run
            run = []
    return runs or ([run] if len(run) >= 3 else [])


def unlabelled(run: list[Frame], starts_px: Floats) -> Clip:
    return Clip(run, np.broadcast_to(starts_px, (len(run), *starts_px.shape)), exact=False)


def annotated(run: list[Frame], starts_px: Floats) -> Clip:
    """Templates come from the first frame, at its annotations. Nothing else is known."""
    points_px = np.full((len(run), *starts_px.shape), np.nan)
    points_px[0] = starts_px
    return Clip(run, points_px, exact=False)


def central_point(frame: Frame) -> Floats:
    """Where the paper crops when it has no initial annotation."""
    return np.array([[(side - 1) / 2 for side in frame.geometry.size_px]])


def salient(frame: Frame) -> Floats:
    """Model-labelled starting points: the clearest structures, or else the centre."""
    points_px = salient_points(frame, _POINTS)
    return np.array(points_px) if points_px else central_point(frame)


def warped(frame: Frame, rng: np.random.Generator) -> Clip:
    """Move a real frame by known warps, under new speckle and a fixed shadow and clutter."""
    shape, spacing_mm = frame.geometry.shape, np.array(frame.geometry.spacing_mm)
    pixels = frame.pixels.astype(np.float32)
    anatomy = cv2.GaussianBlur(pixels, (0, 0), 0.8 / spacing_mm[0], sigmaY=0.6 / spacing_mm[1])
    speckle = pixels - anatomy
    roughness = np.sqrt(cv2.blur(speckle * speckle, (15, 15)).clip(0))
    grain_px = rng.uniform((0.4, 0.2), (0.9, 0.4)) / spacing_mm

    def new_speckle() -> cv2.typing.MatLike:
        white = rng.standard_normal(shape, np.float32)
        noise = cv2.GaussianBlur(white, (0, 0), grain_px[0], sigmaY=grain_px[1])
        return np.asarray(roughness * noise / noise.std())

    clutter = rng.uniform(0, 0.8) * new_speckle()
    across_mm = (np.arange(shape[1]) - rng.uniform(0, shape[1])) * spacing_mm[0]
    light = (1 - rng.uniform(0, 0.6) * np.exp(-((across_mm / 8) ** 2))).astype(np.float32)
    starts_px, middle_px = salient(frame), central_point(frame)[0]
    frames, points_px = [], []
    for _ in range(_WARPED_FRAMES):
        turn = rng.normal(0, 0.03) * np.array([[0, -1], [1, 0]])
        linear = np.eye(2) + (turn + rng.normal(0, 0.02, (2, 2))) * spacing_mm / spacing_mm[:, None]
        shift_px = middle_px - linear @ middle_px + rng.normal(0, 4, 2) / spacing_mm
        renewal = rng.uniform(0, np.pi / 2)
        tissue = anatomy + math.cos(renewal) * speckle + math.sin(renewal) * new_speckle()
        moved = cv2.warpAffine(tissue, np.c_[linear, shift_px], shape[::-1])
        grey = (moved * light + clutter) * rng.uniform(0.8, 1.2)
        frames.append(replace(frame, pixels=grey.clip(0, 255).round().astype(np.uint8)))
        points_px.append(starts_px @ linear.T + shift_px)
    truth_px = np.array(points_px)
    truth_px[((truth_px < 0) | (truth_px > 2 * middle_px)).any(2)] = np.nan
    return Clip(frames, truth_px, exact=True)
