"""The HTTP port: metrics, and probes for supervisors that speak neither gRPC nor TLS."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from sonolock.core.errors import PreconditionError

STALL_S = 2.0  # an event loop that takes longer to answer is not live


@contextmanager
def http_port(
    host: str, port: int, registry: CollectorRegistry, is_ready: Callable[[], bool]
) -> Iterator[int]:
    """Serve /metrics, /livez and /readyz from a thread, and yield the port."""
    loop = asyncio.get_running_loop()

    def is_live() -> bool:
        answered = threading.Event()
        loop.call_soon_threadsafe(answered.set)
        return answered.wait(STALL_S)

    probes: dict[str, Callable[[], bool]] = {
        "/livez": is_live,
        "/readyz": lambda: is_ready() and is_live(),
    }

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            status = HTTPStatus.OK
            if path in probes and not probes[path]():
                status = HTTPStatus.SERVICE_UNAVAILABLE
            elif path not in (*probes, "/metrics"):
                status = HTTPStatus.NOT_FOUND
            body = generate_latest(registry) if path == "/metrics" else status.phrase.encode()
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """A line for every scrape would bury the journal."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """A scraper that hangs up is no fault of the server."""

    try:
        server = Server((host.strip("[]"), port), Handler)
    except OSError as error:
        raise PreconditionError(
            f"cannot serve metrics on {host}:{port} ({error.strerror}); try another --metrics-port"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
