"""A recording's pixels, compressed without loss. recording.proto describes the format."""

import zlib
from collections.abc import Callable

import numpy as np
from imagecodecs import (
    JpeglsError,
    ZstdError,
    jpegls_decode,
    jpegls_encode,
    zstd_decode,
    zstd_encode,
)

from sonolock.core.frame import Frame, Geometry, Pixels
from sonolock.v1.recording_pb2 import PackedPixels

# Showing one frame means decoding those that it rests on. This many pixels take about 0.1 s.
MOST_CHAIN_PIXELS = 8_000_000
_MOST_JPEG_LS_SAMPLES = 1 << 20
_MIDDLE = np.uint8(128)  # no change is mid-grey, so that small changes of either sign lie together
_SAMPLED_ROWS = 24
_BITS = np.log2(1 + np.abs(np.arange(256).astype(np.int8).astype(np.float32)))


class Packer:
    """Stores each frame as its change from the one before, unless it is smaller as it is.

    Speckle is too fine for a pixel's neighbours to predict it well, but it lasts from one frame
    to the next.
    """

    def __init__(self) -> None:
        self._previous: Pixels | None = None
        self._chain_pixels = 0

    def pack(self, frame: Frame, previous_offset: int, hurry: bool) -> PackedPixels:
        """`previous_offset` is where the last frame was stored. The codecs release the GIL."""
        stored = image = _as_image(frame)
        packed = PackedPixels(rows=len(image), columns=image.shape[1], crc=zlib.crc32(image.data))
        previous, self._previous = self._previous, image
        self._chain_pixels += image.size
        fits = self._chain_pixels <= MOST_CHAIN_PIXELS
        if fits and previous is not None and _is_like(image, previous):
            stored, packed.previous_offset = image - previous + _MIDDLE, previous_offset
        else:
            self._chain_pixels = image.size
        # JPEG-LS is a fifth smaller and six times as slow: large frames would take a whole core.
        if hurry or frame.geometry.ndim == 3 or image.size > _MOST_JPEG_LS_SAMPLES:
            steps = stored.flatten()
            steps[1:] -= stored.reshape(-1)[:-1]
            packed.zstd = bytes(zstd_encode(steps, level=1))  # type: ignore[arg-type]
        else:  # Pure noise grows, which the codec's own buffer has no room for.
            packed.jpeg_ls = bytes(jpegls_encode(stored, out=4 * image.size + 4096))
        return packed


class Unpacker:
    """Keeps the last image, so that reading frames in order decodes each of them once."""

    def __init__(self, read: Callable[[int], PackedPixels]) -> None:
        self._read = read
        self._last: tuple[int, Pixels] = 0, np.empty((0, 0), np.uint8)

    def unpack(self, offset: int, geometry: Geometry, rgb: bool) -> Pixels:
        """Return the pixels at an offset of the file, read-only. Damage is a ValueError."""
        (last_offset, image), at, chain = self._last, offset, []
        while at not in (0, last_offset):
            chain.append(packed := self._read(at))
            if packed.previous_offset >= at:
                raise ValueError("a frame rests on a later one")
            at = packed.previous_offset
        for packed in reversed(chain):
            stored = _decoded(packed)
            image = stored + image - _MIDDLE if packed.previous_offset else stored
            if zlib.crc32(image.data) != packed.crc:
                raise ValueError("a frame's pixels do not match their checksum")
        image.flags.writeable = False
        self._last = offset, image
        if not rgb:
            return image.reshape(geometry.shape)
        green, red, blue = image.reshape(3, *geometry.shape)
        return np.stack([red + green - _MIDDLE, green, blue + green - _MIDDLE], axis=-1)


def _as_image(frame: Frame) -> Pixels:
    """Return a copy. A frame grabber's colour is nearly all grey, which leaves two flat planes."""
    pixels = frame.pixels
    if pixels.ndim == frame.geometry.ndim:
        return pixels.copy().reshape(-1, pixels.shape[-1])
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.ascontiguousarray(np.vstack([green, red - green + _MIDDLE, blue - green + _MIDDLE]))


def _is_like(image: Pixels, previous: Pixels) -> bool:
    """Whether the change looks cheaper to store than the image, judging by a few rows."""
    if image.shape != previous.shape:
        return False
    rows = slice(None, None, max(1, len(image) // _SAMPLED_ROWS))
    steps = np.diff(image[rows])
    return bool(_BITS[steps - np.diff(previous[rows])].sum() < _BITS[steps].sum())


def _decoded(packed: PackedPixels) -> Pixels:
    try:
        stored = np.empty((packed.rows, packed.columns), np.uint8)
        if packed.HasField("jpeg_ls"):
            jpegls_decode(packed.jpeg_ls, out=stored)
        else:
            zstd_decode(packed.zstd, out=(steps := stored.reshape(-1)).data)
            np.cumsum(steps, dtype=np.uint8, out=steps)
    except (JpeglsError, ZstdError, MemoryError):
        raise ValueError("a frame's pixels cannot be decoded") from None
    return stored
