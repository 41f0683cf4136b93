"""A stream's place in a session: the results that wait to be written to it."""

from dataclasses import dataclass

from sonolock.server.intake import Incoming
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.mailbox import Mailbox


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A result, encoded once for all who hear it."""

    result: pb.Result
    made_at_s: float
    answers: Incoming | None = None


class Listener:
    """Keeps only the newest results, so a slow reader costs the session neither time nor memory."""

    def __init__(self, with_frames: bool = False) -> None:
        self.with_frames = with_frames
        self.outbox: Mailbox[Outgoing] = Mailbox(2 if with_frames else 16)
        self.error: Exception | None = None  # what to end the stream with

    def end(self, error: Exception | None = None) -> None:
        self.error = error
        self.outbox.close()
