"""The stream that carries a session's frames out and their results back."""

import asyncio
import secrets
import time
from contextlib import suppress

import grpc

from sonolock.client.connection import WRITE_ERRORS, Connection, admitted
from sonolock.client.expiry import Dated, nothing_yet
from sonolock.core.errors import SonolockError
from sonolock.core.result import HoldReason
from sonolock.core.settings import Purpose
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.errors import UnavailableError
from sonolock.wire.mailbox import Mailbox
from sonolock.wire.transport import FEEDER_KEY, reuse_large_buffers

# A frame ready to go: its first request's other fields, and its serialized chunks.
Packed = tuple[pb.TrackFrameRequest, list[bytes]]
_Call = grpc.aio.StreamStreamCall[bytes, pb.TrackFrameResponse]


class Feeder:
    """Opens the stream with the first frame, and again with the first after any break."""

    def __init__(self, connection: Connection, session_id: str, purpose: Purpose) -> None:
        self.latest = nothing_yet(purpose)
        self._connection, self._session_id = connection, session_id
        self._metadata = (*connection.metadata(session_id), (FEEDER_KEY, secrets.token_hex(8)))
        self._live = purpose is Purpose.LIVE
        self._outbox: Mailbox[Packed] = Mailbox()
        self._stream: asyncio.Task[None] | None = None
        self._waiting: dict[int, asyncio.Future[Dated | None]] = {}
        self._sent = self._skipped = 0
        self._error: SonolockError | None = None

    def send(self, packed: Packed) -> None:
        """Queue a frame, in place of one that has not left yet."""
        self._raise_error()
        self._sent = packed[0].frame_id = self._sent + 1
        self._skipped += self._outbox.put(packed) is not None
        if self._stream is None:
            reuse_large_buffers()
            self._stream = asyncio.create_task(self._run())

    async def exchange(self, packed: Packed, timeout_s: float) -> Dated:
        """Send a frame, and return its result or a newer frame's. Without one, return a hold."""
        self.send(packed)
        loop, frame_id = asyncio.get_running_loop(), self._sent
        left_s = self.latest.expires_at_s - time.monotonic()
        if self.latest.result.beam_on and left_s > 0:
            timeout_s = min(timeout_s, left_s)  # the caller may be waiting with the beam on
        answer: asyncio.Future[Dated | None] = loop.create_future()
        self._waiting[frame_id] = answer
        timer = loop.call_later(timeout_s, _settle, answer, None)
        try:
            dated = await answer
        finally:
            timer.cancel()
            del self._waiting[frame_id]
        self._raise_error()
        if dated:
            return dated
        late = f"{self._connection.address} did not answer the frame in {timeout_s:.3g} s"
        if not self._live:
            raise UnavailableError(late)
        return self.latest.unanswered(HoldReason.EXPIRED, late)

    async def close(self) -> None:
        if stream := self._stream:
            stream.cancel()
            await asyncio.wait([stream])
            self._stream = None
        self._hold("the session was left")

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    async def _run(self) -> None:
        call = self._connection.track_frame(self._metadata)
        writer = asyncio.create_task(self._write(call))
        error: SonolockError = UnavailableError("the server ended the session")
        try:
            async for response in call:
                self.latest = Dated.of(response.result, response.echo)
                for frame_id, answer in self._waiting.items():
                    if frame_id <= response.frame_id:
                        _settle(answer, self.latest)
        except grpc.aio.AioRpcError as failure:
            self.latest = self.latest.unanswered(HoldReason.DISCONNECTED, "the stream broke")
            error = await self._connection.translate_stream(failure, self._session_id)
        finally:
            writer.cancel()
            call.cancel()
            self._stream = None
            self._skipped += self._outbox.take() is not None
            self._hold(str(error))
        # To a live session a lost connection is a hold, and the next frame tries again.
        if not (self._live and isinstance(error, UnavailableError)):
            self._error = error

    def _hold(self, detail: str) -> None:
        self.latest = self.latest.unanswered(HoldReason.DISCONNECTED, detail)
        for answer in self._waiting.values():
            _settle(answer, self.latest)

    async def _write(self, call: _Call) -> None:
        if not await admitted(call):
            return
        with suppress(*WRITE_ERRORS):
            async for request, chunks in self._outbox:
                request.skipped, self._skipped = self._skipped, 0
                request.sent_at_s = time.monotonic()
                chunks[0] = request.SerializeToString() + chunks[0]
                for chunk in chunks:
                    await call.write(chunk)


def _settle(answer: asyncio.Future[Dated | None], dated: Dated | None) -> None:
    if not answer.done():
        answer.set_result(dated)
