"""The server as a process: its logs, its signals and its interpreter's settings."""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import uvloop

from sonolock.server.app import Server, serving
from sonolock.server.logs import json_logs
from sonolock.server.settings import ServerSettings
from sonolock.wire.transport import reuse_large_buffers

# How long a thread that tracks a volume or writes a file may keep the GIL from the event loop.
SWITCH_INTERVAL_S = 0.0002


def run(settings: ServerSettings, on_ready: Callable[[Server], None], until_eof: bool) -> None:
    """Serve until SIGTERM or Ctrl-C, then drain. A second signal cuts the drain short.

    SIGHUP reloads the certificates and the access file.
    """
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    reuse_large_buffers()
    with json_logs(settings.log_level):
        uvloop.run(_serve(settings, on_ready, until_eof))


async def _serve(
    settings: ServerSettings, on_ready: Callable[[Server], None], until_eof: bool
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    hung_up = asyncio.Event()
    loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    if until_eof:
        loop.add_reader(sys.stdin, stop.set)
    async with serving(settings) as server:
        gc.collect()
        gc.freeze()  # a full collection of what is loaded by now would stall every session
        reloading = asyncio.create_task(_reload_on(hung_up, server))
        on_ready(server)
        await stop.wait()
        if until_eof:
            loop.remove_reader(sys.stdin)
        drain = asyncio.create_task(server.drain())
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, drain.cancel)
        with suppress(asyncio.CancelledError):
            await drain
        reloading.cancel()


async def _reload_on(hung_up: asyncio.Event, server: Server) -> None:
    """Reload once at a time, so that an earlier reading of the files never follows a later one."""
    while await hung_up.wait():
        hung_up.clear()
        await server.credentials.reload()
