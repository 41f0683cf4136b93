"""The two streams of results. Each reads and writes in tasks of its own, so neither waits."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from itertools import chain, pairwise
from typing import Any

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.core.frame import Geometry
from sonolock.core.settings import Purpose
from sonolock.server.calls import Call
from sonolock.server.hosted import HostedSession
from sonolock.server.intake import Incoming, Intake
from sonolock.server.listener import Listener, Outgoing
from sonolock.server.security import metadata_of
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.frames import in_chunks
from sonolock.wire.transport import FEEDER_KEY


class Feed:
    """TrackFrame. Live, it reads on so that the newest frame wins; offline, it is in lockstep."""

    def __init__(self, call: Call[pb.TrackFrameRequest], hosted: HostedSession) -> None:
        self._call, self._hosted, self._listener = call, hosted, Listener()
        self._newest: Incoming | None = None
        self._answered = asyncio.Event()

    async def run(self, admit: Callable[[Geometry], None]) -> None:
        call = self._call
        try:
            feeder_id = metadata_of(call.context, FEEDER_KEY)
            await self._hosted.attach_feeder(self._listener, call.caller.name, feeder_id)
            await call.admit()
            await _both(self._listener, lambda: self._read(admit), self._write)
        finally:
            self._hosted.detach(self._listener)

    async def _read(self, admit: Callable[[Geometry], None]) -> None:
        live = self._hosted.session.settings.purpose is Purpose.LIVE
        intake = Intake(admit, live)
        while True:
            try:
                if (request := await self._call.read()) is None:
                    break
                incoming = intake.add(request)
            except SonolockError as error:
                incoming = intake.garbled(str(error))
            if incoming:
                self._newest = incoming
                self._answered.clear()
                self._hosted.offer(incoming, self._listener)
                if not live:
                    await self._answered.wait()
        if self._newest:
            await self._answered.wait()
        self._listener.end()

    async def _write(self) -> None:
        async for outgoing in self._listener.outbox:
            response = pb.TrackFrameResponse(result=outgoing.result)
            answers = outgoing.answers
            dated = answers or self._newest
            if dated and dated.sent_at_s is not None:
                response.echo.token_s = dated.sent_at_s
                response.echo.elapsed_s = outgoing.made_at_s - dated.received_at_s
            response.frame_id = answers.frame_id if answers else 0
            await self._call.write(response)
            if answers and answers is self._newest:
                self._answered.set()


class Watch:
    """WatchSession. It goes on after the client has sent its last request."""

    def __init__(self, call: Call[pb.WatchSessionRequest], hosted: HostedSession) -> None:
        self._call, self._hosted = call, hosted
        self._token_s = self._token_at_s = 0.0

    async def run(self) -> None:
        await self._call.admit()
        if (first := await self._next_token()) is None:
            raise InvalidInputError("send one request to start watching")
        listener = Listener(first.with_frames)
        self._hosted.attach_watcher(listener)
        try:
            await _both(listener, self._read, lambda: self._write(listener))
        finally:
            self._hosted.detach(listener)

    async def _next_token(self) -> pb.WatchSessionRequest | None:
        if request := await self._call.read():
            if not math.isfinite(request.token_s):
                raise InvalidInputError(f"token_s must be finite, not {request.token_s}")
            self._token_s, self._token_at_s = request.token_s, time.monotonic()
        return request

    async def _read(self) -> None:
        while await self._next_token():
            pass

    async def _write(self, listener: Listener) -> None:
        async for outgoing in listener.outbox:
            frame = outgoing.answers.frame if listener.with_frames and outgoing.answers else None
            if frame:
                # The result rides on the last chunk, so each is written when the next is known.
                for chunk, following in pairwise(chain(in_chunks(frame), [b""])):
                    last = b"" if following else self._respond(outgoing)
                    await self._call.write(last + chunk)
            else:
                await self._call.write(self._respond(outgoing))

    def _respond(self, outgoing: Outgoing) -> bytes:
        echo = pb.Echo(token_s=self._token_s, elapsed_s=outgoing.made_at_s - self._token_at_s)
        return pb.WatchSessionResponse(result=outgoing.result, echo=echo).SerializeToString()


async def _both(
    listener: Listener,
    read: Callable[[], Coroutine[Any, Any, None]],
    write: Callable[[], Coroutine[Any, Any, None]],
) -> None:
    """Read and write until the listener is ended and written out, or either side fails."""

    async def guarded_read() -> None:
        try:
            await read()
        except Exception as error:
            listener.end(error)

    reader = asyncio.create_task(guarded_read())
    try:
        await write()
    finally:
        reader.cancel()
    if listener.error:
        raise listener.error
