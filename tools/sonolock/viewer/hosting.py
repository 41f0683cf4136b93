"""A site on loopback, under a secret path of its own."""

import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from sonolock.core.errors import PreconditionError
from sonolock.viewer.guard import Guard, add_headers

HOST = "127.0.0.1"
STATIC = Path(__file__).parent / "static"


@dataclass(frozen=True)
class Addresses:
    """Where the page is."""

    page: str
    once: str  # leads to the page one time; this is what a browser's command line gets


# Where a page is served, and what keeps it up to date until it is cancelled.
Site = tuple[Addresses, Callable[[], Coroutine[None, None, None]]]


@asynccontextmanager
async def hosting(
    app: web.Application, routes: Iterable[web.RouteDef], port: int
) -> AsyncIterator[Addresses]:
    """Serve these routes under the secret, and nothing else. Port 0 takes a free one."""
    guard = Guard()
    app.middlewares.insert(0, guard.check)
    app.on_response_prepare.append(add_headers)
    root = f"/{guard.secret}"
    app.router.add_get(root, _to_index)
    app.add_routes(web.route(one.method, root + one.path, one.handler) for one in routes)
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


def static(path: str, name: str) -> web.RouteDef:
    """Return a route to one of the pages' files."""

    async def send(_: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / name)

    return web.get(path, send)


async def _to_index(request: web.Request) -> web.Response:
    raise web.HTTPSeeOther(f"{request.path}/")
