"""The frames on which landmarks were seeded, kept small enough for a snapshot."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry, Pixels
from sonolock.core.state import Seed


def grey_copy(frame: Frame) -> Frame:
    """Trackers see only grey levels, so nothing that they use is lost."""
    is_colour = frame.pixels.ndim > frame.geometry.ndim
    if not is_colour and _is_final(frame.pixels):
        return frame
    pixels = cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2GRAY) if is_colour else frame.pixels.copy()
    return replace(frame, pixels=np.asarray(pixels, np.uint8))


def _is_final(pixels: Pixels) -> bool:
    """Whether nobody can change them. Copying a volume takes a tenth as long as tracking it."""
    owner = pixels.base if isinstance(pixels.base, np.ndarray) else pixels
    is_whole = owner.base is None or isinstance(owner.base, bytes)
    return is_whole and owner.size == pixels.size and not owner.flags.writeable


def shrunk(seeds: Sequence[Seed], most_pixels: int) -> tuple[Seed, ...]:
    """Resample the frames, if together they have too many pixels.

    That happens only to frames far finer than the patches that the tracker cuts from them.
    """
    share = most_pixels / max(sum(seed.frame.pixels.size for seed in seeds), 1)
    if share >= 1:
        return tuple(seeds)
    small = []
    for seed in seeds:
        full = seed.frame.geometry
        size_px = tuple(max(1, int(n * math.sqrt(share))) for n in full.size_px)
        spacing_mm = np.multiply(full.spacing_mm, full.size_px) / size_px
        small.append(on_grid(seed, replace(full, size_px=size_px, spacing_mm=tuple(spacing_mm))))
    return tuple(small)


def on_grid(seed: Seed, geometry: Geometry) -> Seed:
    """Resample a seed to a grid that covers the same field with more or fewer pixels."""
    frame = seed.frame
    if frame.geometry.size_px == geometry.size_px:
        return seed
    fields_mm = [np.multiply(one.size_px, one.spacing_mm) for one in (frame.geometry, geometry)]
    if geometry.ndim != 2 or not np.allclose(fields_mm[0], fields_mm[1]):
        raise InvalidInputError(f"a seed of {frame.geometry} does not cover a grid of {geometry}")
    zoom = np.divide(geometry.size_px, frame.geometry.size_px)
    method = cv2.INTER_AREA if zoom.max() < 1 else cv2.INTER_CUBIC
    pixels = np.asarray(cv2.resize(frame.pixels, geometry.size_px, interpolation=method), np.uint8)
    last_px = np.subtract(geometry.size_px, 1)
    points_px = {
        name: tuple(np.clip(np.add(point_px, 0.5) * zoom - 0.5, 0, last_px).tolist())
        for name, point_px in seed.points_px.items()
    }
    return Seed(replace(frame, pixels=pixels, geometry=geometry), points_px)
