"""Where each step of a recording is, found without reading the recording through."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from sonolock.server.container import ContainerReader
from sonolock.v1.recording_pb2 import Event, Index

_ANSWERED = "frame", "rejection", "tick", "close"


def is_request(event: Event) -> bool:
    """Whether an event is a whole step. Any other is whole only with the result that follows it."""
    return event.WhichOneof("kind") not in (None, *_ANSWERED)


def note_step(index: Index, event: Event, end: int) -> None:
    """Add the step that follows the index's last, and ends at this offset."""
    if is_request(event):
        index.request_offsets.append(index.end)
    else:
        index.result_offsets.append(index.end)
        index.result_times_s.append(event.at_s)
        index.result_has_frame.append(event.HasField("frame"))
    index.end = end


def read_indexes(reader: ContainerReader, start: int) -> Iterator[Index]:
    """Yield the indexes that are stored, and then make one for the rest of the file.

    The rest is the last chunk, whether the file is finished, still growing or was cut off. In
    version 1 it is the whole file.
    """
    for opener in reader.chunk_openers():
        if opener.topic == "/index" and (index := Index.FromString(opener.data)).start == start:
            yield index
            start = index.end
    index, event = Index(start=start, end=start), Event()
    for message in reader.messages(start, unread=("/pixels", "/frames", "/results", "/index")):
        if message.topic == "/journal":
            index.journal.append(message.data)
        elif message.topic == "/events":
            event = Event.FromString(message.data)
        if message.topic == "/results" or is_request(event):
            note_step(index, event, message.end)
            event = Event()
    yield index


class Contents:
    """The results, numbered from 0, with 17 bytes for each, and the requests between them."""

    def __init__(self, indexes: Iterable[Index]) -> None:
        self.offsets, self.request_offsets = array("Q"), array("Q")
        self.times_s = array("d")  # on the server's clock
        self._has_frame = bytearray()
        for index in indexes:
            self.offsets.extend(index.result_offsets)
            self.times_s.extend(index.result_times_s)
            self._has_frame.extend(index.result_has_frame)
            self.request_offsets.extend(index.request_offsets)
            self.end = index.end
        if not len(self.offsets) == len(self.times_s) == len(self._has_frame):
            raise ValueError("its index does not add up")

    def first_from(self, at_s: float) -> int:
        """Return the first result at or after a time. It is past the last if there is none."""
        return bisect_left(self.times_s, at_s)

    def in_force(self, at_s: float) -> int:
        """Return the last result at or before a time, or the first if there is none."""
        return max(0, bisect_right(self.times_s, at_s) - 1)

    @property
    def first_frame(self) -> int | None:
        """The first result that answers a readable frame."""
        return self._has_frame.find(1) if 1 in self._has_frame else None

    def last_frame(self, number: int) -> int | None:
        """Return the last result up to this one that answers a readable frame."""
        found = self._has_frame.rfind(1, 0, number + 1)
        return found if found >= 0 else None
