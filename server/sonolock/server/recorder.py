"""Writes a recording."""

import json
from dataclasses import asdict
from typing import BinaryIO

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import Message

from sonolock.core.frame import Frame
from sonolock.core.journal import JournalEntry
from sonolock.server.container import ContainerWriter, Topic
from sonolock.server.contents import note_step
from sonolock.server.packing import Packer
from sonolock.server.recording import VERSION
from sonolock.v1 import recording_pb2, tracking_pb2
from sonolock.v1.recording_pb2 import Event, Index, PackedPixels, RecordingHeader
from sonolock.wire.frames import encode_geometry

# Opening a recording reads a little of every chunk, and other programs load whole ones.
CHUNK_BYTES = 16 << 20
_MESSAGES: dict[str, type[Message]] = {
    "/header": RecordingHeader,
    "/pixels": PackedPixels,
    "/frames": tracking_pb2.Frame,
    "/events": Event,
    "/results": tracking_pb2.Result,
    "/index": Index,
}


class Recorder:
    """Appends one session's steps to a file."""

    def __init__(self, file: BinaryIO, header: RecordingHeader) -> None:
        self._container = ContainerWriter(file, _topics())
        self._utc_offset_s = header.opened_utc_s - header.opened_at_s
        self._packer, self._pixels_offset = Packer(), 0
        stamped = RecordingHeader()
        stamped.CopyFrom(header)
        stamped.version = VERSION
        self._add("/header", header.opened_at_s, stamped.SerializeToString())
        self._index = Index(start=self._container.offset, end=self._container.offset)

    def step(
        self,
        event: Event,
        frame: Frame | None,
        result: tracking_pb2.Result | None,
        hurry: bool = False,
    ) -> None:
        """With `hurry`, the frame takes less time to write and more room."""
        if frame:
            packed = self._packer.pack(frame, self._pixels_offset, hurry)
            self._pixels_offset = self._add("/pixels", event.at_s, packed.SerializeToString())
            self._add("/frames", event.at_s, _without_pixels(frame).SerializeToString())
        self._add("/events", event.at_s, event.SerializeToString())
        if result is not None:
            self._add("/results", event.at_s, result.SerializeToString())
        note_step(self._index, event, end := self._container.offset)
        if self._container.chunk_bytes >= CHUNK_BYTES:
            self._container.close_chunk()
            self._add("/index", event.at_s, self._index.SerializeToString())
            self._index = Index(start=end, end=end)

    def journal(self, entry: JournalEntry) -> None:
        self._index.journal.append(line := json.dumps(asdict(entry)).encode())
        self._add("/journal", entry.monotonic_s, line)

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._container.finish()

    def _add(self, topic: str, at_s: float, data: bytes) -> int:
        return self._container.add(topic, round((at_s + self._utc_offset_s) * 1e9), data)


def _without_pixels(frame: Frame) -> tracking_pb2.Frame:
    return tracking_pb2.Frame(
        geometry=encode_geometry(frame.geometry),
        rgb=frame.pixels.ndim > frame.geometry.ndim,
        captured_at_s=frame.captured_at_s,
        probe_to_room=() if frame.probe_to_room is None else frame.probe_to_room.ravel().tolist(),
    )


def _topics() -> dict[str, Topic]:
    files = FileDescriptorSet()
    for module in (tracking_pb2, recording_pb2):
        module.DESCRIPTOR.CopyToProto(files.file.add())
    schema = files.SerializeToString()
    return {"/journal": Topic("json")} | {
        topic: Topic("protobuf", kind.DESCRIPTOR.full_name, schema)
        for topic, kind in _MESSAGES.items()
    }
