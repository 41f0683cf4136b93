"""The patient's display: a site of its own, which only watches a session.

It is sent no image, name or id, and has no route that could change anything.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict

from aiohttp import web

from sonolock.client import AsyncClient, AsyncSession, Credentials
from sonolock.core.errors import NotFoundError, PreconditionError, SonolockError
from sonolock.core.result import Result
from sonolock.core.settings import Purpose
from sonolock.core.state import Status
from sonolock.viewer.hosting import Site, hosting, static
from sonolock.viewer.patient_guide import Cue, Guide

HEARTBEAT_S = 0.2
RETRY_S = 0.5


@asynccontextmanager
async def patient_site(
    address: str, credentials: Credentials, session_id: str | None, guide: Guide, port: int
) -> AsyncIterator[Site]:
    """Serve the display for the named session, or for the server's only one."""
    async with AsyncClient(address, credentials) as client:
        ids = [session_id] if session_id else [info.id for info in await client.sessions()]
        if not ids:
            raise NotFoundError(f"no session is open on {address}; start its feeder first")
        if len(ids) > 1:
            raise PreconditionError(f"choose this patient's --session: {', '.join(ids)}")
        session = await client.attach(ids[0])
        await (await session.watch()).close()  # A missing right is an error, not a blank page.
        if (status := await session.info()).settings.purpose is not Purpose.LIVE:
            raise PreconditionError(f"session {session.id} is not live")
        display = _Display(session, status, guide)
        files = [static(f"/{name}", name) for name in ("patient.css", "patient.js", "icon.svg")]
        routes = [static("/", "patient.html"), web.get("/cue", display.answer), *files]
        async with hosting(web.Application(), routes, port) as addresses:
            yield addresses, display.run


class _Display:
    """Follows one session id and no other, since another session could be another patient."""

    def __init__(self, session: AsyncSession, status: Status, guide: Guide) -> None:
        self._session, self._status, self._guide = session, status, guide
        self._cue: Cue | None = None
        self._valid_until_s = 0.0
        self._number, self._news = 0, asyncio.Event()

    async def run(self) -> None:
        """Keep the cue up to date, until cancelled. A session that has ended may be restored."""
        while True:
            with suppress(SonolockError):
                async with await self._session.watch() as watcher:
                    async for result, _ in watcher:
                        if not self._take(result):
                            self._status = await self._session.info()
            await asyncio.sleep(RETRY_S)

    def _take(self, result: Result) -> bool:
        """Return whether the status that we hold is as new as this result."""
        now_s, status = time.monotonic(), self._status
        self._cue = self._guide.follow(result, status, now_s)
        self._valid_until_s = now_s + result.valid_for_s
        self._number += 1
        self._news.set()
        self._news = asyncio.Event()
        return result.epoch == status.epoch and result.revision <= status.revision

    async def answer(self, request: web.Request) -> web.Response:
        """Answer when there is news. The page counts `shown_for_s` from when it asked."""
        asked_s = time.monotonic()
        if request.query.get("after") == str(self._number):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), HEARTBEAT_S)
        shown_for_s = self._valid_until_s - asked_s
        cue = asdict(self._cue) if self._cue and shown_for_s > 0 else None
        return web.json_response({"number": self._number, "cue": cue, "shown_for_s": shown_for_s})
