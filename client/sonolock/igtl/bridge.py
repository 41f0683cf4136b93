"""The bridge: a scanner's images to the service, and its results to OpenIGTLink clients."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Self

from sonolock.client import AsyncClient, AsyncSession, UnavailableError
from sonolock.core.errors import InvalidInputError, NotFoundError, PreconditionError, SonolockError
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Purpose
from sonolock.igtl import reports
from sonolock.igtl.advice import Adviser
from sonolock.igtl.choosing import LEAST_S
from sonolock.igtl.commands import Operator
from sonolock.igtl.contents import (
    decode_points,
    decode_string,
    encode_image,
    encode_points,
    encode_string,
)
from sonolock.igtl.hub import Hub
from sonolock.igtl.keeper import SessionKeeper
from sonolock.igtl.messages import Message
from sonolock.igtl.scanner import Fault, Scanner
from sonolock.igtl.scans import LIBRARY_RULE, Scan
from sonolock.igtl.settings import BridgeSettings

HEARTBEAT_S = 0.1
_POLL_S = 0.01  # how soon a hold that the service announces between frames is passed on

log = logging.getLogger(__name__)


class Bridge:
    """Listens within `async with`, where `run` carries frames until it is cancelled."""

    def __init__(self, settings: BridgeSettings, client: AsyncClient) -> None:
        self.clients = Hub(settings.listen, self._answer, settings.allow_insecure)
        # Images have a port of their own, so that a hold never waits behind one.
        self.viewers: Hub | None = None
        if settings.listen_images:
            self.viewers = Hub(settings.listen_images, None, settings.allow_insecure)
        self._settings, self._keeper = settings, SessionKeeper(settings, client)
        self._scanner, self._operator = Scanner(settings, self._hold), Operator()
        self._adviser = Adviser()
        self._fault: Fault | None = Fault(HoldReason.SILENCE, "no image has come yet")
        self._fault_at_s = 0.0
        self._must_disarm = False
        self._has_failed = False
        self._told, self._told_at_s, self._sequence = Result(), 0.0, 0
        self._showing_positions = False
        self._stack = AsyncExitStack()

    @property
    def session(self) -> AsyncSession | None:
        """The session, once the first images have shown their grid and their rate."""
        return self._keeper.session

    async def __aenter__(self) -> Self:
        # A service that does not answer is an error at the start. Later it is only a hold.
        await self._keeper.find()
        async with AsyncExitStack() as stack:
            for hub in (self.clients, self.viewers):
                if hub is not None:
                    await stack.enter_async_context(hub)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._hold(Fault(HoldReason.SHUTDOWN, "the bridge is stopping"))
        await self._stack.aclose()
        # After a failure the session is left open, for this bridge's successor or for another
        # bridge that has taken it over already.
        await self._keeper.release(end=not (self._has_failed and self._settings.session_id))

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for loop in (self._scanner.run, self._feed, self._beat, self._keeper.keep):
                    tasks.create_task(loop())
                if self._settings.chooses_landmarks:
                    tasks.create_task(self._choose_landmarks())
        except ExceptionGroup as errors:
            self._has_failed = True
            if isinstance(first := errors.exceptions[0], SonolockError):
                raise first from None
            raise

    async def command(self, text: str, at_console: bool = True) -> str | None:
        """Carry out a command such as `zero 2`, and return the answer."""
        return await self._operate(lambda session: self._operator.obey(session, text, at_console))

    # Frames

    async def _feed(self) -> None:
        first = scan = await self._scanner.next_scan()
        while self._scanner.period_s is None:
            scan = await self._scanner.next_scan()
        self._operator.remember(scan)
        if (first.frame.geometry.ndim == 3) != bool(self._settings.library):
            raise InvalidInputError(LIBRARY_RULE)
        self._scanner.maker.continue_on(await self._keeper.open(first, self._scanner.period_s))
        self._must_disarm = False
        while session := self.session:
            scan = await self._scanner.next_scan()
            self._operator.remember(scan)
            try:
                await self._track(session, scan)
            except NotFoundError:
                self._hold(Fault(HoldReason.DISCONNECTED, "the service has lost the session"))
                await self._keeper.restore(session)
            except UnavailableError as error:
                self._hold(Fault(HoldReason.DISCONNECTED, str(error)))
            if self.viewers and (image := (self._operator.frozen or scan).as_image()):
                stamp_s = (self._operator.frozen or scan).stamp_s
                self.viewers.offer(encode_image(reports.IMAGE, image, stamp_s))

    async def _track(self, session: AsyncSession, scan: Scan) -> None:
        if self._must_disarm:
            await session.disarm()
            self._must_disarm = False
        result = await session.track(scan.frame, pose_age_s=scan.pose_age_s)
        self._adviser.hear(result)
        well_for_s = scan.frame.captured_at_s - self._fault_at_s
        if self._fault and not self._must_disarm and well_for_s > self._settings.session.dwell_s:
            log.info("images are being tracked")
            self._fault = None
        self._tell(result, scan if result.captured_at_s == scan.frame.captured_at_s else None)

    async def _choose_landmarks(self) -> None:
        """Keep trying until the session has landmarks, whoever places them."""
        log.info("landmarks will be chosen after %g s of free breathing", LEAST_S)
        while not (self.session and self._operator.breaths.span_s >= LEAST_S):
            await asyncio.sleep(HEARTBEAT_S)
        while not self._latest().landmarks:
            answer = await self._operate(self._operator.seed_best)
            log.info("%s", answer)
            if answer and not answer.startswith("error"):
                return
            await asyncio.sleep(LEAST_S)

    # The gate

    def _hold(self, fault: Fault) -> None:
        is_news = fault != self._fault
        self._fault, self._fault_at_s = fault, time.monotonic()
        self._must_disarm |= fault.disarms
        if is_news:
            log.warning("hold: %s", fault.detail)
            self._tell(self._latest())

    async def _beat(self) -> None:
        while True:
            result, told = self._with_fault(self._latest()), self._told
            has_changed = (result.reasons, result.revision) != (told.reasons, told.revision)
            if has_changed or time.monotonic() - self._told_at_s >= HEARTBEAT_S:
                self._tell(result)
            await asyncio.sleep(min(_POLL_S, result.valid_for_s or _POLL_S))

    def _latest(self) -> Result:
        return self.session.latest if self.session else Result(purpose=Purpose.LIVE)

    def _with_fault(self, result: Result) -> Result:
        return result.held(self._fault.reason) if self._fault else result

    def _tell(self, result: Result, scan: Scan | None = None) -> None:
        result, messages = self._with_fault(result), []
        if scan:
            messages, self._showing_positions = reports.position_messages(result, scan), True
        elif self._showing_positions and not result.valid_for_s:
            # Receivers keep showing the last list, so an empty one replaces it when it expires.
            messages, self._showing_positions = [encode_points(reports.POSITIONS, (), 0.0)], False
        self._sequence += 1
        self._told, self._told_at_s = result, time.monotonic()
        gate = reports.gate_message(result, self._sequence, self._scanner.dropped, time.time())
        self.clients.send(*messages, gate)

    # Requests

    async def _answer(self, request: Message, is_local: bool) -> None:
        ours = (reports.GATE, reports.REPLY, reports.POSITIONS)
        if request.kind not in ("POINT", "STRING") or request.device in ours:
            return

        async def act(session: AsyncSession) -> str | None:
            if not (is_local or self._settings.remote_control):
                raise PreconditionError("other computers may only watch; see --remote-control")
            if request.kind == "STRING":
                return await self._operator.obey(session, decode_string(request), at_console=False)
            points = decode_points(request)
            return await self._operator.take_points(
                session, request.device, points, request.stamp_s
            )

        if answer := await self._operate(act):
            log.info("%r to %r", answer, request.device)
            self.clients.send(encode_string(reports.REPLY, answer, time.time()))

    async def _operate(self, act: Callable[[AsyncSession], Awaitable[str | None]]) -> str | None:
        if self.session is None:
            return "error: there is no session until the scanner sends images"
        try:
            return await act(self.session)
        except (SonolockError, OSError) as error:
            return f"error: {error}"
