"""Users' arrays as frames."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry, Vector

Image = Frame | ArrayLike
Spacing = float | Vector | None

_geometry = lru_cache(maxsize=16)(Geometry)


def as_spacing(spacing_mm: Spacing) -> Vector | None:
    """Return one spacing per axis. A single number is that of a 2D image's square pixels."""
    if spacing_mm is None:
        return None
    values = tuple(np.asarray(spacing_mm, np.float64).ravel().tolist())
    spacing = values * 2 if len(values) == 1 else values
    return Geometry((1,) * max(2, min(len(spacing), 3)), spacing).spacing_mm


def as_frame(image: ArrayLike, spacing_mm: Vector | None, captured_at_s: float) -> Frame:
    """Wrap an array of any memory layout: [y, x], [y, x, channel] or [z, y, x]."""
    if spacing_mm is None:
        raise InvalidInputError(
            "the size of a pixel is unknown: give the session spacing_mm, or send a Frame"
        )
    pixels, axes = np.asarray(image), len(spacing_mm)
    if pixels.dtype != np.uint8:
        raise InvalidInputError(
            f"pixels must be uint8, not {pixels.dtype}: scale them to 0-255 by the same rule for "
            "every frame, then call .astype(numpy.uint8)"
        )
    channels = pixels.shape[-1] if pixels.ndim == axes + 1 else 0
    if channels == 1:
        pixels = pixels[..., 0]
    elif channels in (3, 4) and axes == 2:
        pixels = pixels[..., :3]
    elif pixels.ndim != axes:
        raise InvalidInputError(
            f"an array of shape {pixels.shape} does not fit a spacing of {axes} axes: a frame is "
            "[y, x] or [y, x, RGB]; a volume is [z, y, x] and needs three spacings"
        )
    return Frame(pixels, _geometry(pixels.shape[:axes][::-1], spacing_mm), captured_at_s)
