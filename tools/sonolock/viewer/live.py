"""A server: the session that is being watched, and the others that could be."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from sonolock.client import AsyncClient, Credentials
from sonolock.core.errors import PreconditionError, SonolockError
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import SessionSettings
from sonolock.core.state import Status
from sonolock.viewer.commands import Choose, Command
from sonolock.viewer.feed import Feed
from sonolock.viewer.refusals import plain
from sonolock.viewer.scene import Listed, Mode, Scene, Still
from sonolock.viewer.watched import Watched
from sonolock.wire.snapshot_files import write_snapshot

LISTING_S = 1.0
FED_S = 3.0  # a session counts as being fed for this long after its last frame


@asynccontextmanager
async def live_feed(
    address: str,
    credentials: Credentials,
    session_id: str | None,
    snapshot: bytes = b"",
    save_snapshot: Path | None = None,
) -> AsyncIterator["LiveFeed"]:
    """Watch the named session, or the server's only one. A snapshot opens it first.

    Otherwise the user chooses one on the page.
    """
    async with AsyncClient(address, credentials) as client, AsyncExitStack() as stack:
        if snapshot:
            restored = await client.restore(snapshot, session_id=session_id)
            stack.push_async_callback(restored.detach)  # Closing a viewer must not end a treatment.
        feed = LiveFeed(client, address)
        ids = [session_id] if session_id else [info.id for info in await client.sessions()]
        if len(ids) == 1:
            await feed.choose(ids[0])
        try:
            yield feed
        except asyncio.CancelledError:  # which is how a viewer is stopped
            if save_snapshot:
                print(write_snapshot(save_snapshot, await feed.watched.session.snapshot()))
            raise


class LiveFeed(Feed):
    """It moves to another session only when it is told to."""

    def __init__(self, client: AsyncClient, address: str) -> None:
        super().__init__()
        self._client, self._address = client, address
        self._watched: Watched | None = None
        self._has_moved = asyncio.Event()
        self._sessions: tuple[Listed, ...] = ()
        self._trouble = ""
        self.remark = ""  # from the program that started the viewer

    @property
    def watched(self) -> Watched:
        if self._watched is None:
            raise PreconditionError("no session has been chosen")
        return self._watched

    def scene(self) -> Scene:
        if watched := self._watched:
            scene = watched.scene(f"{watched.session.id} on {self._address}")
            scene = replace(scene, notice=scene.notice or self.remark)
            return replace(scene, session_id=watched.session.id, sessions=self._sessions)
        hold = Result(reasons=(HoldReason.DISCONNECTED,), detail=self._trouble)
        status, now_s = Status(SessionSettings()), time.monotonic()
        return Scene(
            Mode.LIVE, self._address, hold, status, now_s, session_id="", sessions=self._sessions
        )

    async def run(self) -> None:
        await asyncio.gather(self._watch(), self._list())

    async def apply(self, command: Command, clicked: Still | None) -> None:
        if isinstance(command, Choose):
            await self.choose(command.session)
        else:
            await self.watched.apply(command, clicked)

    async def choose(self, session_id: str) -> None:
        # Every page moves with the viewer, and none may lose sight of a treatment or its Disarm.
        if self._watched and self._watched.is_treating:
            raise PreconditionError("this session is armed; disarm it, or start another viewer")
        chosen = await Watched.start(self, self._client, session_id)
        before, self._watched = self._watched, chosen
        self._has_moved.set()
        if before:
            await before.close()

    async def _watch(self) -> None:
        while True:
            self._has_moved.clear()
            self.history.cut()
            self.announce()
            async with asyncio.TaskGroup() as tasks:
                running = self._watched and tasks.create_task(self._watched.run())
                await self._has_moved.wait()
                if running:
                    running.cancel()

    async def _list(self) -> None:
        fed: dict[str, tuple[int, float]] = {}  # each one's count of frames, and when it last rose
        while True:
            infos, now_s = [], time.monotonic()
            try:
                infos, self._trouble = await self._client.sessions(), ""
            except SonolockError as error:
                self._trouble = plain(error)
            fed = {
                info.id: known
                if (known := fed.get(info.id)) and known[0] == info.frames_received
                else (info.frames_received, now_s)
                for info in infos
            }
            self._sessions = tuple(
                Listed(
                    info.id,
                    info.opened_by,
                    is_fed=info.has_feeder and now_s < fed[info.id][1] + FED_S,
                    is_armed=info.armed,
                    landmarks=len(info.landmarks),
                )
                for info in infos
            )
            await asyncio.sleep(LISTING_S)
