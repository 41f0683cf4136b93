"""The envelope of every OpenIGTLink message: header, checksum and metadata."""

import asyncio
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

from fastcrc import crc64

from sonolock.core.errors import InvalidInputError

# Version, type, device name, timestamp in units of 2**-32 s, size of the body, its CRC.
_HEADER = struct.Struct(">H12s20sQQQ")
# Version 2 starts the body with its own size, those of the metadata's index and texts, and an id.
_EXTENSION = struct.Struct(">HHII")
_METADATA_ENTRY = struct.Struct(">HHI")  # size of the key, encoding, size of the value
_TICKS_PER_S = 1 << 32


class ProtocolError(InvalidInputError):
    """A peer sent something that is not valid OpenIGTLink, or is past a limit."""


@dataclass(frozen=True)
class Message:
    """A message whose content is not yet interpreted."""

    kind: str
    device: str
    stamp_s: float  # on the sender's clock; 0 if it gave none
    content: bytes | memoryview
    metadata: Mapping[str, str] = field(default_factory=dict)


def encode(message: Message) -> bytes:
    """Return a message with a version 1 header, which every peer reads, and so no metadata."""
    kind, device = to_field(message.kind, 12), to_field(message.device, 20)
    stamp, body = round(message.stamp_s * _TICKS_PER_S), message.content
    return _HEADER.pack(1, kind, device, stamp, len(body), crc64.ecma_182(body)) + body


async def read_message(reader: asyncio.StreamReader, max_bytes: int) -> Message:
    """Read the next message. After a ProtocolError the stream cannot be trusted again."""
    version, kind, device, stamp, size, crc = _HEADER.unpack(await reader.readexactly(_HEADER.size))
    kind, device = from_field(kind), from_field(device)
    if version not in (1, 2) or not (kind.isascii() and kind.isidentifier()):
        raise ProtocolError("the peer does not speak OpenIGTLink with a version 1 or 2 header")
    if size > max_bytes:
        raise ProtocolError(f"a {kind} message of {size:,} bytes is past the limit, {max_bytes:,}")
    body = memoryview(await reader.readexactly(size))
    if crc64.ecma_182(body) != crc:
        raise ProtocolError(f"a {kind} message failed its CRC check")
    content, metadata = _split_body(body) if version == 2 and size else (body, {})
    return Message(kind, device, stamp / _TICKS_PER_S, content, metadata)


def to_field(text: str, size: int) -> bytes:
    """Cut a text to a field of fixed size, between characters."""
    return text.encode()[:size].decode(errors="ignore").encode()


def from_field(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace").strip()


def _split_body(body: memoryview) -> tuple[memoryview, dict[str, str]]:
    damaged = ProtocolError("a message's metadata does not fit its body")
    if len(body) < _EXTENSION.size:
        raise damaged
    start, index_size, texts_size, _ = _EXTENSION.unpack_from(body)
    end = len(body) - index_size - texts_size
    if not _EXTENSION.size <= start <= end or (index_size and index_size % 8 != 2):
        raise damaged
    at, metadata = end + index_size, {}
    for key_size, _, value_size in _METADATA_ENTRY.iter_unpack(body[end + 2 : at]):
        value_at = at + key_size
        key, at = from_field(bytes(body[at:value_at])), value_at + value_size
        if at > len(body):
            raise damaged
        metadata[key] = from_field(bytes(body[value_at:at]))
    return body[start:end], metadata
