"""The web server: the page's files, its stream of scenes, and its commands."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from sonolock.core.errors import InvalidInputError, PreconditionError, SonolockError
from sonolock.viewer.commands import OnPicture, PickTarget, SetWindow, parse_command
from sonolock.viewer.duty import expected_duty
from sonolock.viewer.feed import Feed
from sonolock.viewer.guard import Guard, add_headers
from sonolock.viewer.pages import Gallery, Page
from sonolock.viewer.refusals import describe_refusal
from sonolock.viewer.transfers import download, upload

C = TypeVar("C", SetWindow, PickTarget)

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
async def serving(
    feed: Feed, port: int, routes: Iterable[web.RouteDef] = ()
) -> AsyncIterator[Addresses]:
    """Serve the page on loopback. Port 0 takes a free one."""
    guard, site = Guard(), _Site(feed)
    app = web.Application(middlewares=[guard.check, _refusing], client_max_size=MAX_COMMAND_BYTES)
    app.on_response_prepare.append(add_headers)
    root = f"/{guard.secret}"
    app.router.add_get(root, site.to_index)
    app.router.add_get(f"{root}/", site.index)
    app.router.add_get(f"{root}/scenes", site.scenes)
    app.router.add_post(f"{root}/commands", site.command)
    app.router.add_get(f"{root}/duty", site.duty)
    app.router.add_get(f"{root}/slices", site.slices)
    app.router.add_get(f"{root}/layout.png", site.layout)
    app.router.add_post(f"{root}/save/{{what:snapshot|tracks}}", site.save)
    app.router.add_post(f"{root}/load", site.load)
    app.router.add_static(f"{root}/static", STATIC)
    app.add_routes(web.route(route.method, root + route.path, route.handler) for route in routes)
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


@web.middleware
async def _refusing(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (SonolockError, OSError) as error:
        return web.json_response(describe_refusal(error))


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
        command = parse_command(await request.read())
        clicked = self._gallery.clicked(command.picture) if isinstance(command, OnPicture) else None
        await asyncio.shield(self._feed.apply(command, clicked))
        return web.json_response({})

    async def duty(self, request: web.Request) -> web.Response:
        window, settings = _draft(request, SetWindow).window(), self._feed.scene().status.settings
        duty = await asyncio.to_thread(expected_duty, list(self._feed.history), settings, window)
        return web.json_response(duty._asdict() if duty else {})

    async def slices(self, request: web.Request) -> web.Response:
        draft = _draft(request, PickTarget)
        return web.Response(body=await self._gallery.slices(draft.picture, draft.centre_px))

    async def layout(self, _: web.Request) -> web.Response:
        if (survey := self._feed.scene().survey) is None:
            raise web.HTTPNotFound
        return web.Response(body=survey.layout_png, content_type="image/png")

    async def save(self, request: web.Request) -> web.StreamResponse:
        is_tracks = request.match_info["what"] == "tracks"
        return await download(self._feed, request, "tracks" if is_tracks else "snapshot")

    async def load(self, request: web.Request) -> web.Response:
        await upload(self._feed, request)
        return web.json_response({})


def _draft(request: web.Request, kind: type[C]) -> C:
    """Return the command that a page is preparing, and whose outcome it wants to preview."""
    if isinstance(command := parse_command(request.query.get("draft", "")), kind):
        return command
    raise InvalidInputError(f"{command.do!r} has no such preview")
