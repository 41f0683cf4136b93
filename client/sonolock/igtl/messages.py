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
DEVICE_BYTES = 20
ASCII, UTF_8 = 3, 106  # the protocol's numbers for the encodings of text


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
    header_version: int = 1  # with which it was received

    def is_from(self, device: str) -> bool:
        """Compare a name with this one, which the header may have cut short."""
        # Plus puts the whole name in the metadata, if the header's version allows for any.
        if whole := self.metadata.get("IGTL_DEVICE_NAME"):
            return device in (whole, self.device)
        return self.device == from_field(to_field(device, DEVICE_BYTES))


def encode(message: Message, max_version: int = 1) -> bytes:
    """Return a message's bytes. Its metadata is left out unless the peer reads version 2."""
    kind, device = to_field(message.kind, 12), to_field(message.device, DEVICE_BYTES)
    version = max_version if message.metadata else 1
    stamp = round(message.stamp_s * _TICKS_PER_S)
    body = _join_body(message) if version == 2 else message.content
    return _HEADER.pack(version, kind, device, stamp, len(body), crc64.ecma_182(body)) + body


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
    return Message(kind, device, stamp / _TICKS_PER_S, content, metadata, version)


def to_field(text: str, size: int) -> bytes:
    """Cut a text to a field of fixed size, between characters."""
    return text.encode()[:size].decode(errors="ignore").encode()


def from_field(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace").strip()


def _join_body(message: Message) -> bytes:
    pairs = [(key.encode(), value.encode()) for key, value in message.metadata.items()]
    entries = (_METADATA_ENTRY.pack(len(key), UTF_8, len(value)) for key, value in pairs)
    index = struct.pack(">H", len(pairs)) + b"".join(entries)
    texts = b"".join(key + value for key, value in pairs)
    extension = _EXTENSION.pack(_EXTENSION.size, len(index), len(texts), 0)
    return extension + message.content + index + texts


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
