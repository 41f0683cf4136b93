"""The web server: the page's files, its stream of scenes, and its commands."""

import asyncio
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.viewer.commands import OnPicture, PickTarget, SetWindow, parse_command
from sonolock.viewer.duty import expected_duty
from sonolock.viewer.feed import Feed
from sonolock.viewer.hosting import STATIC, Addresses, hosting, static
from sonolock.viewer.pages import Gallery, Page
from sonolock.viewer.refusals import describe_refusal
from sonolock.viewer.transfers import download, upload

C = TypeVar("C", SetWindow, PickTarget)

MAX_PAGES = 16
MAX_COMMAND_BYTES = 4096
PING_S = 30.0  # a page that stops answering pings no longer counts towards the limit on pages


def serving(
    feed: Feed, port: int, more: Iterable[web.RouteDef] = ()
) -> AbstractAsyncContextManager[Addresses]:
    """Serve the page on loopback, with any routes that only this feed has."""
    site = _Site(feed)
    app = web.Application(middlewares=[_refusing], client_max_size=MAX_COMMAND_BYTES)
    routes = [
        static("/", "index.html"),
        web.get("/scenes", site.scenes),
        web.post("/commands", site.command),
        web.get("/duty", site.duty),
        web.get("/slices", site.slices),
        web.get("/layout.png", site.layout),
        web.post("/save/{what:snapshot|tracks}", site.save),
        web.post("/load", site.load),
        *(static(f"/static/{path.name}", path.name) for path in STATIC.iterdir()),
    ]
    return hosting(app, [*routes, *more], port)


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
