"""The RPCs of TrackingService. Each checks a right, converts, and calls the sessions."""

# ruff: noqa: N802

from collections.abc import AsyncIterator
from typing import Any

from sonolock.core.frame import Frame
from sonolock.server.calls import Call
from sonolock.server.hosted import HostedSession
from sonolock.server.manager import SessionManager
from sonolock.server.security import Right
from sonolock.server.streams import Feed, Watch
from sonolock.v1 import tracking_pb2 as pb
from sonolock.v1.recording_pb2 import Event
from sonolock.wire.frames import decode_frame
from sonolock.wire.info import encode_server_info, encode_session_info
from sonolock.wire.results import encode_report, encode_suggestion
from sonolock.wire.sessions import decode_seed, decode_settings


class TrackingServicer:
    """Any known caller may ask what the server and its sessions are. The rest needs a right."""

    def __init__(self, manager: SessionManager) -> None:
        self._manager = manager

    async def GetServerInfo(self, call: Call[pb.GetServerInfoRequest]) -> pb.GetServerInfoResponse:
        return encode_server_info(self._manager.info)

    async def ListSessions(self, call: Call[pb.ListSessionsRequest]) -> pb.ListSessionsResponse:
        return pb.ListSessionsResponse(sessions=map(_info, self._manager.sessions))

    async def GetSession(self, call: Call[pb.GetSessionRequest]) -> pb.GetSessionResponse:
        return pb.GetSessionResponse(session=_info(self._find(call, *Right)))

    async def OpenSession(self, call: Call[pb.OpenSessionRequest]) -> pb.OpenSessionResponse:
        request, manager, author = call.request, self._manager, call.caller.name
        if request.HasField("snapshot"):
            call.caller.require(Right.OPERATE)
            hosted = await manager.restore(
                call.session_id, request.snapshot, request.lease_s, author
            )
        else:
            call.caller.require(Right.FEED, Right.OPERATE)
            settings = decode_settings(request.settings)
            hosted = manager.open(call.session_id, settings, request.lease_s, author)
        return pb.OpenSessionResponse(session=_info(hosted))

    async def CloseSession(self, call: Call[pb.CloseSessionRequest]) -> pb.CloseSessionResponse:
        hosted = self._find(call, Right.FEED, Right.OPERATE)
        if call.caller.name != hosted.opened_by:
            call.caller.require(Right.OPERATE)
        await self._manager.close(hosted, f"ended by {call.caller.name}")
        return pb.CloseSessionResponse(session=_info(hosted))

    async def RenewLease(self, call: Call[pb.RenewLeaseRequest]) -> pb.RenewLeaseResponse:
        hosted = self._find(call, Right.FEED, Right.OPERATE)
        hosted.renew()
        return pb.RenewLeaseResponse(session=_info(hosted))

    async def InitLandmark(self, call: Call[pb.InitLandmarkRequest]) -> None:
        hosted, manager = self._find(call, Right.OPERATE), self._manager
        with manager.admit_stream(hosted, "edit"):
            await call.admit()
            while request := await call.read():
                manager.admit_points(len(request.seed.points))
                seed = decode_seed(request.seed, manager.admit_frame)
                reports = await manager.seed(hosted, seed, call.caller.name)
                encoded = [encode_report(name, report) for name, report in reports.items()]
                await call.write(pb.InitLandmarkResponse(reports=encoded, session=_info(hosted)))

    async def SuggestLandmarks(
        self, call: Call[pb.SuggestLandmarksRequest]
    ) -> pb.SuggestLandmarksResponse:
        hosted, manager = self._find(call, Right.OPERATE), self._manager

        async def frames() -> AsyncIterator[Frame]:
            while request := await call.read():
                hosted.renew()
                yield decode_frame(request.frame, manager.admit_frame)

        with manager.admit_stream(hosted, "edit"):
            await call.admit()
            found = await manager.suggest(frames())
        return pb.SuggestLandmarksResponse(suggestions=map(encode_suggestion, found))

    async def InitTarget(self, call: Call[pb.InitTargetRequest]) -> pb.InitTargetResponse:
        library = bytearray()
        with self._manager.admit_stream(self._find(call, Right.OPERATE), "edit"):
            await call.admit()
            while request := await call.read():
                library += request.library
                self._manager.admit_library(len(library))
            session = await self._edit(call, Event(library=bytes(library)))
        return pb.InitTargetResponse(session=session)

    async def RemoveLandmark(
        self, call: Call[pb.RemoveLandmarkRequest]
    ) -> pb.RemoveLandmarkResponse:
        return pb.RemoveLandmarkResponse(session=await self._edit(call, Event(remove=call.request)))

    async def UpdateSession(self, call: Call[pb.UpdateSessionRequest]) -> pb.UpdateSessionResponse:
        return pb.UpdateSessionResponse(session=await self._edit(call, Event(update=call.request)))

    async def SetReference(self, call: Call[pb.SetReferenceRequest]) -> pb.SetReferenceResponse:
        event = Event(set_reference=call.request)
        return pb.SetReferenceResponse(session=await self._edit(call, event))

    async def Arm(self, call: Call[pb.ArmRequest]) -> pb.ArmResponse:
        return pb.ArmResponse(session=await self._edit(call, Event(arm=call.request)))

    async def Disarm(self, call: Call[pb.DisarmRequest]) -> pb.DisarmResponse:
        return pb.DisarmResponse(session=await self._edit(call, Event(disarm=call.request)))

    async def GetSnapshot(self, call: Call[pb.GetSnapshotRequest]) -> pb.GetSnapshotResponse:
        snapshot = await self._manager.snapshot(self._find(call, Right.OPERATE))
        return pb.GetSnapshotResponse(snapshot=snapshot)

    async def LoadSnapshot(self, call: Call[pb.LoadSnapshotRequest]) -> pb.LoadSnapshotResponse:
        hosted = self._find(call, Right.OPERATE)
        await self._manager.load(hosted, call.request.snapshot, call.caller.name)
        return pb.LoadSnapshotResponse(session=_info(hosted))

    async def TrackFrame(self, call: Call[pb.TrackFrameRequest]) -> None:
        await Feed(call, self._find(call, Right.FEED)).run(self._manager.admit_frame)

    async def WatchSession(self, call: Call[pb.WatchSessionRequest]) -> None:
        hosted = self._find(call, Right.WATCH)
        with self._manager.admit_stream(hosted, "watch"):
            await Watch(call, hosted).run()

    def _find(self, call: Call[Any], *any_of: Right) -> HostedSession:
        call.caller.require(*any_of)
        return self._manager.find(call.session_id)

    async def _edit(self, call: Call[Any], event: Event) -> pb.SessionInfo:
        hosted, event.author = self._find(call, Right.OPERATE), call.caller.name
        await hosted.edit(event)
        return _info(hosted)


def _info(hosted: HostedSession) -> pb.SessionInfo:
    return encode_session_info(hosted.info)
