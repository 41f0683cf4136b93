"""MCAP files that have chunks and an index, and yet lose no message when their writer is killed.

The library's writer keeps a chunk in memory until it is full. Here an empty chunk is written
first, and messages follow it one by one, which is valid MCAP at every step. Closing the chunk only
rewrites its head, so that it takes them in. That needs the chunks to be uncompressed.
"""

import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from mcap import records
from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

_RECORD = struct.Struct("<BQ")  # the opcode, and the length of the rest
_CHUNK = struct.Struct("<QQQIIQ")  # first and last time, size, CRC, a codec's name length, size
_MESSAGE = struct.Struct("<HIQQ")  # the channel, a sequence number, and two times
_CHUNK_HEAD_BYTES = _RECORD.size + _CHUNK.size


class Topic(NamedTuple):
    """How a topic's messages are encoded. JSON needs no schema."""

    encoding: str
    schema_name: str = ""
    schema: bytes = b""


class ContainerWriter:
    """Every call leaves the file readable, once it is flushed."""

    def __init__(self, file: BinaryIO, topics: Mapping[str, Topic]) -> None:
        self._file = file
        self._ids = {name: number for number, name in enumerate(topics, 1)}
        self._schemas = [
            records.Schema(self._ids[name], topic.schema, topic.encoding, topic.schema_name)
            for name, topic in topics.items()
            if topic.schema
        ]
        self._channels = [
            records.Channel(number, name, topic.encoding, {}, number if topic.schema else 0)
            for number, (name, topic) in enumerate(topics.items(), 1)
        ]
        self._chunks: list[records.ChunkIndex] = []
        self._counts: Counter[int] = Counter()
        self._messages: dict[int, list[tuple[int, int]]] = defaultdict(list)  # of the open chunk
        self._chunk_offset = self._crc = self.offset = 0
        header = records.Header(profile="", library="sonolock")
        self._write(MCAP0_MAGIC + _serialized([header, *self._schemas, *self._channels]))

    @property
    def chunk_bytes(self) -> int:
        return self.offset - self._chunk_offset - _CHUNK_HEAD_BYTES if self._messages else 0

    def add(self, topic: str, utc_ns: int, data: bytes) -> int:
        """Append a message, and return the offset of its record."""
        if not self._messages:
            self._chunk_offset, self._crc = self.offset, 0
            self._write(_chunk_head(0, 0, 0, 0))
        channel, offset = self._ids[topic], self.offset
        place = offset - self._chunk_offset - _CHUNK_HEAD_BYTES
        self._messages[channel].append((utc_ns, place))
        self._counts[channel] += 1
        head = _RECORD.pack(Opcode.MESSAGE, _MESSAGE.size + len(data))
        for part in (head + _MESSAGE.pack(channel, 0, utc_ns, utc_ns), data):
            self._crc = zlib.crc32(part, self._crc)
            self._write(part)
        return offset

    def close_chunk(self) -> None:
        size = self.chunk_bytes
        times_ns = [utc_ns for messages in self._messages.values() for utc_ns, _ in messages]
        self._file.seek(self._chunk_offset)
        self._file.write(_chunk_head(min(times_ns), max(times_ns), size, self._crc))
        self._file.seek(end := self.offset)
        index_offsets = {}
        for channel, messages in self._messages.items():
            index_offsets[channel] = self.offset
            self._write(_serialized([records.MessageIndex(channel, sorted(messages))]))
        self._messages.clear()
        self._chunks.append(
            records.ChunkIndex(
                chunk_start_offset=self._chunk_offset,
                chunk_length=_CHUNK_HEAD_BYTES + size,
                compression="",
                compressed_size=size,
                uncompressed_size=size,
                message_start_time=min(times_ns),
                message_end_time=max(times_ns),
                message_index_offsets=index_offsets,
                message_index_length=self.offset - end,
            )
        )

    def finish(self) -> None:
        """Write the summary, by which other programs find their way in the file."""
        self.close_chunk()
        self._write(_serialized([records.DataEnd(0)]))
        statistics = records.Statistics(
            attachment_count=0,
            metadata_count=0,
            schema_count=len(self._schemas),
            channel_count=len(self._channels),
            chunk_count=len(self._chunks),
            message_count=self._counts.total(),
            channel_message_counts=self._counts,
            message_start_time=min(chunk.message_start_time for chunk in self._chunks),
            message_end_time=max(chunk.message_end_time for chunk in self._chunks),
        )
        footer = records.Footer(summary_start=self.offset, summary_offset_start=0, summary_crc=0)
        summary = [*self._schemas, *self._channels, statistics, *self._chunks, footer]
        self._write(_serialized(summary) + MCAP0_MAGIC)

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self.offset += len(data)


def _chunk_head(first_ns: int, last_ns: int, size: int, crc: int) -> bytes:
    head = _RECORD.pack(Opcode.CHUNK, _CHUNK.size + size)
    return head + _CHUNK.pack(first_ns, last_ns, size, crc, 0, size)


def _serialized(some: Iterable[records.McapRecord]) -> bytes:
    builder = RecordBuilder()
    for record in some:
        record.write(builder)
    return bytes(builder.end())  # type: ignore[no-untyped-call]


class Message(NamedTuple):
    """A message, with the offsets at which its record starts and ends."""

    topic: str
    data: bytes
    offset: int
    end: int


class ContainerReader:
    """Reads the first `size_bytes` of a file, with chunks or without, whole or cut off anywhere.

    The library's readers load every message and chunk that they pass. This one steps over them.
    """

    def __init__(self, file: BinaryIO, size_bytes: int, topics: dict[int, str]) -> None:
        """`topics` names the channels. Those that are met on the way are added to it."""
        self._file, self._size_bytes, self._topics = file, size_bytes, topics

    def messages(self, offset: int, unread: Collection[str] = ()) -> Iterator[Message]:
        """Yield the whole messages from an offset on. Those of `unread` topics have no data."""
        file = self._file
        if offset == 0:
            file.seek(0)
            if file.read(offset := len(MCAP0_MAGIC)) != MCAP0_MAGIC:
                return
        while record := self._record(offset):
            opcode, end = record
            if opcode == Opcode.CHUNK:  # stepping into it is the same whether it is open or closed
                if (end := offset + _CHUNK_HEAD_BYTES) > self._size_bytes:
                    return
                if _CHUNK.unpack(self._read(_CHUNK.size))[4]:
                    raise ValueError("another program has compressed it; open the server's file")
            elif end > self._size_bytes:
                return
            elif opcode == Opcode.CHANNEL:
                channel = records.Channel.read(ReadDataStream(file))
                self._topics[channel.id] = channel.topic
            elif opcode == Opcode.MESSAGE:
                topic = self._topics[_MESSAGE.unpack(self._read(_MESSAGE.size))[0]]
                data_bytes = 0 if topic in unread else end - offset - _RECORD.size - _MESSAGE.size
                yield Message(topic, self._read(max(0, data_bytes)), offset, end)
            offset = end

    def chunk_openers(self) -> Iterator[Message]:
        """Yield the first message of each chunk, and read nothing else of it."""
        offset = len(MCAP0_MAGIC)
        while (record := self._record(offset)) and record[0] != Opcode.MESSAGE:
            if record[0] == Opcode.CHUNK and (first := next(self.messages(offset), None)):
                yield first
            offset = record[1]

    def _record(self, offset: int) -> tuple[int, int] | None:
        """Return the opcode and the end of a record, or None where the data stops."""
        if offset + _RECORD.size > self._size_bytes:
            return None
        self._file.seek(offset)
        opcode, length = _RECORD.unpack(self._read(_RECORD.size))
        # No opcode is zero. A power cut can leave zeros in place of a file's last bytes.
        return None if opcode in (0, Opcode.DATA_END) else (opcode, offset + _RECORD.size + length)

    def _read(self, count: int) -> bytes:
        if len(data := self._file.read(count)) < count:
            raise ValueError("it has been cut short since it was opened")
        return data
