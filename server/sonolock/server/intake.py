"""Turns a feeder's messages into frames, or into the reasons why they are none."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.result import HoldReason
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.frames import Assembler

CLOCK_SLACK_S = 0.02  # a feeder that maps a scanner's stamps to its own clock may be this far out


@dataclass(slots=True, eq=False)
class Incoming:
    """One frame from the feeder, usable or not."""

    received_at_s: float  # when its first chunk came
    frame_id: int = 0
    sent_at_s: float | None = None
    pose_age_s: float = 0.0
    with_mask: bool = False
    skipped: int = 0  # frames before it that never came whole
    frame: Frame | None = None
    age_s: float = 0.0
    fault: HoldReason | None = None
    detail: str = ""
    complete_at_s: float = 0.0


class Intake:
    """One stream's state between messages."""

    def __init__(self, admit: Callable[[Geometry], None], live: bool) -> None:
        self._assembler, self._live = Assembler(admit), live
        self._current: Incoming | None = None

    def add(self, request: pb.TrackFrameRequest) -> Incoming | None:
        """Return the frame that this message completes or spoils."""
        incoming, chunk = self._current, request.frame
        if incoming is None or chunk.HasField("geometry"):
            skipped = request.skipped + (incoming.skipped + 1 if incoming else 0)
            sent_at_s = request.sent_at_s if request.HasField("sent_at_s") else None
            asked = request.pose_age_s, request.with_mask
            incoming = Incoming(time.monotonic(), request.frame_id, sent_at_s, *asked, skipped)
        try:
            incoming.frame = self._assembler.add(chunk)
            if incoming.frame is None:
                self._current = incoming if self._assembler.in_progress else None
                return None
            if self._live:
                _date(incoming, incoming.frame.captured_at_s)
        except SonolockError as error:
            incoming.fault, incoming.detail = HoldReason.BAD_FRAME, str(error)
        self._current, incoming.complete_at_s = None, time.monotonic()
        return incoming

    def garbled(self, detail: str) -> Incoming:
        """Return what stands for a message that could not be parsed."""
        return Incoming(time.monotonic(), fault=HoldReason.BAD_FRAME, detail=detail)


def _date(incoming: Incoming, captured_at_s: float) -> None:
    """Find a live frame's age when it was sent. An age that is unknown means hold."""
    if incoming.sent_at_s is None or not math.isfinite(incoming.sent_at_s - captured_at_s):
        raise InvalidInputError("a live frame needs sent_at_s, on the clock of captured_at_s")
    incoming.age_s = incoming.sent_at_s - captured_at_s
    if incoming.age_s < -CLOCK_SLACK_S:
        incoming.fault = HoldReason.TIME_LEAPT_AHEAD
        incoming.detail = (
            f"the frame was captured {-incoming.age_s:.3g} s after it was sent; "
            "both times must be on the feeder's monotonic clock"
        )
