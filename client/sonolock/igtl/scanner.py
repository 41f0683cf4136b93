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
from sonolock.igtl.messages import DEVICE_BYTES, Message, ProtocolError, read_message
from sonolock.igtl.scans import Poses, Scan, ScanMaker
from sonolock.igtl.settings import BridgeSettings
from sonolock.session.timeline import Arrival, Timeline
from sonolock.wire.mailbox import Mailbox

MAX_MESSAGE_BYTES = 256 << 20
REDIAL_S = 0.5
# A pulled cable never closes the connection. Only images count against this limit, because an
# idle PlusServer goes on sending STATUS messages.
IDLE_S = 10.0
POSE_WAIT_S = 0.005  # Plus may send a frame's pose just after the frame
_FRAMES_TO_MEASURE = 8
_MAX_ANNOUNCED = 32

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
        self.maker, self._poses, self._timeline = ScanMaker(settings), Poses(), Timeline()
        self._newest: Mailbox[_Received] = Mailbox()
        self._pose_came = asyncio.Event()
        self._last_pose: Message | None = None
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
                named = f" named {self._image_name!r}" if self._image_name else ""
                cause = f"no IMAGE{named} came for {IDLE_S:g} s"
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
                scan = self.maker.make(message, captured_at_s)
            except InvalidInputError as error:
                self._on_fault(Fault(HoldReason.BAD_FRAME, str(error)))
                continue
            if self._settings.pose_name:
                await self._await_pose(message.stamp_s)
            return self.maker.place(scan, *self._poses.nearest(message.stamp_s, received_s))

    async def _listen(self) -> None:
        async with asyncio.timeout(IDLE_S):
            reader, writer = await asyncio.open_connection(*self._address, limit=1 << 22)
        try:
            async with asyncio.timeout(IDLE_S) as idle:
                while True:
                    message = await read_message(reader, MAX_MESSAGE_BYTES)
                    self._announce(message)
                    if self._is_our_image(message):
                        idle.reschedule(asyncio.get_running_loop().time() + IDLE_S)
                        self._take_image(message, time.monotonic())
                    elif self._is_our_pose(message):
                        self._take_pose(message, time.monotonic())
        finally:
            writer.transport.abort()

    def _announce(self, message: Message) -> None:
        name = f"{message.kind} {message.device!r}"
        is_new = message.kind in ("IMAGE", "TRANSFORM") and name not in self._heard
        if is_new and len(self._heard) < _MAX_ANNOUNCED:
            self._heard.add(name)
            log.info("the scanner sends %s", name)

    def _is_our_image(self, message: Message) -> bool:
        if message.kind != "IMAGE":
            return False
        if self._image_name is None:
            self._image_name = message.device
        return message.is_from(self._image_name)

    def _is_our_pose(self, message: Message) -> bool:
        name = self._settings.pose_name
        return message.kind == "TRANSFORM" and name is not None and message.is_from(name)

    def _take_pose(self, message: Message, received_s: float) -> None:
        last, self._last_pose = self._last_pose, message
        may_be_cut = len(message.device.encode()) == DEVICE_BYTES
        is_twin = last and 0 < last.stamp_s == message.stamp_s and last.content != message.content
        if may_be_cut and is_twin:
            raise ProtocolError(
                f"two transforms have names that start with {message.device!r}, and only that "
                "much is sent; give one of them a shorter name"
            )
        self._poses.add(message, received_s)
        self._pose_came.set()

    def _take_image(self, message: Message, received_s: float) -> None:
        # The scanner has its own clock, so its timestamps cannot give an image's age. They only
        # show how much later than usual the image has arrived.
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
