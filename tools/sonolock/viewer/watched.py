"""One session on a server, watched and operated through the SDK."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Self

from sonolock.client import AsyncClient, AsyncSession, AsyncWatcher, UnavailableError, Update
from sonolock.core.errors import NotFoundError, PreconditionError, SonolockError
from sonolock.core.observation import SeedReport
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Purpose
from sonolock.core.state import Subject
from sonolock.local.snapshots import fitting_snapshot
from sonolock.viewer import commands
from sonolock.viewer.commands import Command, typed_in
from sonolock.viewer.feed import Feed
from sonolock.viewer.history import Sample
from sonolock.viewer.plans import window_of
from sonolock.viewer.scene import Mode, Scene, Still
from sonolock.viewer.survey import Scout, untaken
from sonolock.viewer.targets import library_for
from sonolock.wire.errors import check_limit
from sonolock.wire.info import Limits, SessionInfo

POLL_S = 0.5
_ENVELOPE_BYTES = 16  # of the request round a snapshot
BACKLOG = 4  # results kept, so that one without an image does not push out the last with one


class Watched:
    """Follows one session id and no other, since another session could be another patient."""

    def __init__(
        self,
        feed: Feed,
        session: AsyncSession,
        watcher: AsyncWatcher,
        info: SessionInfo,
        limits: Limits,
    ) -> None:
        self.session, self.info = session, info
        self._feed, self._watcher, self._limits = feed, watcher, limits
        self._epoch = info.epoch  # of the image and the history
        self._still: Still | None = None
        self._scout = Scout()
        self._reports: dict[str, SeedReport] = {}
        self._pages: dict[int, str] = {}  # that made this viewer's own changes, by revision
        self._same_points_since = info.revision
        self._trouble: SonolockError | None = None
        self._edits_under_way = 0
        self._outdated = asyncio.Event()
        self._in_order = asyncio.Lock()

    @classmethod
    async def start(cls, feed: Feed, client: AsyncClient, session_id: str) -> Self:
        limits, session = (await client.info()).limits, await client.attach(session_id)
        info, watcher = await session.info(), await session.watch(frames=True, backlog=BACKLOG)
        return cls(feed, session, watcher, info, limits)

    async def close(self) -> None:
        await self._watcher.close()
        await self.session.detach()

    @property
    def is_treating(self) -> bool:
        return self.info.armed and not self._trouble

    def scene(self, title: str) -> Scene:
        return Scene(
            Mode.LIVE if self.info.settings.purpose is Purpose.LIVE else Mode.OFFLINE,
            title,
            self._explained(self._watcher.latest),
            self.info,
            time.monotonic(),
            self._still,
            self._reports,
            notice=self.info.storage_error or self._scout.failure,
            survey=self._scout.survey,
            surveyed_s=self._scout.watched_s,
            pages=self._pages,
        )

    async def run(self) -> None:
        await asyncio.gather(self._follow(), self._poll())

    # Commands

    async def apply(self, command: Command, clicked: Still | None) -> None:
        if isinstance(command, commands.Disarm):  # it must not queue behind another command
            await self._own(command.page, self.session.disarm(), Subject.ARMING)
            return
        async with self._in_order:
            await self._check_allowed(command, clicked)
            await self._edit(command, clicked)

    async def _check_allowed(self, command: Command, clicked: Still | None) -> None:
        self._adopt(await self.session.info())
        if isinstance(command, commands.Arm):
            if command.epoch != str(self.info.epoch):
                raise PreconditionError("the session was opened anew: check it, then arm again")
        elif self.info.armed:  # a stray click must not interrupt a treatment
            raise PreconditionError("the session is armed; disarm it first")
        if clicked and clicked.epoch != self.info.epoch:
            raise PreconditionError("that picture is of another session; click again")

    async def _edit(self, command: Command, clicked: Still | None) -> None:
        session = self.session
        match command:
            case commands.Arm():
                self._adopt(await session.arm(command.revision))
            case commands.Place() | commands.Accept() if clicked:
                await self._own(command.page, self._seed(command, clicked), Subject.LANDMARKS)
            case commands.PickTarget() if clicked:
                library = await asyncio.to_thread(library_for, command, clicked)
                await self._check_allowed(command, clicked)  # again, since that took seconds
                await self._own(command.page, session.init_target(library), Subject.LANDMARKS)
            case commands.Suggest():
                self._scout.start()
            case commands.Remove():
                removal = session.remove_landmark(command.name)
                await self._own(command.page, removal, Subject.LANDMARKS)
            case commands.SetWindow():
                update = session.update(window=command.window())
                await self._own(command.page, update, Subject.WINDOW, Subject.SETTINGS)
            case commands.Zero():
                with typed_in("duration"):
                    zeroing = session.zero_here(command.duration_s)
                    await self._own(command.page, zeroing, Subject.REFERENCE)
            case commands.Load():
                await self._load(command)
            case commands.Save(do="snapshot"):
                if not self.info.landmarks:
                    raise PreconditionError("no snapshot was saved, because no landmark was placed")
                command.path.write_bytes(await session.snapshot())
            case _:
                raise PreconditionError(f"{command.do!r} is for files, not for a session")

    async def _seed(self, command: commands.Place | commands.Accept, clicked: Still) -> SessionInfo:
        points_px = command.points_among(self.info.landmarks)
        self._reports |= await self.session.init_landmarks(clicked.frame, points_px)
        return await self.session.info()

    async def _load(self, command: commands.Load) -> None:
        """The plan takes the place of the landmarks, the reference and the window."""
        if self._still is None:
            raise PreconditionError("wait for the first image, so that the snapshot can be checked")
        ndim, session = self._still.frame.geometry.ndim, self.session
        data, plan = await asyncio.to_thread(fitting_snapshot, command.path, ndim)
        # The server would refuse these too, but only after today's landmarks had been removed.
        fitted = plan.with_settings(self.info.settings)
        for limit, wanted in (
            ("max_message_bytes", len(data) + _ENVELOPE_BYTES),
            ("max_library_bytes", len(fitted.library)),
            ("max_landmarks", sum(len(seed.points_px) for seed in fitted.seeds)),
        ):
            check_limit(limit, wanted, getattr(self._limits, limit))
        for name in self.info.landmarks:
            await self._own(command.page, session.remove_landmark(name), Subject.LANDMARKS)
        self._scout.stop()
        loading = session.load_snapshot(data)
        await self._own(command.page, loading, Subject.LANDMARKS, Subject.REFERENCE, Subject.ARMING)
        # Today's window was drawn round another reference, so it goes even if the plan has none.
        update = session.update(window=window_of(plan, self.info.settings))
        await self._own(command.page, update, Subject.WINDOW, Subject.SETTINGS)

    async def _own(self, page: str, edit: Awaitable[SessionInfo], *subjects: Subject) -> None:
        """Make an edit, and note which of the session's changes it was.

        Their author would not do: without an access file, all programs on a computer share a name.
        """
        with self._editing():
            before, info = self.info.revision, await edit
            revisions = [
                change.revision
                for change in info.changes
                if change.revision > before and change.subject in subjects and change.author
            ]
            # Only landmarks are edited several at a time. Any earlier change was someone else's.
            own = revisions if Subject.LANDMARKS in subjects else revisions[-1:]
            self._pages.update(dict.fromkeys(own, page))
            self._adopt(info)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        self._edits_under_way += 1
        try:
            yield
        finally:
            self._edits_under_way -= 1

    # Results

    def _explained(self, result: Result) -> Result:
        """Put a lost stream in plain words. The SDK's are for a programmer."""
        if HoldReason.DISCONNECTED not in result.reasons or HoldReason.SHUTDOWN in result.reasons:
            return result
        if isinstance(self._trouble, NotFoundError):
            return replace(result, reasons=(HoldReason.SHUTDOWN,), detail="the server has lost it")
        is_refused = self._trouble and not isinstance(self._trouble, UnavailableError)
        return replace(result, detail=str(self._trouble) if is_refused else "")

    async def _follow(self) -> None:
        while True:
            async for update in self._watcher:
                self._take(update)
            await asyncio.sleep(POLL_S)
            with suppress(SonolockError):  # it has ended, but its feeder may restore it
                ended = self._watcher
                self._watcher = await self.session.watch(frames=True, backlog=BACKLOG)
                await ended.close()

    def _take(self, update: Update) -> None:
        (result, frame), info = update, self.info
        if result.epoch != self._epoch:  # the old session's images are not this one's
            self._epoch, self._still, self._scout = result.epoch, None, Scout()
            self._feed.history.cut()
        if frame:
            self._still = Still.of(frame, result)
        if info.armed:  # Treatment has the processor to itself.
            self._scout.stop()
        elif frame and self._still and frame.geometry.ndim == 2:
            points_px = self._scout.take(frame, needs_landmarks=not info.landmarks)
            free_px = untaken(points_px, result.landmarks, frame.geometry)
            self._still = replace(self._still, suggested_px=free_px)
        latency_s = result.age_s if result.purpose is Purpose.LIVE else None
        self._feed.history.add(Sample.of(time.monotonic(), result, latency_s))
        armed = HoldReason.DISARMED not in result.reasons
        if (result.epoch, result.revision, armed) != (info.epoch, info.revision, info.armed):
            self._outdated.set()
        self._feed.announce()

    async def _poll(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._outdated.wait(), POLL_S)
            self._outdated.clear()
            try:
                info, self._trouble = await self.session.info(), None
            except SonolockError as error:  # the watcher shows it as a hold
                self._trouble = error
                continue
            if not self._edits_under_way:  # or a page's own edit would show as someone else's
                self._adopt(info)

    def _adopt(self, info: SessionInfo) -> None:
        if info.epoch != self.info.epoch:
            self._reports, self._pages, self._same_points_since = {}, {}, info.revision
        elif info.revision < self.info.revision:
            return  # a newer answer has already arrived
        else:
            self._follow_reference(info)
        self.info, revisions = info, {change.revision for change in info.changes}
        self._reports = {n: report for n, report in self._reports.items() if n in info.landmarks}
        self._pages = {n: page for n, page in self._pages.items() if n in revisions}
        self._feed.announce()

    def _follow_reference(self, info: SessionInfo) -> None:
        """Show the past against a new reference, so that a window can be chosen at once."""
        new = [change for change in info.changes if change.revision > self.info.revision]
        is_complete = len(new) == info.revision - self.info.revision
        if not is_complete or info.settings.calibration != self.info.settings.calibration:
            self._same_points_since = info.revision
        for change in new:
            if change.subject is Subject.LANDMARKS:
                self._same_points_since = max(self._same_points_since, change.revision)
            elif change.subject is Subject.REFERENCE and info.reference:
                revisions = range(self._same_points_since, change.revision)
                self._feed.history.refer_to(info.reference, info.settings, revisions)
