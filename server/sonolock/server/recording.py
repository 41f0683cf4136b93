"""The recording's format: MCAP without chunks, so that any prefix of a file can be read."""

import hashlib
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError, Message
from mcap import records
from mcap.exceptions import EndOfFile, McapError
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, Writer

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame
from sonolock.core.journal import EntryKind, JournalEntry
from sonolock.core.result import HoldReason, Result
from sonolock.v1 import recording_pb2, tracking_pb2
from sonolock.v1.recording_pb2 import Event, RecordingHeader
from sonolock.wire.frames import Assembler, in_chunks
from sonolock.wire.results import decode_result

VERSION = 1
_MAX_RECORD_BYTES = 256 << 20
_TOPICS: dict[str, type[Message]] = {
    "/header": RecordingHeader,
    "/frames": tracking_pb2.Frame,
    "/events": Event,
    "/results": tracking_pb2.Result,
}


class RecordingWriter:
    """Appends one session's steps to a file."""

    def __init__(self, file: BinaryIO, header: RecordingHeader) -> None:
        self._mcap = mcap = Writer(file, compression=CompressionType.NONE, use_chunking=False)
        self._utc_offset_s = header.opened_utc_s - header.opened_at_s
        mcap.start()
        schema = FileDescriptorSet()
        for module in (tracking_pb2, recording_pb2):
            module.DESCRIPTOR.CopyToProto(schema.file.add())
        self._channels = {"/journal": mcap.register_channel("/journal", "json", 0)}
        for topic, kind in _TOPICS.items():
            name, data = kind.DESCRIPTOR.full_name, schema.SerializeToString()
            schema_id = mcap.register_schema(name, "protobuf", data)
            self._channels[topic] = mcap.register_channel(topic, "protobuf", schema_id)
        self._add("/header", header.opened_at_s, header.SerializeToString())

    def step(self, event: Event, frame: Frame | None, result: tracking_pb2.Result | None) -> None:
        for chunk in in_chunks(frame, carried=False) if frame else ():
            self._add("/frames", event.at_s, chunk)
        self._add("/events", event.at_s, event.SerializeToString())
        if result is not None:
            self._add("/results", event.at_s, result.SerializeToString())

    def journal(self, entry: JournalEntry) -> None:
        self._add("/journal", entry.monotonic_s, json.dumps(asdict(entry)).encode())

    def __enter__(self) -> "RecordingWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._mcap.finish()  # type: ignore[no-untyped-call]

    def _add(self, topic: str, at_s: float, data: bytes) -> None:
        utc_ns = round((at_s + self._utc_offset_s) * 1e9)
        self._mcap.add_message(self._channels[topic], utc_ns, data, utc_ns)


@dataclass
class Step:
    """One event of a recording, with what belongs to it."""

    offset: int  # where `Recording.steps` can start to read it again
    event: Event = field(default_factory=Event)
    frame: Frame | None = None  # of a frame or a seed
    result: Result | None = None


@dataclass(frozen=True)
class Coverage:
    """The time that a recording covers. It tells nothing of any other time."""

    start_utc_s: float  # when the session was opened
    end_utc_s: float  # of the last result that was written whole
    is_complete: bool  # whether that result is the one that closed the session

    def describe_end(self, zone: tzinfo | None = None) -> str:
        end = datetime.fromtimestamp(self.end_utc_s, zone).astimezone(zone)
        when = f"{end.date()} {end.time().isoformat('milliseconds')} {end:%Z}"
        if self.is_complete:
            return f"The recording ends with the session, at {when}."
        return (
            f"The recording stops before the session's end, at {when}, as when the server is "
            "killed, cannot write or is still writing. Nothing is known of the time after that."
        )


class Recording:
    """Reads a recording in constant memory, also one that is still growing or was cut off.

    It reads the file only as far as it went when it was opened, so that the steps, the journal,
    the coverage and the hash all describe the same bytes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._size_bytes = path.stat().st_size
        self._last_result_offset = 0  # the furthest that has been read so far
        self._topics: dict[int, str] = {}
        with self._reading():
            topic, data, self._start = next(self._messages(0), ("", b"", 0))
            if topic != "/header":
                raise InvalidInputError(f"{path} is not a Sonolock recording")
            self.header = RecordingHeader.FromString(data)
        if self.header.version != VERSION:
            raise InvalidInputError(
                f"{path} has version {self.header.version}; this build reads version {VERSION}"
            )

    def utc_s(self, at_s: float) -> float:
        """Convert from the server's monotonic clock to seconds since 1970."""
        return at_s - self.header.opened_at_s + self.header.opened_utc_s

    @cached_property
    def coverage(self) -> Coverage:
        """Finding the end reads whatever part of the file `steps` has not yet read."""
        end_s, is_complete = self.header.opened_at_s, False
        for step in self.steps(self._last_result_offset, with_frames=False):
            if step.result:
                end_s, is_complete = step.event.at_s, step.event.HasField("close")
        return Coverage(self.header.opened_utc_s, self.utc_s(end_s), is_complete)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.path.open("rb") as file:
            while data := file.read(min(1 << 20, self._size_bytes - file.tell())):
                digest.update(data)
        return digest.hexdigest()

    def steps(self, offset: int = 0, with_frames: bool = True) -> Iterator[Step]:
        """Yield the events in order, from the start or from an earlier step's offset."""
        step, assembler = Step(offset or self._start), Assembler()
        with self._reading():
            for topic, data, end in self._messages(step.offset):
                if topic == "/frames" and with_frames:
                    step.frame = assembler.add(tracking_pb2.Frame.FromString(data))
                elif topic == "/events":
                    step.event = Event.FromString(data)
                elif topic == "/results":
                    step.result = decode_result(tracking_pb2.Result.FromString(data))
                    self._last_result_offset = max(self._last_result_offset, step.offset)
                kind = step.event.WhichOneof("kind")
                # These kinds of event are whole only with the result that follows them.
                if step.result or kind not in (None, "frame", "rejection", "tick", "close"):
                    yield step
                    step = Step(end)

    def journal(self) -> Iterator[JournalEntry]:
        """Yield the server's journal for the time that the recording covers."""
        end_utc_s = self.coverage.end_utc_s
        with self._reading():
            for topic, data, _ in self._messages(self._start):
                if topic == "/journal":
                    entry = json.loads(data)
                    entry["kind"] = EntryKind(entry["kind"])
                    entry["reasons"] = tuple(map(HoldReason, entry["reasons"]))
                    if self.utc_s(entry["monotonic_s"]) <= end_utc_s:
                        yield JournalEntry(**entry)

    def _messages(self, offset: int) -> Iterator[tuple[str, bytes, int]]:
        """Yield each whole message's topic, its data, and the offset of its end."""
        with self.path.open("rb") as file:
            file.seek(offset)
            reader = StreamReader(file, offset > 0, record_size_limit=_MAX_RECORD_BYTES)
            try:
                for record in reader.records:
                    if file.tell() > self._size_bytes:
                        return
                    if isinstance(record, records.Channel):
                        self._topics[record.id] = record.topic
                    elif isinstance(record, records.Message):
                        yield self._topics[record.channel_id], record.data, file.tell()
            except (EndOfFile, struct.error):
                return  # the server was killed, or is still writing

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InvalidInputError:
            raise
        except (McapError, DecodeError, ValueError, KeyError, TypeError) as error:
            raise InvalidInputError(
                f"{self.path} is damaged, or is not a recording: {error}"
            ) from None
