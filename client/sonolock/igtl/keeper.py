"""The bridge's session: opening it or taking it over, and restoring it if it is lost."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import replace

from sonolock.client import AsyncClient, AsyncSession, UnavailableError
from sonolock.core.errors import (
    InvalidInputError,
    LimitError,
    NotFoundError,
    PreconditionError,
    SonolockError,
)
from sonolock.core.frame import Geometry
from sonolock.core.settings import SessionSettings
from sonolock.core.state import Reference
from sonolock.igtl import takeover
from sonolock.igtl.commands import Operator, describe, format_window
from sonolock.igtl.scans import Scan
from sonolock.igtl.settings import BridgeSettings
from sonolock.v1.tracking_pb2 import Snapshot
from sonolock.wire.frames import decode_geometry
from sonolock.wire.sessions import parse_snapshot
from sonolock.wire.snapshot_files import refitted, write_snapshot

NAMED_LEASE_S = 300.0  # time for a person to notice a crash and to start the bridge again
_POLL_S = 0.25
_SNAPSHOT_RETRY_S = 5.0

log = logging.getLogger(__name__)


class SessionKeeper:
    """Call `find` at the start and `open` with the first image. Run `keep` beside them."""

    def __init__(self, settings: BridgeSettings, client: AsyncClient) -> None:
        self.session: AsyncSession | None = None
        self.snapshot = b""  # empty if there is none that can be trusted
        self._snapshot_error = ""
        self._settings, self._client = settings, client
        self._session_settings = settings.session
        self._lease_s = 0.0
        self._found: AsyncSession | None = None  # a session that another bridge opened

    async def find(self) -> None:
        """Look for a session of the given name that a crashed bridge has left behind."""
        limits = (await self._client.info()).limits
        if self._settings.session_id is None:
            return
        self._lease_s = min(NAMED_LEASE_S, limits.max_lease_s)
        try:
            found = self._found or await self._client.attach(self._settings.session_id)
            await takeover.await_no_feeder(found)
            self._found = found
        except NotFoundError:
            self._found = None

    async def open(self, first: Scan, period_s: float) -> Geometry:
        """Take over the session that was found, or open a new one. Return its grid."""
        self._session_settings = self._settings_for(first.frame.geometry, period_s)
        await self.find()  # again, since the first image may have been long in coming
        if self._found:
            return await self._take_over(self._found, first)
        if self._settings.snapshot:
            return await self._open_plan(first)
        session = await self._open_empty(self._settings.session_id)
        log.info("opened session %s at %.3g frames a second", session.id, 1 / period_s)
        try:
            await self._fill(session, first)
        except SonolockError:
            await session.close()  # or the next start would take over a half-made session
            raise
        self.session = session
        return first.frame.geometry

    async def restore(self, lost: AsyncSession) -> None:
        """Open a session in place of one that the service no longer has."""
        with suppress(UnavailableError):  # the next image tries again
            self.session = await self._from_snapshot(lost.id) or await self._begin_anew(lost.id)
            self._found = None
            await lost.detach()

    async def keep(self) -> None:
        """Keep a snapshot of the latest edits, whoever makes them, and keep the lease alive."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_edits())
            tasks.create_task(self._renew_found())

    async def release(self, *, end: bool) -> None:
        """End the session, or leave it open for another bridge to take over."""
        if self.session is None:
            return
        try:
            if path := self._settings.save_snapshot:
                with suppress(SonolockError):  # the service is gone, so the last one is saved
                    await self._take_snapshot(self.session)
                log.info("%s", write_snapshot(path, self.snapshot))
        finally:
            with suppress(SonolockError):  # it is gone, or its lease will end it
                await (self.session.end() if end else self.session.detach())

    def _settings_for(self, geometry: Geometry, period_s: float) -> SessionSettings:
        settings, probe = self._settings.session, self._settings.calibration
        if (least_s := settings.scanner_delay_s + period_s) >= settings.max_age_s:
            raise InvalidInputError(
                f"at {1 / period_s:.3g} frames a second every result would expire before the "
                f"next; allow more than {1e3 * least_s:.0f} ms with --max-age-ms"
            )
        calibration = probe.for_session(geometry) if probe else None
        return replace(settings, frame_period_s=period_s, calibration=calibration)

    async def _open_empty(self, session_id: str | None) -> AsyncSession:
        return await self._client.session(
            settings=self._session_settings, session_id=session_id, lease_s=self._lease_s
        )

    async def _open_plan(self, first: Scan) -> Geometry:
        """Restore another day's snapshot with today's settings. Return the session's grid."""
        settings, grid = self._session_settings, first.frame.geometry
        plan = refitted(self._settings.snapshot, replace(settings, calibration=None))
        planned = parse_snapshot(plan)
        if planned.HasField("geometry") and grid.is_same_grid(decode_geometry(planned.geometry)):
            grid = decode_geometry(planned.geometry)
        session = await self._client.restore(
            plan, session_id=self._settings.session_id, lease_s=self._lease_s
        )
        try:
            # A calibration is for the grid that the session has seen last, which must be today's.
            await session.track(replace(first.frame, geometry=grid))
            await session.update(calibration=settings.calibration)
        except SonolockError:
            await session.close()
            raise
        log.info("opened session %s from the snapshot, disarmed", session.id)
        self.session = session
        return grid

    async def _from_snapshot(self, session_id: str) -> AsyncSession | None:
        if not self.snapshot:
            return None
        try:
            session = await self._client.restore(
                self.snapshot, session_id=session_id, lease_s=self._lease_s
            )
        except (InvalidInputError, LimitError) as error:
            log.warning("the service refused the snapshot: %s", error)
            return None
        log.info("restored session %s, disarmed", session_id)
        return session

    async def _begin_anew(self, session_id: str) -> AsyncSession:
        """Open a session without the options' landmarks, which were pixels of the first image."""
        session = await self._open_empty(session_id)
        if self._settings.library:
            await session.init_target(self._settings.library)
        log.warning("session %s has lost its landmarks and its reference", session_id)
        return session

    async def _fill(self, session: AsyncSession, first: Scan) -> None:
        """Give a session the target, landmarks and reference of the options, if it has none."""
        settings, info = self._settings, await session.info()
        reference = None if info.reference else self._reference_on(first.frame.geometry)
        if not info.landmarks and settings.library:
            await session.init_target(settings.library)
        if not info.landmarks and settings.landmarks_px:
            log.info("%s", await Operator.seed(session, first.frame, dict(settings.landmarks_px)))
        if reference:
            await session.set_reference(reference)

    def _reference_on(self, geometry: Geometry) -> Reference | None:
        """Return the options' reference, once it is known to belong to the scanner's grid.

        The session cannot check this before it has landmarks, and those may be placed later.
        """
        reference = self._settings.reference
        if reference is None or reference.in_room:
            return reference
        if reference.geometry is None:
            return replace(reference, geometry=geometry if self._settings.confirm_grid else None)
        if not reference.geometry.is_same_grid(geometry):
            raise PreconditionError(
                f"the reference was made on {reference.geometry}, but the image has {geometry}; "
                "set the scanner as it was, or start without --reference and zero again"
            )
        return reference

    # Taking over

    async def _take_over(self, session: AsyncSession, first: Scan) -> Geometry:
        info = await session.info()
        await self._take_snapshot(session)
        left = Snapshot.FromString(self.snapshot)
        grid = decode_geometry(left.geometry) if left.HasField("geometry") else first.frame.geometry
        differences = takeover.differences(info, self._session_settings, self._settings.reference)
        if not grid.is_same_grid(first.frame.geometry):
            differences.append(f"its images had {grid}, and these have {first.frame.geometry}")
        if self.snapshot and info.landmarks and left.library != self._settings.library:
            differences.append("it has another --library")
        if differences:
            raise PreconditionError(
                f"session {session.id} was not taken over, because {'; '.join(differences)}. "
                "Start the bridge as before, or give another --session to begin anew"
            )
        # The window can be typed at any time, so the session's is newer than the option.
        window = info.settings.window or self._session_settings.window
        if self._session_settings.window not in (None, window):
            log.warning("kept the session's window, %s, and not --window", format_window(window))
        # This edit also disarms.
        await session.update(frame_period_s=self._session_settings.frame_period_s, window=window)
        if self._settings.library and not self.snapshot:  # the two could not be compared
            await session.init_target(self._settings.library)
        await self._fill(session, first)
        log.info("took over session %s: %s", session.id, describe(await session.info()))
        self.session = session
        return grid

    async def _renew_found(self) -> None:
        """Keep a session open that was found, since the SDK renews only those that it opened.

        Frames and edits renew a lease. A session without frames holds the beam already, so
        disarming it is an edit that changes nothing else.
        """
        frames_received, wait_s = None, 0.0
        while True:
            if found := self._found:
                with suppress(SonolockError):  # the next image reports it
                    info = await found.info()
                    if info.frames_received == frames_received or not info.has_feeder:
                        await found.disarm()
                    frames_received, wait_s = info.frames_received, info.lease_s / 4
            await asyncio.sleep(max(wait_s, _POLL_S))

    # Snapshots

    async def _follow_edits(self) -> None:
        kept, retry_at_s = None, math.inf
        while True:
            await asyncio.sleep(_POLL_S)
            if self.session is None:
                continue
            state = (self.session.latest.epoch, self.session.latest.revision)
            if state != kept or time.monotonic() > retry_at_s:
                with suppress(SonolockError):  # the service is gone, and the next image reports it
                    await self._take_snapshot(self.session)
                    kept = state
                    retry_at_s = math.inf if self.snapshot else time.monotonic() + _SNAPSHOT_RETRY_S

    async def _take_snapshot(self, session: AsyncSession) -> None:
        """Replace the snapshot. If the service is gone, the last one is kept for its return."""
        try:
            self.snapshot, self._snapshot_error = await session.snapshot(), ""
        except SonolockError as error:
            await session.info()  # this raises if the service or the session is gone
            # An older snapshot would bring back landmarks or a reference that have been replaced.
            self.snapshot = b""
            if str(error) != self._snapshot_error:
                log.warning("the session will not survive a restart of the service: %s", error)
            self._snapshot_error = str(error)
