"""Users' arrays as frames."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry, Vector

Image = Frame | ArrayLike
Spacing = float | Vector | None

SAMPLE_S = 10.0  # two breaths
MOST_SAMPLES = 200
_SAMPLE_GAP_S = 0.075
_LEAST_SAMPLES = 30  # of frames that are seconds apart

_geometry = lru_cache(maxsize=16)(Geometry)


class FrameOptions(TypedDict, total=False):
    """What can come with a frame. The first two override a `Frame`'s own."""

    captured_at_s: float | None  # live: on time.monotonic(), and by default now
    probe_to_room: ArrayLike | None  # 4x4, in mm
    pose_age_s: float  # how far the pose's time is from the capture time
    with_mask: bool  # return a 3D target's mask


class FrameMaker:
    """Gives a session's arrays their spacing and their capture time."""

    def __init__(self, spacing_mm: Vector | None, is_live: bool) -> None:
        self._spacing_mm, self._is_live = spacing_mm, is_live
        self._latest_s = 0.0

    def current(self, image: Image) -> Frame:
        """Return an image on which a landmark is seeded. Offline, it takes no time."""
        if isinstance(image, Frame):
            return image
        now_s = time.monotonic() if self._is_live else self._latest_s
        return as_frame(image, self._spacing_mm, now_s)

    def sample(self, images: Iterable[Image], period_s: float) -> Iterator[Frame]:
        """Yield the frames that suggestions need: some breaths, at about ten frames a second.

        Arrays are taken to be `period_s` apart. No more of `images` is read than is needed.
        """
        times_s: list[float] = []
        for number, image in enumerate(images):
            frame = (
                image
                if isinstance(image, Frame)
                else as_frame(image, self._spacing_mm, number * period_s)
            )
            if not times_s or frame.captured_at_s - times_s[-1] >= _SAMPLE_GAP_S:
                times_s.append(frame.captured_at_s)
                yield frame
            if len(times_s) >= _LEAST_SAMPLES and times_s[-1] - times_s[0] >= SAMPLE_S:
                return

    def next(self, image: Image, options: FrameOptions, period_s: float) -> Frame:
        """Return the next frame of the stream."""
        if unknown := options.keys() - FrameOptions.__optional_keys__:
            raise TypeError(f"a frame has no option {min(unknown)!r}")
        at_s, pose = options.get("captured_at_s"), options.get("probe_to_room")
        if isinstance(image, Frame):
            frame = image if at_s is None else replace(image, captured_at_s=at_s)
        else:
            if at_s is None:
                # Files are read faster than they were scanned, so the clock is no guide to them.
                at_s = time.monotonic() if self._is_live else self._latest_s + period_s
            frame = as_frame(image, self._spacing_mm, at_s)
        if pose is not None:
            frame = replace(frame, probe_to_room=np.asarray(pose, np.float64))
        self._latest_s = frame.captured_at_s
        return frame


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
