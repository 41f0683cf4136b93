"""Draws batches of patch triples from clips."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sonolock.core.errors import InvalidInputError
from sonolock.landmark.patches import crop, to_point
from sonolock.landmark.presets import Architecture
from sonolock.training.clips import Clip

_CLICK_MM = 0.9  # users do not click on the very centre
_NEAR_MM = 2.5  # with less, the network would learn to answer "the middle"
_FAR_REACH = 0.8


@dataclass(frozen=True)
class Batch:
    """Per sample: a template and two search patches, each cropped with its own shift."""

    patches: Tensor  # (n, 3, y, x)
    places_mm: Tensor  # (n, 3, 2) of the point in each patch; a guess in unlabelled searches
    visible: Tensor  # (n, 3)
    clicks_mm: Tensor  # (n, 2) from the centre of the point's vessel; NaN if that is unknown

    @property
    def centred(self) -> Tensor:
        return (self.clicks_mm == 0).all(1).float()

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device) for tensor in vars(self).values()))


def draw(
    clips: list[Clip], count: int, architecture: Architecture, rng: np.random.Generator
) -> Batch:
    """Return `count` samples. The first search is nearly centred and the second is not."""
    side = architecture.patch_px
    patches = np.empty((count, 3, side, side), np.float32)
    places = np.empty((count, 4), complex)  # the last is the click
    visible = np.empty((count, 3), bool)
    for row in range(count):
        clip, order, point = _choose(clips, rng)
        points_px = clip.points_px[order, point]
        visible[row] = np.isfinite(points_px[:, 0])
        points_px = np.where(visible[row, :, None], points_px, points_px[0])
        click = complex(*rng.normal(0, _CLICK_MM, 2)) * (rng.random() < 0.3)
        far_mm = _FAR_REACH * architecture.reach_mm * (1 if clip.exact else 0.4)
        scale = np.exp(rng.normal(0, 0.08))
        places[row] = (
            0 if clip.exact else complex(*rng.uniform(-far_mm, far_mm, 2) / 2),
            complex(*rng.uniform(-_NEAR_MM, _NEAR_MM, 2)),
            complex(*rng.uniform(-far_mm, far_mm, 2)),
            click / scale if clip.centres else np.nan,
        )
        for column, index in enumerate(order):
            frame = clip.frames[index]
            centre = to_point(frame, points_px[column]) + click - scale * places[row, column]
            crop(frame, centre, scale * architecture.cell_mm, patches[row, column])
        if rng.random() < 0.5:  # left and right are alike; depth has a direction
            patches[row], places[row] = patches[row, :, :, ::-1], -places[row].conj()
    places_mm = np.stack([places.real, places.imag], axis=-1).astype(np.float32)
    return Batch(*map(torch.from_numpy, (patches, places_mm[:, :3], visible, places_mm[:, 3])))


def _choose(clips: list[Clip], rng: np.random.Generator) -> tuple[Clip, list[int], int]:
    """Return a clip, three of its frames, and a point that shows in the first of them."""
    for _ in range(1000):
        clip = clips[rng.integers(len(clips))]
        order = rng.permutation(len(clip.frames))[:3].tolist()
        point = int(rng.integers(clip.points_px.shape[1]))
        if np.isfinite(clip.points_px[order[0], point, 0]):
            return clip, order, point
    raise InvalidInputError("the training frames are too small to hold a landmark")
