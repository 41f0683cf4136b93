"""A connection to a server, from which sessions are opened."""

import uuid
from dataclasses import replace
from typing import Literal

from typing_extensions import Self, Unpack

from sonolock.client.connection import Connection, Credentials
from sonolock.client.opening import Opening
from sonolock.client.session import NO_BREATH_HOLD_MODE, SLOW_CALL_S, AsyncSession
from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Vector
from sonolock.core.images import Spacing, as_spacing
from sonolock.core.settings import Purpose, SessionSettings, Settings
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.info import ServerInfo, SessionInfo, decode_server_info, decode_session_info
from sonolock.wire.sessions import encode_settings, parse_snapshot
from sonolock.wire.transport import check_session_id

DEFAULT_ADDRESS = "localhost:50051"


class AsyncClient:
    """The asyncio client. Closing it closes its sessions and watchers."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        credentials: Credentials | None = None,
        *,
        timeout_s: float = 10.0,
    ) -> None:
        self._connection = Connection(address, credentials or Credentials(), timeout_s)

    async def info(self) -> ServerInfo:
        """Return the server's version, device, weights and limits."""
        link = self._connection
        return decode_server_info(
            await link.call(link.stub.GetServerInfo, pb.GetServerInfoRequest())
        )

    async def sessions(self) -> list[SessionInfo]:
        """Return every open session."""
        link = self._connection
        response = await link.call(link.stub.ListSessions, pb.ListSessionsRequest())
        return [decode_session_info(session) for session in response.sessions]

    def session(
        self,
        spacing_mm: Spacing = None,
        *,
        settings: SessionSettings | None = None,
        purpose: Purpose | Literal["live", "offline"] | None = None,
        session_id: str | None = None,
        lease_s: float = 0.0,
        **changes: Unpack[Settings],
    ) -> Opening[AsyncSession]:
        """Open a session: a live one, unless `purpose` or `settings` says otherwise.

        `spacing_mm` (x, y[, z]) is for arrays; a `Frame` brings its own. Keywords override
        `settings`. The server ends the session `lease_s` (by default 30) after this client dies.
        """
        base = settings or SessionSettings(purpose=Purpose.LIVE)
        chosen = replace(base, purpose=purpose or base.purpose, **changes)  # type: ignore[arg-type]
        request = pb.OpenSessionRequest(settings=encode_settings(chosen), lease_s=lease_s)
        return Opening(self._open(request, session_id, as_spacing(spacing_mm)))

    def restore(
        self,
        snapshot: bytes,
        spacing_mm: Spacing = None,
        *,
        session_id: str | None = None,
        lease_s: float = 0.0,
    ) -> Opening[AsyncSession]:
        """Open a disarmed session from a snapshot. Arrays have its spacing by default."""
        request = pb.OpenSessionRequest(snapshot=parse_snapshot(snapshot), lease_s=lease_s)
        if spacing_mm is None:
            spacing_mm = tuple(request.snapshot.geometry.spacing_mm) or None
        return Opening(self._open(request, session_id, as_spacing(spacing_mm)))

    def attach(self, session_id: str, spacing_mm: Spacing = None) -> Opening[AsyncSession]:
        """Return a handle on an open session, to watch it, operate it or take up its feeding."""

        async def find() -> AsyncSession:
            link = self._connection
            request = pb.GetSessionRequest()
            response = await link.call(link.stub.GetSession, request, session_id)
            info = decode_session_info(response.session)
            return AsyncSession(link, info, as_spacing(spacing_mm), owns=False)

        check_session_id(session_id)
        return Opening(find())

    async def close(self) -> None:
        """Close the sessions and watchers of this client, then the connection."""
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _open(
        self, request: pb.OpenSessionRequest, session_id: str | None, spacing_mm: Vector | None
    ) -> AsyncSession:
        link = self._connection
        # The id is chosen here, so that a proxy can route even this first call by it.
        session_id = check_session_id(session_id or uuid.uuid4().hex)
        timeout_s = SLOW_CALL_S if request.snapshot.library else link.timeout_s
        response = await link.call(link.stub.OpenSession, request, session_id, timeout_s)
        session = AsyncSession(link, decode_session_info(response.session), spacing_mm, owns=True)
        if request.settings.breath_hold and not response.session.settings.breath_hold:
            await session.close()
            raise PreconditionError(NO_BREATH_HOLD_MODE)
        return session
