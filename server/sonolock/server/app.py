"""Puts a server together, and takes it down so that every client is told."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, dataclass, fields
from importlib.metadata import version
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sonolock.core.errors import PreconditionError
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.landmark.selftest import self_test
from sonolock.server.calls import SERVICE, add_service
from sonolock.server.credentials import ServerCredentials
from sonolock.server.logs import log
from sonolock.server.manager import SessionManager
from sonolock.server.metrics import Metrics
from sonolock.server.probes import http_port
from sonolock.server.scheduler import Scheduler
from sonolock.server.servicer import TrackingServicer
from sonolock.server.settings import ServerSettings
from sonolock.wire.info import Limits, ServerInfo
from sonolock.wire.transport import KEEPALIVE_OPTIONS

LAST_RESULTS_S = 1.0  # how long streams get to deliver the result that says "shutdown"


@dataclass(frozen=True)
class Server:
    """A server that is listening."""

    address: str
    metrics_address: str | None
    manager: SessionManager
    health: health.aio.HealthServicer
    credentials: ServerCredentials

    async def drain(self) -> None:
        """Refuse new sessions, and give the open ones `drain_s` to end."""
        self.manager.accepting = False
        await self.health.enter_graceful_shutdown()
        log(logging.INFO, "draining", sessions=len(self.manager.sessions))
        until_s = time.monotonic() + self.manager.settings.drain_s
        while self.manager.sessions and time.monotonic() < until_s:
            await asyncio.sleep(0.05)


@asynccontextmanager
async def serving(settings: ServerSettings) -> AsyncIterator[Server]:
    """Listen for the length of the block. No port opens unless the self-test has passed."""
    credentials = ServerCredentials(settings)
    for folder in filter(None, (settings.journal_dir, settings.record_dir)):
        _prepare(folder)
    engine = Engine(
        EngineSettings(
            settings.preset,
            settings.weights,
            settings.runtime,
            settings.device,
            settings.max_total_landmarks,
        )
    )
    self_test(engine)
    limits = Limits(**{field.name: getattr(settings, field.name) for field in fields(Limits)})
    info = ServerInfo(version("sonolock"), limits=limits, **asdict(engine.info))
    metrics = Metrics(info)
    metrics.follow(credentials)

    async with AsyncExitStack() as stack:
        scheduler = Scheduler(engine, time.monotonic, metrics.launch_sessions.observe)
        server = grpc.aio.server(options=_options(settings))
        stack.push_async_callback(server.stop, LAST_RESULTS_S)
        manager = SessionManager(settings, info, scheduler, metrics)
        stack.push_async_callback(manager.close_all, "the server is shutting down")
        add_service(server, TrackingServicer(manager), credentials.access, metrics)
        checks = health.aio.HealthServicer()
        await checks.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        services = SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(services, server)

        address = _bind(server, settings, credentials.for_grpc())
        await server.start()
        metrics_address = None
        if settings.metrics_port is not None:
            host, port = settings.metrics_host, settings.metrics_port
            http = http_port(
                host, port, metrics.registry, lambda: manager.accepting and not credentials.expired
            )
            metrics_address = _join(host, stack.enter_context(http))
        log(logging.INFO, "ready", address=address, metrics=metrics_address, **asdict(info))
        try:
            yield Server(address, metrics_address, manager, checks, credentials)
        finally:
            await manager.close_all("the server is shutting down")  # before anything that waits
    log(logging.INFO, "stopped")


def _options(settings: ServerSettings) -> list[tuple[str, int]]:
    return [
        *KEEPALIVE_OPTIONS,
        ("grpc.http2.min_ping_interval_without_data_ms", 1000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.max_receive_message_length", settings.max_message_bytes),
        ("grpc.so_reuseport", 0),  # or a second server would silently take half the connections
    ]


def _bind(
    server: grpc.aio.Server, settings: ServerSettings, credentials: grpc.ServerCredentials | None
) -> str:
    address = _join(settings.host, settings.port)
    try:
        if credentials:
            return _join(settings.host, server.add_secure_port(address, credentials))
        return _join(settings.host, server.add_insecure_port(address))
    except RuntimeError:
        raise PreconditionError(
            f"cannot listen on {address}: the port is in use, or the address is not this computer's"
        ) from None


def _join(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def _prepare(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PreconditionError(f"the server may not write to {folder}")
