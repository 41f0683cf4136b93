"""The web server: the page's files, its stream of scenes, and its commands."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from sonolock.core.errors import PreconditionError, SonolockError
from sonolock.viewer.commands import Place, parse_command
from sonolock.viewer.feed import Feed
from sonolock.viewer.guard import Guard, add_headers
from sonolock.viewer.pages import Gallery, Page

HOST = "127.0.0.1"
STATIC = Path(__file__).parent / "static"
MAX_PAGES = 16
MAX_COMMAND_BYTES = 4096
PING_S = 30.0  # a page that stops answering pings no longer counts towards the limit on pages


@dataclass(frozen=True)
class Addresses:
    """Where the page is."""

    page: str
    once: str  # leads to the page one time; this is what a browser's command line gets


@asynccontextmanager
async def serving(feed: Feed, port: int) -> AsyncIterator[Addresses]:
    """Serve the page on loopback. Port 0 takes a free one."""
    guard, site = Guard(), _Site(feed)
    app = web.Application(middlewares=[guard.check], client_max_size=MAX_COMMAND_BYTES)
    app.on_response_prepare.append(add_headers)
    root = f"/{guard.secret}"
    app.router.add_get(root, site.to_index)
    app.router.add_get(f"{root}/", site.index)
    app.router.add_get(f"{root}/scenes", site.scenes)
    app.router.add_post(f"{root}/commands", site.command)
    app.router.add_static(f"{root}/static", STATIC)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port).start()
        except OSError as error:
            raise PreconditionError(
                f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; "
                "choose another with --port"
            ) from None
        origin = f"http://{HOST}:{runner.addresses[0][1]}"
        yield Addresses(f"{origin}{root}/", f"{origin}/{guard.ticket}")
    finally:
        await runner.cleanup()


class _Site:
    def __init__(self, feed: Feed) -> None:
        self._feed, self._gallery = feed, Gallery()
        self._pages = 0

    async def to_index(self, request: web.Request) -> web.Response:
        raise web.HTTPSeeOther(f"{request.path}/")

    async def index(self, _: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / "index.html")

    async def scenes(self, request: web.Request) -> web.WebSocketResponse:
        if self._pages >= MAX_PAGES:
            raise web.HTTPTooManyRequests(text=f"At most {MAX_PAGES} pages can be open.")
        socket = web.WebSocketResponse(heartbeat=PING_S, compress=False, max_msg_size=64)
        page = Page(self._feed, self._gallery)
        self._pages += 1
        try:
            with suppress(ConnectionError):
                await socket.prepare(request)
                async for _ in socket:
                    await socket.send_bytes(await page.answer())
        finally:
            self._pages -= 1
        return socket

    async def command(self, request: web.Request) -> web.Response:
        try:
            command = parse_command(await request.read())
            clicked = self._gallery.clicked(command.picture) if isinstance(command, Place) else None
            await asyncio.shield(self._feed.apply(command, clicked))
        except (SonolockError, OSError) as error:
            return web.json_response({"refusal": str(error)})
        return web.json_response({})
