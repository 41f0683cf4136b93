"""The channel to a server, and what its failures mean to a user."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import grpc

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.v1 import tracking_pb2 as pb
from sonolock.v1 import tracking_pb2_grpc as rpc
from sonolock.wire.errors import UnavailableError, kind_of
from sonolock.wire.transport import AUTHORIZATION_KEY, KEEPALIVE_OPTIONS, SESSION_KEY, is_loopback

if TYPE_CHECKING:
    from sonolock.v1.tracking_pb2_grpc import TrackingServiceAsyncStub

Metadata = tuple[tuple[str, str], ...]

WRITE_ERRORS = grpc.aio.AioRpcError, asyncio.InvalidStateError  # reading the call reports them
_FAILED_WRITE = "Internal error from Core"
_OPTIONS = (
    *KEEPALIVE_OPTIONS,
    ("grpc.max_receive_message_length", -1),  # the server states and enforces the limits
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),  # so that one client's backlog is not another's
    ("grpc.enable_retries", 0),  # a frame sent twice is an old frame
    ("grpc.enable_http_proxy", 0),  # frames go nowhere but to the address given
)


@dataclass(frozen=True)
class Credentials:
    """How to trust the server and prove who is calling. Files are PEM."""

    token: str | None = field(default=None, repr=False)
    ca: Path | str | None = None  # the authority that signed the server's certificate
    cert: Path | str | None = None  # with `key`, for mutual TLS
    key: Path | str | None = None
    tls: bool = False  # TLS with the public authorities; `ca` and `cert` imply TLS
    allow_insecure: bool = False  # send the token unencrypted beyond loopback

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise InvalidInputError("mutual TLS needs both a certificate and its key")
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise InvalidInputError("a token is one line of printable ASCII")


class Resource(Protocol):
    """A session or watcher, which ends with its client."""

    async def close(self) -> None: ...


class Connection:
    """One channel. It binds to the event loop that first uses it."""

    def __init__(self, address: str, credentials: Credentials, timeout_s: float) -> None:
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal()) or "/" in host:
            raise InvalidInputError(f"a server's address is HOST:PORT, not {address!r}")
        self.address, self.timeout_s = address, timeout_s
        self.resources: set[Resource] = set()
        self._tls = None
        if credentials.tls or credentials.ca or credentials.cert:
            files = credentials.ca, credentials.key, credentials.cert
            self._tls = grpc.ssl_channel_credentials(
                *(Path(file).read_bytes() if file else None for file in files)
            )
        elif credentials.token and not (is_loopback(host) or credentials.allow_insecure):
            raise InvalidInputError(
                f"the token would travel to {host} unencrypted; give the server's authority (ca)"
            )
        token = credentials.token
        self._identity: Metadata = ((AUTHORIZATION_KEY, f"Bearer {token}"),) if token else ()

    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        if self._tls:
            return grpc.aio.secure_channel(self.address, self._tls, _OPTIONS)
        return grpc.aio.insecure_channel(self.address, _OPTIONS)

    @cached_property
    def stub(self) -> "TrackingServiceAsyncStub":
        return rpc.TrackingServiceStub(self._channel)

    def track_frame(self, metadata: Metadata) -> grpc.aio.StreamStreamCall[bytes, Any]:
        """Start a TrackFrame call that takes requests already serialized."""
        path, parse = "/sonolock.v1.TrackingService/TrackFrame", pb.TrackFrameResponse.FromString
        return self._channel.stream_stream(path, response_deserializer=parse)(metadata=metadata)

    def metadata(self, session_id: str = "") -> Metadata:
        return (*self._identity, (SESSION_KEY, session_id)) if session_id else self._identity

    async def call(
        self, method: Any, request: object, session_id: str = "", timeout_s: float = 0.0
    ) -> Any:
        """Make a call that has one answer, and return it. A list of requests is a stream."""
        options = {"metadata": self.metadata(session_id), "timeout": timeout_s or self.timeout_s}
        try:
            if not isinstance(request, list):
                return await method(request, **options)
            call = method(**options)
            try:
                with suppress(*WRITE_ERRORS):
                    for piece in request if await admitted(call) else ():
                        await call.write(piece)
                    await call.done_writing()
                if isinstance(call, grpc.aio.StreamUnaryCall):
                    return await call
                (response,) = [response async for response in call]
                return response
            finally:
                call.cancel()
        except grpc.aio.AioRpcError as error:
            if isinstance(request, list):
                raise await self.translate_stream(error, session_id) from None
            raise self._translate(error) from None

    async def translate_stream(self, error: grpc.aio.AioRpcError, session_id: str) -> SonolockError:
        """Return the SDK's error for a failed stream."""
        if error.code() is grpc.StatusCode.CANCELLED:
            # HAProxy reports a refused stream so, and loses the cause. A unary call keeps it.
            try:
                await self.call(self.stub.GetSession, pb.GetSessionRequest(), session_id, 1.0)
            except SonolockError as cause:
                return cause
        return self._translate(error)

    def _translate(self, error: grpc.aio.AioRpcError) -> SonolockError:
        kind, details = kind_of(error.code()), error.details() or error.code().name
        if kind is UnavailableError or details == _FAILED_WRITE:
            return UnavailableError(
                f"no answer from {self.address}: check that `sonolock serve` runs there, and that "
                f"both sides use the same TLS settings ({details})"
            )
        return kind(details)

    async def close(self) -> None:
        for resource in list(self.resources):
            await resource.close()
        await self._channel.close()


async def admitted(call: grpc.aio.Call) -> bool:
    """Wait for the server's word on a stream, before the first write.

    In grpc.aio, a write to a call that was refused replaces the reason with "Internal error".
    """
    return SESSION_KEY in (await call.initial_metadata() or ())
