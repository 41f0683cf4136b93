"""The open sessions: admitting them within the limits, finding them, and ending their leases."""

import asyncio
import logging
import math
import secrets
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import closing, contextmanager

from sonolock.core.errors import InvalidInputError, NotFoundError, PreconditionError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.images import MOST_SAMPLES
from sonolock.core.observation import SeedReport, Suggestion
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.core.state import Seed, Snapshot, check_points
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.server import recording
from sonolock.server.archive import Archive
from sonolock.server.hosted import HostedSession
from sonolock.server.logs import log
from sonolock.server.metrics import Metrics
from sonolock.server.scheduler import Scheduler
from sonolock.server.settings import ServerSettings
from sonolock.session.seed_images import grey_copy
from sonolock.session.session import SNAPSHOT_PIXELS
from sonolock.session.suggestions import Suggester
from sonolock.v1 import tracking_pb2 as pb
from sonolock.v1.recording_pb2 import Event, RecordingHeader
from sonolock.wire.errors import UnavailableError, check_limit
from sonolock.wire.info import ServerInfo, encode_server_info
from sonolock.wire.sessions import decode_snapshot, encode_settings, encode_snapshot
from sonolock.wire.transport import SESSION_KEY, check_session_id

DEFAULT_LEASE_S = 30.0
SWEEP_S = 0.25
MOST_SAMPLE_PIXELS = 300 << 20  # ten seconds of 1080p, as the SDK samples them


class SessionManager:
    """Owns the sessions of one server."""

    def __init__(
        self, settings: ServerSettings, info: ServerInfo, scheduler: Scheduler, metrics: Metrics
    ) -> None:
        self.settings, self.info = settings, info
        self.accepting = True
        self._scheduler, self._metrics = scheduler, metrics
        self._sessions: dict[str, HostedSession] = {}
        self._streams: Counter[tuple[HostedSession, str]] = Counter()
        self._closing: set[asyncio.Task[None]] = set()
        self._sweeper = asyncio.create_task(self._sweep())
        for purpose in Purpose:
            metrics.sessions[purpose].set_function(
                lambda p=purpose: sum(s.session.settings.purpose is p for s in self.sessions)  # type: ignore[misc]
            )
        metrics.watchers.set_function(lambda: sum(len(s.audience.watchers) for s in self.sessions))
        metrics.landmarks.set_function(lambda: sum(len(s.session.names) for s in self.sessions))
        metrics.ready.set_function(lambda: self.accepting)

    @property
    def sessions(self) -> list[HostedSession]:
        return list(self._sessions.values())

    def find(self, session_id: str) -> HostedSession:
        if not session_id:
            raise InvalidInputError(f"name the session in the metadata {SESSION_KEY}")
        if session_id not in self._sessions:
            raise NotFoundError(
                f"this server has no session {session_id[:65]!r}: it was closed, its lease ran "
                "out, or the server restarted. Open another, or restore its snapshot"
            )
        return self._sessions[session_id]

    def open(
        self, session_id: str, settings: SessionSettings, lease_s: float, author: str
    ) -> HostedSession:
        limits = self.settings
        if not self.accepting:
            raise UnavailableError("the server is shutting down; open the session on another")
        if not lease_s >= 0:
            raise InvalidInputError(f"lease_s must be positive, not {lease_s}")
        check_limit("max_lease_s", lease_s, limits.max_lease_s)
        check_limit("max_sessions", len(self._sessions) + 1, limits.max_sessions)
        if session_id in self._sessions:
            raise PreconditionError(f"session {session_id} is open already; attach to it instead")
        header = RecordingHeader(
            version=recording.VERSION,
            server=encode_server_info(self.info),
            session_id=check_session_id(session_id or uuid.uuid4().hex),
            epoch=1 + secrets.randbits(52),  # JavaScript's numbers hold no more
            settings=encode_settings(settings),
            opened_by=author,
            opened_at_s=time.monotonic(),
            opened_utc_s=time.time(),
        )
        archive = Archive(header, limits, self._metrics.storage_failures.inc)
        lease_s = lease_s or min(DEFAULT_LEASE_S, limits.max_lease_s)
        hosted = HostedSession(header, lease_s, archive, self._scheduler, self._metrics)
        self._sessions[hosted.id] = hosted
        return hosted

    async def restore(
        self, session_id: str, message: pb.Snapshot, lease_s: float, author: str
    ) -> HostedSession:
        snapshot = self._admit_snapshot(message)
        hosted = self.open(session_id, snapshot.settings, lease_s, author)
        try:
            await _fill(hosted, snapshot, author)
        except BaseException:
            await self.close(hosted, "its snapshot could not be restored")
            raise
        return hosted

    async def load(self, hosted: HostedSession, message: pb.Snapshot, author: str) -> None:
        """Restore a snapshot into a session that may already be fed."""
        snapshot = self._admit_snapshot(message)
        names = [name for seed in snapshot.seeds for name in seed.points_px]
        async with hosted.seeding:
            today = hosted.session.fitted(snapshot)
            self._admit_landmarks(hosted, names)
            await asyncio.shield(_fill(hosted, today, author))

    async def seed(self, hosted: HostedSession, seed: Seed, author: str) -> dict[str, SeedReport]:
        """Seed one point at a time, so that frames are tracked in between."""
        check_points(seed.points_px, seed.frame.geometry)
        reports = {}
        async with hosted.seeding:
            self._admit_landmarks(hosted, seed.points_px)
            for name, (x_px, y_px) in seed.points_px.items():
                event = Event(seed=pb.SeedPoint(name=name, x_px=x_px, y_px=y_px), author=author)
                if report := await hosted.edit(event, seed.frame):
                    reports[name] = report
        return reports

    async def suggest(self, frames: AsyncIterator[Frame]) -> list[Suggestion]:
        """Work in short steps, so that every session's frames are tracked in between."""
        kept: list[Frame] = []
        pixels = 0
        async for frame in frames:
            pixels += math.prod(frame.geometry.size_px)
            check_limit("frames for suggestions", len(kept) + 1, MOST_SAMPLES)
            check_limit("pixels for suggestions", pixels, MOST_SAMPLE_PIXELS)
            kept.append(grey_copy(frame))
        with closing(LandmarkTracker(self._scheduler.engine)) as tracker:
            suggester = await asyncio.to_thread(Suggester, tracker, kept)
            while suggester.step(is_live=True):
                await self._scheduler.gap_for_edit()
            return suggester.finish()

    async def close(self, hosted: HostedSession, why: str) -> None:
        if task := self._start_closing(hosted, why):
            await asyncio.shield(task)

    async def close_all(self, why: str) -> None:
        self.accepting = False
        self._sweeper.cancel()
        for hosted in self.sessions:
            self._start_closing(hosted, why)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def admit_frame(self, geometry: Geometry) -> None:
        limit = "max_frame_pixels" if geometry.ndim == 2 else "max_volume_voxels"
        check_limit(limit, math.prod(geometry.size_px), getattr(self.settings, limit))

    def admit_library(self, size_bytes: int) -> None:
        check_limit("max_library_bytes", size_bytes, self.settings.max_library_bytes)

    def admit_points(self, points: int) -> None:
        check_limit("max_landmarks", points, self.settings.max_landmarks)

    async def snapshot(self, hosted: HostedSession) -> pb.Snapshot:
        """Return a snapshot that is small enough to be sent back in one message."""
        most_bytes = self.settings.max_message_bytes
        snapshot = await hosted.snapshot(min(SNAPSHOT_PIXELS, most_bytes // 2))
        check_limit("max_message_bytes", len(snapshot.library) + 1024, most_bytes)
        return encode_snapshot(snapshot)

    @contextmanager
    def admit_stream(self, hosted: HostedSession, kind: str) -> Iterator[None]:
        """Count each kind of stream apart, so that watchers cannot lock an operator out."""
        check_limit("max_streams", self._streams[hosted, kind] + 1, self.settings.max_streams)
        self._streams[hosted, kind] += 1
        try:
            yield
        finally:
            self._streams -= Counter([(hosted, kind)])

    def _admit_snapshot(self, message: pb.Snapshot) -> Snapshot:
        self.admit_points(len(message.seeds))
        self.admit_points(sum(len(seed.points) for seed in message.seeds))
        snapshot = decode_snapshot(message, self.admit_frame)
        self.admit_library(len(snapshot.library))
        return snapshot

    def _admit_landmarks(self, hosted: HostedSession, names: Collection[str]) -> None:
        self.admit_points(len({*hosted.session.names, *names}))
        capacity = self.settings.max_total_landmarks
        used = capacity - self._scheduler.engine.free_slots
        check_limit("max_total_landmarks", used + len(names), capacity)

    def _start_closing(self, hosted: HostedSession, why: str) -> asyncio.Task[None] | None:
        if self._sessions.get(hosted.id) is not hosted:
            return None
        del self._sessions[hosted.id]
        task = asyncio.create_task(hosted.close(why))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_S)
            self._end_leases()

    def _end_leases(self) -> None:
        for hosted in self.sessions:
            if time.monotonic() > hosted.renewed_at_s + hosted.lease_s:
                log(logging.WARNING, "lease ran out", session=hosted.id)
                self._metrics.leases_expired.inc()
                self._start_closing(hosted, "its lease ran out")


async def _fill(hosted: HostedSession, snapshot: Snapshot, author: str) -> None:
    for part in snapshot.parts():
        await hosted.edit(Event(restore=encode_snapshot(part), author=author))
