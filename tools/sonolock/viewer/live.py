"""A session on a server, watched and operated through the SDK."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from sonolock.client import AsyncClient, AsyncSession, AsyncWatcher, Credentials, Update
from sonolock.core.errors import NotFoundError, PreconditionError, SonolockError
from sonolock.core.frame import Frame
from sonolock.core.observation import SeedReport
from sonolock.core.result import HoldReason
from sonolock.core.settings import Purpose
from sonolock.viewer.commands import Arm, Command, Disarm, Place, Remove, SetWindow, Zero
from sonolock.viewer.feed import Feed
from sonolock.viewer.history import Sample
from sonolock.viewer.scene import Mode, Scene, Still
from sonolock.wire.info import SessionInfo
from sonolock.wire.snapshot_files import write_snapshot

POLL_S = 0.5
BACKLOG = 4  # results kept, so that one without an image does not push out the last with one


@asynccontextmanager
async def live_feed(
    address: str,
    credentials: Credentials,
    session_id: str | None,
    snapshot: bytes = b"",
    save_snapshot: Path | None = None,
) -> AsyncIterator["LiveFeed"]:
    """Watch the named session, or the server's only one. A snapshot opens it first."""
    async with AsyncClient(address, credentials) as client, AsyncExitStack() as stack:
        if snapshot:
            restored = await client.restore(snapshot, session_id=session_id)
            stack.push_async_callback(restored.detach)  # Closing a viewer must not end a treatment.
        session = await client.attach(session_id or await _only_session(client, address))
        info, watcher = await session.info(), await session.watch(frames=True, backlog=BACKLOG)
        try:
            yield LiveFeed(f"{session.id} on {address}", session, watcher, info)
        except asyncio.CancelledError:  # which is how a viewer is stopped
            if save_snapshot:
                print(write_snapshot(save_snapshot, await session.snapshot()))
            raise


async def _only_session(client: AsyncClient, address: str) -> str:
    ids = [info.id for info in await client.sessions()]
    if not ids:
        raise NotFoundError(f"no session is open on {address}; start its feeder first")
    if len(ids) > 1:
        raise PreconditionError(
            f"{address} has {len(ids)} sessions; choose one with --session: {', '.join(ids)}"
        )
    return ids[0]


class LiveFeed(Feed):
    """Follows one session id and no other, since another session could be another patient."""

    def __init__(
        self, title: str, session: AsyncSession, watcher: AsyncWatcher, info: SessionInfo
    ) -> None:
        super().__init__()
        self._title, self._session, self._watcher, self._info = title, session, watcher, info
        self._epoch = info.epoch  # of the image and the history
        self._still: Still | None = None
        self._reports: dict[str, SeedReport] = {}
        self._outdated = asyncio.Event()
        self._in_order = asyncio.Lock()

    def scene(self) -> Scene:
        mode = Mode.LIVE if self._info.settings.purpose is Purpose.LIVE else Mode.OFFLINE
        result, now_s, notice = self._watcher.latest, time.monotonic(), self._info.storage_error
        return Scene(
            mode, self._title, result, self._info, now_s, self._still, self._reports, notice=notice
        )

    async def run(self) -> None:
        await asyncio.gather(self._follow(), self._poll())

    async def apply(self, command: Command, clicked: Still | None) -> None:
        if isinstance(command, Disarm):  # it must not queue behind another command
            self._adopt(await self._session.disarm())
            return
        async with self._in_order:
            self._adopt(await self._session.info())
            if isinstance(command, Arm):
                await self._arm(command)
            elif self._info.armed:  # a stray click must not interrupt a treatment
                raise PreconditionError("the session is armed; disarm it before you change it")
            else:
                await self._edit(command, clicked)

    async def _arm(self, command: Arm) -> None:
        if command.epoch != str(self._info.epoch):
            raise PreconditionError("the session was opened anew: check it, then arm again")
        self._adopt(await self._session.arm(command.revision))

    async def _edit(self, command: Command, clicked: Still | None) -> None:
        session = self._session
        match command:
            case Place() if clicked and clicked.geometry:
                name = command.name_among(self._info.landmarks)
                frame = Frame(clicked.pixels, clicked.geometry, clicked.time_s)
                reports = await session.init_landmarks(frame, {name: (command.x_px, command.y_px)})
                self._adopt(await session.info())
                self._reports |= reports
            case Remove():
                self._adopt(await session.remove_landmark(command.name))
            case SetWindow():
                self._adopt(await session.update(window=command.window()))
            case Zero():
                self._adopt(await session.zero_here(command.duration_s))
            case _:
                raise PreconditionError(f"{command.do!r} is for files, not for a session")

    async def _follow(self) -> None:
        while True:
            async for update in self._watcher:
                self._take(update)
            await asyncio.sleep(POLL_S)
            with suppress(SonolockError):  # it has ended, but its feeder may restore it
                ended = self._watcher
                self._watcher = await self._session.watch(frames=True, backlog=BACKLOG)
                await ended.close()

    def _take(self, update: Update) -> None:
        result, frame = update
        if result.epoch != self._epoch:  # the old session's images are not this one's
            self._epoch, self._still = result.epoch, None
            self.history.cut()
        if frame:
            self._still = Still.of(frame, result)
        latency_s = result.age_s if result.purpose is Purpose.LIVE else None
        self.history.add(Sample.of(time.monotonic(), result, latency_s))
        info, armed = self._info, HoldReason.DISARMED not in result.reasons
        if (result.epoch, result.revision, armed) != (info.epoch, info.revision, info.armed):
            self._outdated.set()
        self.announce()

    async def _poll(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._outdated.wait(), POLL_S)
            self._outdated.clear()
            with suppress(SonolockError):  # the watcher shows a lost server as a hold
                self._adopt(await self._session.info())

    def _adopt(self, info: SessionInfo) -> None:
        if info.epoch != self._info.epoch:
            self._reports = {}
        elif info.revision < self._info.revision:
            return  # a newer answer has already arrived
        self._info = info
        self._reports = {n: report for n, report in self._reports.items() if n in info.landmarks}
        self.announce()
