"""One session on a server: feeding it, operating it and watching it."""

import asyncio
from collections.abc import Coroutine, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from typing_extensions import Self, Unpack

from sonolock.client.connection import Connection
from sonolock.client.feeder import Feeder, Packed
from sonolock.client.opening import Opening
from sonolock.client.watcher import AsyncWatcher
from sonolock.core.errors import NotFoundError, PreconditionError, SonolockError
from sonolock.core.frame import Vector
from sonolock.core.images import FrameMaker, FrameOptions, Image
from sonolock.core.observation import SeedReport, Suggestion
from sonolock.core.result import Result
from sonolock.core.settings import Purpose, Settings, changed
from sonolock.core.state import Reference, Seed
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.errors import UnavailableError, check_limit
from sonolock.wire.frames import encode_frame, in_chunks
from sonolock.wire.info import SessionInfo, decode_session_info
from sonolock.wire.results import decode_report
from sonolock.wire.sessions import encode_reference, encode_seed, encode_update, parse_snapshot
from sonolock.wire.transport import CHUNK_BYTES

# A server ignores a setting that it does not know, and would then gate in free breathing.
NO_BREATH_HOLD_MODE = "this server is too old to gate in breath-hold; upgrade it"
SLOW_CALL_S = 300.0  # a server's first 3D target compiles its kernels


class AsyncSession:
    """A handle on a session. The one that opened it renews its lease, and ends it on `close`."""

    def __init__(
        self, connection: Connection, info: SessionInfo, spacing_mm: Vector | None, owns: bool
    ) -> None:
        self.id = info.id
        self._connection, self._info = connection, info
        self._live = info.settings.purpose is Purpose.LIVE
        self._feeder = Feeder(connection, info.id, info.settings.purpose)
        self._in_order = asyncio.Lock()
        self._frames = FrameMaker(spacing_mm, self._live)
        self._lease = asyncio.create_task(self._renew_lease()) if owns else None
        connection.resources.add(self)

    @property
    def latest(self) -> Result:
        """The newest result for this handle's frames, as it stands now. Reading it never waits."""
        return self._feeder.latest.naming(self._info.landmarks).now()

    # These two copy the pixels before they return, so the caller may reuse its buffer at once.
    def track(self, image: Image, **options: Unpack[FrameOptions]) -> Coroutine[Any, Any, Result]:
        """Send a frame or volume and return its result.

        In a live session a late answer or a lost connection is a hold, not an error, and the
        wait ends no later than the previous "beam on" expires.
        """
        return self._track(self._encode(image, options))

    def submit(self, image: Image, **options: Unpack[FrameOptions]) -> Coroutine[Any, Any, None]:
        """Send a live frame without waiting for its result, which will appear in `latest`."""
        if not self._live:
            raise PreconditionError("an offline session drops no frame: use track, not submit")
        return self._submit(self._encode(image, options))

    async def init_landmark(
        self, name: str, image: Image, *, x_px: float, y_px: float
    ) -> SeedReport:
        """Add a landmark, or re-seed the one of this name. The frame may be some seconds old."""
        return (await self.init_landmarks(image, {name: (x_px, y_px)}))[name]

    async def init_landmarks(
        self, image: Image, points_px: Mapping[str, Vector]
    ) -> dict[str, SeedReport]:
        """Add or re-seed several landmarks, given as x and y by name, on one frame."""
        request = pb.InitLandmarkRequest()
        encode_seed(Seed(self._frames.current(image), points_px), request.seed)
        link = self._connection
        response = await link.call(link.stub.InitLandmark, [request], self.id)
        self._info = decode_session_info(response.session)
        return {report.name: decode_report(report) for report in response.reports}

    async def suggest_landmarks(self, images: Iterable[Image]) -> list[Suggestion]:
        """Return good landmarks in the first of some seconds of frames, best first.

        They lie on tissue, breathe with the liver and are spread out. There may be none.
        """
        requests = []
        for frame in self._frames.sample(images, self._info.settings.frame_period_s):
            requests.append(pb.SuggestLandmarksRequest())
            encode_frame(frame, requests[-1].frame)
        link = self._connection
        response = await link.call(link.stub.SuggestLandmarks, requests, self.id, SLOW_CALL_S)
        return [Suggestion((one.x_px, one.y_px), one.quality) for one in response.suggestions]

    async def init_target(self, library: bytes | Path | str) -> SessionInfo:
        """Track the 3D target of a file from `sonolock library build`, or of its bytes."""
        data = library if isinstance(library, bytes) else Path(library).read_bytes()
        link = self._connection
        limits = (
            await link.call(link.stub.GetServerInfo, pb.GetServerInfoRequest(), self.id)
        ).limits
        check_limit("max_library_bytes", len(data), limits.max_library_bytes)  # before the upload
        starts = range(0, len(data), CHUNK_BYTES)
        pieces = [pb.InitTargetRequest(library=data[at : at + CHUNK_BYTES]) for at in starts]
        return await self._call(self._connection.stub.InitTarget, pieces, SLOW_CALL_S)

    async def remove_landmark(self, name: str) -> SessionInfo:
        """Forget a landmark."""
        request = pb.RemoveLandmarkRequest(name=name)
        return await self._call(self._connection.stub.RemoveLandmark, request)

    async def update(self, **changes: Unpack[Settings]) -> SessionInfo:
        """Change some settings and keep the rest. A window or calibration of None is cleared."""
        changed((await self.info()).settings, changes)  # checks them as the server will
        info = await self._call(self._connection.stub.UpdateSession, encode_update(changes))
        if changes.get("breath_hold") and not info.settings.breath_hold:
            raise PreconditionError(NO_BREATH_HOLD_MODE)
        return info

    async def set_reference(
        self, reference: Reference, *, confirm_grid: bool = False
    ) -> SessionInfo:
        """Load a reference that was exported earlier, as `info().reference`.

        One that names no grid is refused, unless you confirm that it was made on this session's.
        """
        encoded = encode_reference(reference)
        request = pb.SetReferenceRequest(reference=encoded, confirm_grid=confirm_grid)
        return await self._call(self._connection.stub.SetReference, request)

    async def zero_here(self, duration_s: float = 0.0) -> SessionInfo:
        """Make the mean position over the past seconds the reference; 0 takes the latest frame."""
        request = pb.SetReferenceRequest(zero_here_s=duration_s)
        return await self._call(self._connection.stub.SetReference, request)

    async def arm(self, revision: int) -> SessionInfo:
        """Let the gate allow the beam, if nothing has changed since the reviewed revision."""
        return await self._call(self._connection.stub.Arm, pb.ArmRequest(revision=revision))

    async def disarm(self) -> SessionInfo:
        """Hold the beam until the next `arm`."""
        return await self._call(self._connection.stub.Disarm, pb.DisarmRequest())

    async def info(self) -> SessionInfo:
        """Return the session's settings, revision, reference and counts."""
        return await self._call(self._connection.stub.GetSession, pb.GetSessionRequest())

    async def snapshot(self) -> bytes:
        """Return what `restore` needs: a serialized `Snapshot` message, seed images included."""
        link = self._connection
        response = await link.call(link.stub.GetSnapshot, pb.GetSnapshotRequest(), self.id)
        return bytes(response.snapshot.SerializeToString())

    async def load_snapshot(self, snapshot: bytes) -> SessionInfo:
        """Restore a snapshot into this session, which has no landmarks and keeps its settings."""
        request = pb.LoadSnapshotRequest(snapshot=parse_snapshot(snapshot))
        return await self._call(self._connection.stub.LoadSnapshot, request, SLOW_CALL_S)

    def watch(self, *, frames: bool = False, backlog: int = 1) -> Opening[AsyncWatcher]:
        """Follow the session's results. Only the newest is kept, unless `backlog` asks for more."""

        async def start() -> AsyncWatcher:
            return await AsyncWatcher(self._connection, self.id, frames, max(1, backlog)).start()

        return Opening(start())

    async def detach(self) -> None:
        """Stop feeding and renewing. The session stays open for `attach` until its lease ends."""
        self._connection.resources.discard(self)
        if self._lease:
            self._lease.cancel()
            self._lease = None
        await self._feeder.close()

    async def end(self) -> SessionInfo:
        """End the session for everyone, whoever opened it."""
        await self.detach()
        return await self._call(self._connection.stub.CloseSession, pb.CloseSessionRequest())

    async def close(self) -> None:
        """End a session that this handle opened, and detach from any other."""
        with suppress(NotFoundError, UnavailableError):  # gone, or the lease will end it
            await (self.end() if self._lease else self.detach())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _encode(self, image: Image, options: FrameOptions) -> Packed:
        frame = self._frames.next(image, options, self._info.settings.frame_period_s)
        request = pb.TrackFrameRequest(
            pose_age_s=options.get("pose_age_s", 0.0), with_mask=options.get("with_mask", False)
        )
        return request, list(in_chunks(frame))

    async def _track(self, packed: Packed) -> Result:
        if not self._live:
            async with self._in_order:
                return (await self._feeder.exchange(packed, SLOW_CALL_S)).result
        dated = await self._feeder.exchange(packed, self._info.settings.max_age_s)
        return (dated if dated.result.landmarks else dated.naming(self._info.landmarks)).now()

    async def _submit(self, packed: Packed) -> None:
        self._feeder.send(packed)
        await asyncio.sleep(0)  # or a loop that only submits would never let a frame leave

    async def _call(self, method: Any, request: object, timeout_s: float = 0.0) -> SessionInfo:
        """Make a call that answers with the session's state."""
        response = await self._connection.call(method, request, self.id, timeout_s)
        self._info = decode_session_info(response.session)
        return self._info

    async def _renew_lease(self) -> None:
        period_s = self._info.lease_s / 3
        while True:
            await asyncio.sleep(period_s)
            with suppress(SonolockError):  # the user's own next call reports it
                await self._call(self._connection.stub.RenewLease, pb.RenewLeaseRequest(), period_s)
