"""Following a session that someone else feeds."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

import grpc
from typing_extensions import Self

from sonolock.client.connection import WRITE_ERRORS, Connection, admitted
from sonolock.client.expiry import Dated, nothing_yet
from sonolock.core.errors import SonolockError
from sonolock.core.frame import Frame
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Purpose
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.errors import UnavailableError
from sonolock.wire.frames import Assembler
from sonolock.wire.mailbox import Mailbox

TOKEN_PERIOD_S = 0.25  # a token that was delayed shortens results' lives until the next one
RETRY_S = 0.2

_Call = grpc.aio.StreamStreamCall[pb.WatchSessionRequest, pb.WatchSessionResponse]


class Update(NamedTuple):
    """A result, and the frame that it answers if frames were asked for and there is one."""

    result: Result
    frame: Frame | None = None


class AsyncWatcher:
    """A session's results, which turn to hold by themselves when they stop coming.

    It reconnects after any break. Iteration ends when the session or the watcher is closed.
    """

    def __init__(self, connection: Connection, session_id: str, frames: bool, backlog: int) -> None:
        self._connection, self._session_id, self._frames = connection, session_id, frames
        self._latest = self._told = nothing_yet(Purpose.LIVE)
        self._inbox: Mailbox[tuple[Dated, Frame | None]] = Mailbox(backlog)
        self._error: SonolockError | None = None
        self._task = asyncio.create_task(self._run())
        connection.resources.add(self)

    async def start(self) -> Self:
        """Wait for the first result, so that a wrong id or a missing right is an error."""
        await self._wait(self._connection.timeout_s)
        if self._error or not self._inbox:
            await self.close()
            raise self._error or UnavailableError(f"no answer from {self._connection.address}")
        return self

    @property
    def latest(self) -> Result:
        """The newest result as it stands now. Reading it never waits."""
        return self._latest.now()

    async def next(self, timeout_s: float | None = None) -> Update:
        """Wait for a new result, for "beam on" to expire, or for the time-out."""
        if self._told.result.beam_on:
            left_s = self._told.expires_at_s - time.monotonic()
            timeout_s = left_s if timeout_s is None else min(timeout_s, left_s)
        await self._wait(timeout_s)
        self._told, frame = self._inbox.take() or (self._latest, None)
        result = self._told.now()
        if not result.beam_on:
            self._told = Dated(result)
        return Update(result, frame)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Update:
        if self._inbox.closed and not self._inbox:
            raise StopAsyncIteration
        return await self.next()

    async def close(self) -> None:
        """Stop watching. `latest` then says hold."""
        self._connection.resources.discard(self)
        self._task.cancel()
        await asyncio.wait([self._task])
        self._hold("the watcher was closed")
        self._inbox.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _wait(self, timeout_s: float | None) -> None:
        """Wait until the inbox holds a result or is closed, but no longer than the time-out."""
        # Python 3.10 has no `asyncio.timeout`, and its `wait_for` can swallow a cancellation.
        arrival = asyncio.create_task(self._inbox.wait())
        try:
            await asyncio.wait([arrival], timeout=timeout_s)
        finally:
            arrival.cancel()

    async def _run(self) -> None:
        while True:
            metadata = self._connection.metadata(self._session_id)
            call = self._connection.stub.WatchSession(metadata=metadata)
            writer = asyncio.create_task(self._send_tokens(call))
            try:
                await self._read(call)
            except grpc.aio.AioRpcError as failure:
                if self._latest.result.beam_on:  # finding the cause can take a moment
                    self._hold("the stream broke")
                self._error = await self._connection.translate_stream(failure, self._session_id)
            finally:
                writer.cancel()
                call.cancel()
            if HoldReason.SHUTDOWN in self._latest.result.reasons:
                self._inbox.close()
                return
            self._hold(str(self._error or "the server ended the stream"))
            await asyncio.sleep(RETRY_S)

    async def _read(self, call: _Call) -> None:
        assembler = Assembler()
        async for response in call:
            frame = assembler.add(response.frame) if response.HasField("frame") else None
            if response.HasField("result"):
                self._latest, self._error = Dated.of(response.result, response.echo), None
                self._inbox.put((self._latest, frame))

    async def _send_tokens(self, call: _Call) -> None:
        if not await admitted(call):
            return
        with suppress(*WRITE_ERRORS):
            while True:
                await call.write(
                    pb.WatchSessionRequest(token_s=time.monotonic(), with_frames=self._frames)
                )
                await asyncio.sleep(TOKEN_PERIOD_S)

    def _hold(self, detail: str) -> None:
        hold = self._latest.unanswered(HoldReason.DISCONNECTED, detail)
        if hold != self._latest:
            self._latest = hold
            self._inbox.put((hold, None))
