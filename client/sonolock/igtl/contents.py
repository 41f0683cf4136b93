"""The contents of IMAGE, TRANSFORM, POINT and STRING messages."""

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sonolock.core.frame import Floats, Vector
from sonolock.igtl.messages import ASCII, UTF_8, Message, ProtocolError, from_field, to_field
from sonolock.sources.reader import Samples

# Version, components, scalar type, byte order, coordinates, size, matrix, sub-volume's box.
_IMAGE = struct.Struct(">HBBBB3H48s3H3H")
_SCALARS = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4", 10: "f4", 11: "f8"}
_BIG, _LITTLE = 1, 2
_RAS, _LPS = 1, 2
_POINT = struct.Struct(">64s32s4s3ff20s")  # name, group, colour, position, size, owner
_STRING = struct.Struct(">HH")  # encoding, length


@dataclass(frozen=True, eq=False)
class Image:
    """An image or volume. A 2D image has an axis of length 1, usually z."""

    samples: Samples  # [z, y, x, component]
    px_to_world: Floats  # 4x4, from the centre of the first pixel, in mm
    is_lps: bool = True  # otherwise RAS


@dataclass(frozen=True)
class Point:
    name: str
    position_mm: Vector
    group: str = ""
    radius_mm: float = 0.0
    rgba: bytes = b"\xff\xff\x00\xff"


def decode_image(message: Message) -> Image:
    content = message.content
    if len(content) < _IMAGE.size:
        raise ProtocolError("an IMAGE is shorter than its header")
    _, components, scalar, order, coordinates, *rest = _IMAGE.unpack_from(content)
    size, matrix, part_size = rest[:3], _decode_matrix(rest[3]), rest[7:]
    if scalar not in _SCALARS or not np.isfinite(matrix).all():
        raise ProtocolError("an IMAGE has an unknown pixel type or a position that is not finite")
    if part_size != size:
        raise ProtocolError("an IMAGE holds only a part of its volume; send whole ones")
    dtype = np.dtype((">" if order == _BIG else "<") + _SCALARS[scalar])
    shape = (*size[::-1], components)
    if not 0 < math.prod(shape) * dtype.itemsize == len(content) - _IMAGE.size:
        raise ProtocolError(f"an IMAGE's pixels do not fill its size, {size}")
    matrix[:3, 3] -= _first_to_centre_mm(matrix, size)
    samples = np.frombuffer(content, dtype, offset=_IMAGE.size).reshape(shape)
    return Image(samples, matrix, coordinates == _LPS)


def encode_image(device: str, image: Image, stamp_s: float) -> Message:
    *shape, components = image.samples.shape
    size, matrix, dtype = shape[::-1], image.px_to_world.copy(), image.samples.dtype.str
    matrix[:3, 3] += _first_to_centre_mm(matrix, size)
    scalar = next(code for code, name in _SCALARS.items() if name == dtype[1:])
    layout = (1, components, scalar, _BIG if dtype[0] == ">" else _LITTLE)
    coordinates = _LPS if image.is_lps else _RAS
    header = _IMAGE.pack(*layout, coordinates, *size, _encode_matrix(matrix), 0, 0, 0, *size)
    return Message("IMAGE", device, stamp_s, header + image.samples.tobytes())


def decode_transform(message: Message) -> Floats:
    if len(message.content) != 48:
        raise ProtocolError(f"a TRANSFORM has 48 bytes, not {len(message.content)}")
    return _decode_matrix(message.content)


def encode_transform(device: str, matrix: Floats, stamp_s: float) -> Message:
    return Message("TRANSFORM", device, stamp_s, _encode_matrix(matrix))


def decode_points(message: Message) -> list[Point]:
    if len(message.content) % _POINT.size:
        raise ProtocolError(f"a POINT message's size is not a multiple of {_POINT.size} bytes")
    return [
        Point(from_field(name), (x, y, z), from_field(group), radius_mm, rgba)
        for name, group, rgba, x, y, z, radius_mm, _ in _POINT.iter_unpack(message.content)
    ]


def encode_points(device: str, points: Iterable[Point], stamp_s: float) -> Message:
    elements = (
        _POINT.pack(
            to_field(p.name, 64), to_field(p.group, 32), p.rgba, *p.position_mm, p.radius_mm, b""
        )
        for p in points
    )
    content = b"".join(elements)
    # 3D Slicer drops a message with an empty body, and would go on showing the previous points.
    return Message("POINT", device, stamp_s, content, {} if content else {"Points": "0"})


def decode_string(message: Message) -> str:
    text = bytes(message.content[_STRING.size :])
    if len(message.content) < _STRING.size or _STRING.unpack_from(message.content)[1] > len(text):
        raise ProtocolError("a STRING is shorter than its stated length")
    return from_field(text[: _STRING.unpack_from(message.content)[1]])


def encode_string(device: str, text: str, stamp_s: float) -> Message:
    raw = to_field(text, 0xFFFF)
    header = _STRING.pack(ASCII if raw.isascii() else UTF_8, len(raw))
    return Message("STRING", device, stamp_s, header + raw)


def _first_to_centre_mm(matrix: Floats, size: list[int]) -> Floats:
    """On the wire, an image's position is that of its centre."""
    return matrix[:3, :3] @ [(n - 1) / 2 for n in size]


def _decode_matrix(raw: bytes | memoryview) -> Floats:
    matrix = np.eye(4)
    matrix[:3] = np.reshape(struct.unpack(">12f", raw), (4, 3)).T
    return matrix


def _encode_matrix(matrix: Floats) -> bytes:
    return matrix[:3].T.astype(">f4").tobytes()
