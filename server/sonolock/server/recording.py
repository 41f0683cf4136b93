"""Reads a recording: one session's events, frames, results and journal, in an MCAP file."""

import hashlib
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from mcap.exceptions import McapError

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.journal import EntryKind, JournalEntry
from sonolock.core.result import HoldReason, Result
from sonolock.server.container import ContainerReader
from sonolock.server.contents import Contents, is_request, read_indexes
from sonolock.server.packing import Unpacker
from sonolock.v1 import tracking_pb2
from sonolock.v1.recording_pb2 import Event, PackedPixels, RecordingHeader
from sonolock.wire.frames import Assembler, decode_geometry
from sonolock.wire.results import decode_result

VERSION = 2


@dataclass
class Step:
    """One event of a recording, with what belongs to it."""

    offset: int  # where `Recording.steps` can start to read it again
    event: Event = field(default_factory=Event)
    frame: Frame | None = None  # of a frame or a seed
    result: Result | None = None
    geometry: Geometry | None = None  # of the frame, also when that is not read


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
    """Reads a recording of any version, also one that is still growing or was cut off.

    It reads the file only as far as it went when it was opened, so that the steps, the journal,
    the coverage and the hash all describe the same time.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._size_bytes = path.stat().st_size
        self._topics: dict[int, str] = {}
        self._unpacker = Unpacker(self._packed_pixels)
        with self._reading() as reader:
            first = next(reader.messages(0), None)
            if first is None or first.topic != "/header":
                raise InvalidInputError(f"{path} is not a Sonolock recording")
            self.header, self._start = RecordingHeader.FromString(first.data), first.end
        if not 1 <= self.header.version <= VERSION:
            raise InvalidInputError(
                f"{path} has version {self.header.version}; this build reads 1 to {VERSION}"
            )

    def utc_s(self, at_s: float) -> float:
        """Convert from the server's monotonic clock to seconds since 1970."""
        return at_s - self.header.opened_at_s + self.header.opened_utc_s

    @cached_property
    def contents(self) -> Contents:
        with self._reading() as reader:
            return Contents(read_indexes(reader, self._start))

    @cached_property
    def coverage(self) -> Coverage:
        start_utc_s = self.header.opened_utc_s
        if not self.contents.offsets:
            return Coverage(start_utc_s, start_utc_s, is_complete=False)
        last = next(self.steps(self.contents.offsets[-1], with_frames=False)).event
        return Coverage(start_utc_s, self.utc_s(last.at_s), last.HasField("close"))

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.path.open("rb") as file:
            while data := file.read(min(1 << 20, self._size_bytes - file.tell())):
                digest.update(data)
        return digest.hexdigest()

    def steps(self, offset: int = 0, with_frames: bool = True) -> Iterator[Step]:
        """Yield the events in order, from the start or from an earlier step's offset."""
        step, assembler, pixels_offset = Step(offset or self._start), Assembler(), 0
        with self._reading() as reader:
            for message in reader.messages(step.offset, unread=("/pixels", "/journal", "/index")):
                if message.topic == "/pixels":
                    pixels_offset = message.offset
                elif message.topic == "/frames":
                    frame = tracking_pb2.Frame.FromString(message.data)
                    step.geometry = step.geometry or decode_geometry(frame.geometry)
                    if with_frames and self.header.version == 1:
                        step.frame = assembler.add(frame)
                    elif with_frames:
                        step.frame = self._unpacked(frame, step.geometry, pixels_offset)
                elif message.topic == "/events":
                    step.event = Event.FromString(message.data)
                elif message.topic == "/results":
                    step.result = decode_result(tracking_pb2.Result.FromString(message.data))
                if step.result or is_request(step.event):
                    yield step
                    step = Step(message.end)
            if step.offset < self.contents.end:
                raise ValueError(f"it cannot be read past byte {step.offset}")

    def requests(self) -> Iterator[Event]:
        """Yield the control calls, the refused ones too, and read nothing between them."""
        for offset in self.contents.request_offsets:
            yield next(self.steps(offset, with_frames=False)).event

    def journal(self) -> Iterator[JournalEntry]:
        """Yield the server's journal for the time that the recording covers."""
        end_utc_s = self.coverage.end_utc_s
        with self._reading() as reader:
            for index in read_indexes(reader, self._start):
                for entry in map(json.loads, map(bytes.decode, index.journal)):
                    entry["kind"] = EntryKind(entry["kind"])
                    entry["reasons"] = tuple(map(HoldReason, entry["reasons"]))
                    if self.utc_s(entry["monotonic_s"]) <= end_utc_s:
                        yield JournalEntry(**entry)

    def _unpacked(self, bare: tracking_pb2.Frame, geometry: Geometry, offset: int) -> Frame:
        pixels = self._unpacker.unpack(offset, geometry, bare.rgb)
        pose = np.reshape(bare.probe_to_room[:], (4, 4)) if bare.probe_to_room else None
        return Frame(pixels, geometry, bare.captured_at_s, pose)

    def _packed_pixels(self, offset: int) -> PackedPixels:
        with self._reading() as reader:
            message = next(reader.messages(offset), None)
            if message is None or message.topic != "/pixels":
                raise ValueError(f"there are no pixels at byte {offset}")
            return PackedPixels.FromString(message.data)

    @contextmanager
    def _reading(self) -> Iterator[ContainerReader]:
        try:
            with self.path.open("rb") as file:
                yield ContainerReader(file, self._size_bytes, self._topics)
        except InvalidInputError:
            raise
        except (McapError, DecodeError, struct.error, ValueError, KeyError, TypeError) as error:
            raise InvalidInputError(
                f"{self.path} is damaged, or is not a recording: {error}"
            ) from None
