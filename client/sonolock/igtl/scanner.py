"""The connection to a scanner, such as a PlusServer: always redialled, and never backlogged."""

import asyncio
import logging
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from sonolock.core.errors import InvalidInputError
from sonolock.core.result import HoldReason
from sonolock.igtl.hub import split_address
from sonolock.igtl.messages import Message, ProtocolError, read_message
from sonolock.igtl.scans import Poses, Scan, ScanMaker
from sonolock.igtl.settings import BridgeSettings
from sonolock.session.timeline import Arrival, Timeline
from sonolock.wire.mailbox import Mailbox

MAX_MESSAGE_BYTES = 256 << 20
REDIAL_S = 0.5
IDLE_S = 10.0  # a pulled cable never closes the connection
POSE_WAIT_S = 0.005  # Plus may send a frame's pose just after the frame
_FRAMES_TO_MEASURE = 8

log = logging.getLogger(__name__)


class Fault(NamedTuple):
    """A reason to hold that the service cannot see."""

    reason: HoldReason
    detail: str
    disarms: bool = False


class _Received(NamedTuple):
    message: Message
    received_s: float
    captured_at_s: float


class Scanner:
    """`run` listens to the scanner, and `next_scan` returns the newest frame not yet taken."""

    def __init__(self, settings: BridgeSettings, on_fault: Callable[[Fault], None]) -> None:
        self.period_s = 1 / settings.fps if settings.fps else None
        self.dropped = 0
        self._settings, self._on_fault = settings, on_fault
        self._address = split_address(settings.scanner)
        self._maker, self._poses, self._timeline = ScanMaker(settings), Poses(), Timeline()
        self._newest: Mailbox[_Received] = Mailbox()
        self._pose_came = asyncio.Event()
        self._image_name = settings.image_name
        self._heard: set[str] = set()
        self._first_times_s: list[float] = []

    async def run(self) -> None:
        while True:
            try:
                await self._listen()
            except ProtocolError as error:
                cause = str(error)
            except TimeoutError:
                cause = f"nothing came for {IDLE_S:g} s"
            except EOFError:
                cause = "it closed the connection"
            except OSError as error:
                cause = "it is not listening" if isinstance(error, ConnectionError) else str(error)
            self._newest.take()
            self._poses = Poses()
            self._timeline.restart()
            detail = f"no images from the scanner at {self._settings.scanner}: {cause}"
            self._on_fault(Fault(HoldReason.SILENCE, detail, disarms=True))
            await asyncio.sleep(REDIAL_S)

    async def next_scan(self) -> Scan:
        while True:
            message, received_s, captured_at_s = await anext(self._newest)
            try:
                scan = self._maker.make(message, captured_at_s)
            except InvalidInputError as error:
                self._on_fault(Fault(HoldReason.BAD_FRAME, str(error)))
                continue
            if self._settings.pose_name:
                await self._await_pose(message.stamp_s)
            return self._maker.place(scan, *self._poses.nearest(message.stamp_s, received_s))

    async def _listen(self) -> None:
        async with asyncio.timeout(IDLE_S):
            reader, writer = await asyncio.open_connection(*self._address, limit=1 << 22)
        try:
            while True:
                async with asyncio.timeout(IDLE_S):
                    message = await read_message(reader, MAX_MESSAGE_BYTES)
                self._take(message, time.monotonic())
        finally:
            writer.transport.abort()

    def _take(self, message: Message, received_s: float) -> None:
        if message.kind not in ("IMAGE", "TRANSFORM"):
            return
        if (name := f"{message.kind} {message.device!r}") not in self._heard and len(
            self._heard
        ) < 32:
            self._heard.add(name)
            log.info("the scanner sends %s", name)
        if message.kind == "TRANSFORM":
            if message.device == self._settings.pose_name:
                self._poses.add(message, received_s)
                self._pose_came.set()
            return
        if self._image_name is None:
            self._image_name = message.device
        if message.device == self._image_name:
            self._take_image(message, received_s)

    def _take_image(self, message: Message, received_s: float) -> None:
        # The scanner's clock is not ours. Its stamps say how much later than usual a frame came.
        stamp_s = message.stamp_s or received_s
        timing = self._timeline.judge(stamp_s, Arrival(received_s), self.period_s or 0.0)
        if timing.fault:
            detail = "the scanner's timestamps do not advance in real time"
            self._on_fault(Fault(timing.fault, detail))
            return
        if timing.stepped:
            self._on_fault(Fault(HoldReason.DISARMED, "the scanner's clock was set", disarms=True))
        if self.period_s is None:
            self._first_times_s.append(stamp_s)
            if len(self._first_times_s) == _FRAMES_TO_MEASURE:
                steps_s = (b - a for a, b in pairwise(self._first_times_s))
                self.period_s = max(statistics.median(steps_s), 0.001)
        received = _Received(message, received_s, received_s - timing.age_s)
        self.dropped += self._newest.put(received) is not None

    async def _await_pose(self, stamp_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(POSE_WAIT_S):
                while not self._poses.has_reached(stamp_s):
                    self._pose_came.clear()
                    await self._pose_came.wait()
                    if not stamp_s:
                        break
