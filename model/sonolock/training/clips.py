"""Training material: short runs of frames, with or without known positions."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Frame
from sonolock.landmark.structure import salient_points

SPAN = 10  # the paper draws its three frames from ten consecutive ones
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


def in_view(points_px: Floats, frame: Frame) -> Floats:
    """Return points (..., 2) with NaN for those outside a frame."""
    inside = (points_px >= 0) & (points_px <= 2 * central_point(frame)[0])
    return np.where(inside.all(-1, keepdims=True), points_px, np.nan)
