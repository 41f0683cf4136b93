"""Frames, whole and in chunks."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry, Pixels
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.transport import CHUNK_BYTES

_MAX_GEOMETRY_BYTES = 1024


def encode_geometry(geometry: Geometry) -> pb.Geometry:
    return pb.Geometry(
        size_px=geometry.size_px,
        spacing_mm=geometry.spacing_mm,
        origin_mm=geometry.origin_mm,
        direction=geometry.direction,
    )


def decode_geometry(message: pb.Geometry) -> Geometry:
    data = message.SerializeToString()
    if not 0 < len(data) <= _MAX_GEOMETRY_BYTES:
        raise InvalidInputError("a frame starts with its geometry, which has 2 or 3 axes")
    return _read_geometry(data)


@lru_cache(maxsize=256)  # a stream repeats its geometry, which is slow to check
def _read_geometry(data: bytes) -> Geometry:
    grid = pb.Geometry.FromString(data)
    return Geometry(
        tuple(grid.size_px), tuple(grid.spacing_mm), tuple(grid.origin_mm), tuple(grid.direction)
    )


def encode_frame(frame: Frame, into: pb.Frame) -> None:
    """Fill one message with a whole frame."""
    _encode_header(frame, into)
    into.pixels = bytes(_packed(frame))


def in_chunks(frame: Frame) -> Iterator[bytes]:
    """Yield a frame as serialized messages that carry it in field 15.

    Joining serialized messages merges them, so a carrier's other fields can simply be put in
    front. The pixels are copied once here; through a message object it takes three copies.
    """
    pixels = _packed(frame)
    for start in range(0, len(pixels), CHUNK_BYTES):
        chunk, data = pb.Frame(), pixels[start : start + CHUNK_BYTES]
        if start == 0:
            _encode_header(frame, chunk)
        chunk.more = start + CHUNK_BYTES < len(pixels)
        head = chunk.SerializeToString() + _field_15(len(data))
        yield b"".join((_field_15(len(head) + len(data)), head, data))


def _packed(frame: Frame) -> memoryview:
    pixels = frame.pixels
    if pixels.ndim > frame.geometry.ndim and pixels.strides[1:] != (3, 1):
        # Cut from RGBA or flipped from BGR. Three bytes at a time, copying takes six times as long.
        pixels = np.stack([pixels[..., channel] for channel in range(3)], axis=-1)
    return pixels.ravel().data


def _field_15(length: int) -> bytes:
    """Return the tag of `pixels` in a Frame and of `frame` in its carriers, and a varint length."""
    encoded = bytearray([15 << 3 | 2])
    while length > 127:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes([*encoded, length])


def decode_frame(message: pb.Frame, admit: Callable[[Geometry], None] = lambda _: None) -> Frame:
    """Read a frame that must be whole."""
    frame = None if message.more else Assembler(admit).add(message)
    if frame is None:
        raise InvalidInputError("this frame must come in one message, without `more`")
    return frame


class Assembler:
    """Joins a stream's chunks into frames. `admit` can refuse one before memory is taken for it."""

    def __init__(self, admit: Callable[[Geometry], None] = lambda _: None) -> None:
        self._admit = admit
        self._partial: Frame | None = None
        self._filled = 0
        self._refused = False  # the chunks that are still to come belong to a refused frame

    @property
    def in_progress(self) -> bool:
        return self._partial is not None

    def add(self, chunk: pb.Frame) -> Frame | None:
        """Return the frame that this chunk completes, if any. A bad frame raises once."""
        starts = chunk.HasField("geometry")
        refused, self._refused = self._refused and not starts, chunk.more
        if refused:
            return None
        partial, self._partial = self._partial, None
        data = np.frombuffer(chunk.pixels, np.uint8)
        if starts or partial is None:
            partial, self._filled = self._start(chunk, data), 0
        filled, size = self._filled + data.size, partial.pixels.size
        if filled > size or (filled < size and not chunk.more):
            raise _wrong_length(partial.pixels.shape, filled)
        if chunk.more or not starts:
            partial.pixels.reshape(-1)[self._filled : filled] = data
        self._filled, self._refused = filled, False
        if chunk.more:
            self._partial = partial
            return None
        partial.pixels.flags.writeable = False  # so that a session can keep it without a copy
        return partial

    def _start(self, chunk: pb.Frame, data: Pixels) -> Frame:
        geometry, pose = decode_geometry(chunk.geometry), chunk.probe_to_room
        if len(pose) not in (0, 16):
            raise InvalidInputError(f"probe_to_room needs 16 values, not {len(pose)}")
        self._admit(geometry)
        shape = (*geometry.shape, 3) if chunk.rgb else geometry.shape
        if not chunk.more and data.size != math.prod(shape):
            raise _wrong_length(shape, data.size)
        pixels = np.empty(shape, np.uint8) if chunk.more else data.reshape(shape)
        probe_to_room = np.reshape(pose[:], (4, 4)) if pose else None
        return Frame(pixels, geometry, chunk.captured_at_s, probe_to_room)


def _wrong_length(shape: tuple[int, ...], length: int) -> InvalidInputError:
    return InvalidInputError(
        f"a frame of shape {shape} has {math.prod(shape)} bytes of pixels, not {length}"
    )


def _encode_header(frame: Frame, into: pb.Frame) -> None:
    into.MergeFromString(_as_header(frame.geometry))
    into.rgb = frame.pixels.ndim > frame.geometry.ndim
    into.captured_at_s = frame.captured_at_s
    if frame.probe_to_room is not None:
        into.probe_to_room.extend(np.ravel(frame.probe_to_room).tolist())


@lru_cache(maxsize=256)
def _as_header(geometry: Geometry) -> bytes:
    return pb.Frame(geometry=encode_geometry(geometry)).SerializeToString()
