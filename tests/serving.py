"""Real servers for tests.

Import the fixtures `server` and `client` into a folder's conftest.py. For other settings, or for a
server to kill or freeze, use `with LocalServer(**settings)`; to patch its code, `ThreadServer`.
"""

import asyncio
import threading
import time
import urllib.request
from concurrent.futures import Future

import pytest
import uvloop

from sonolock.cli.local_server import LocalServer
from sonolock.client import Client

__all__ = ["LocalServer", "ThreadServer", "client", "scrape", "server", "wait_for"]


class ThreadServer:
    """A server on a real socket, in this process."""

    def __init__(self, **settings):
        from sonolock.server.app import serving
        from sonolock.server.settings import ServerSettings

        started = Future()

        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            try:
                async with serving(ServerSettings(**{"port": 0} | settings)) as running:
                    started.set_result(running)
                    await self._stop.wait()
            except Exception as error:
                started.set_exception(error)

        self._thread = threading.Thread(target=lambda: uvloop.run(serve()), daemon=True)
        self._thread.start()
        running = started.result()
        self.address, self.metrics_address = running.address, running.metrics_address
        self.manager = running.manager

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@pytest.fixture(scope="session")
def server():
    """One `sonolock serve` process with default settings and metrics, which all tests share."""
    with LocalServer(metrics_port=0) as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.address, timeout_s=60) as connected:
        yield connected


def wait_for(condition, timeout_s=30.0):
    """Return the condition's first true value."""
    until_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < until_s, "the condition never came true"
        time.sleep(0.01)
    return value


def scrape(server):
    """Return a server's metrics, by the text before each value: 'name{label="value"}'."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{server.metrics_address}/metrics") as response:
        lines = response.read().decode().splitlines()
    pairs = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {series: float(value) for series, _, value in pairs}
