"""What a server says about itself and its sessions."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from sonolock.core.state import Change, Status, Subject
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.enums import REASONS, SUBJECTS
from sonolock.wire.sessions import (
    decode_reference,
    decode_settings,
    encode_reference,
    encode_settings,
)


@dataclass(frozen=True)
class Limits:
    """What the server refuses beyond."""

    max_sessions: int
    max_landmarks: int
    max_total_landmarks: int
    max_streams: int
    max_frame_pixels: int
    max_volume_voxels: int
    max_library_bytes: int
    max_message_bytes: int
    max_lease_s: float


@dataclass(frozen=True)
class ServerInfo:
    """The build that is serving, and the device that it really uses."""

    version: str
    preset: str
    runtime: str
    device: str
    weights_sha256: str
    limits: Limits


@dataclass(frozen=True, kw_only=True)
class SessionInfo(Status):
    """A session's status, and what its server knows about it."""

    id: str
    lease_s: float
    opened_by: str
    has_feeder: bool
    watchers: int
    frames_received: int  # once the session is idle, the sum of the next three
    frames_tracked: int
    frames_dropped: int
    frames_rejected: int
    recording: bool
    storage_error: str  # why the recording or the journal's file stopped, if one did


def encode_server_info(info: ServerInfo) -> pb.GetServerInfoResponse:
    return pb.GetServerInfoResponse(**asdict(info))


def decode_server_info(message: pb.GetServerInfoResponse) -> ServerInfo:
    values = _fields_of(ServerInfo, message)
    values["limits"] = Limits(**_fields_of(Limits, message.limits))
    return ServerInfo(**values)


def encode_session_info(info: SessionInfo) -> pb.SessionInfo:
    values = _fields_of(SessionInfo, info)
    values["settings"] = encode_settings(info.settings)
    values["reference"] = info.reference and encode_reference(info.reference)
    values["changes"] = map(_encode_change, info.changes)
    return pb.SessionInfo(**values)


def decode_session_info(message: pb.SessionInfo) -> SessionInfo:
    values = _fields_of(SessionInfo, message)
    values["settings"] = decode_settings(message.settings)
    values["landmarks"] = tuple(message.landmarks)
    has_reference = message.HasField("reference")
    values["reference"] = decode_reference(message.reference) if has_reference else None
    values["changes"] = tuple(map(_decode_change, message.changes))
    return SessionInfo(**values)


def _encode_change(change: Change) -> pb.Change:
    return pb.Change(
        revision=change.revision,
        subject=SUBJECTS.number[change.subject],
        what=change.what,
        author=change.author,
        reasons=[REASONS.number[reason] for reason in change.reasons],
    )


def _decode_change(message: pb.Change) -> Change:
    subject = SUBJECTS.member.get(message.subject, Subject.SETTINGS)
    reasons = tuple(REASONS.member[n] for n in message.reasons if n in REASONS.member)
    return Change(message.revision, subject, message.what, message.author, reasons)


def _fields_of(kind: type[Any], source: object) -> dict[str, Any]:
    return {field.name: getattr(source, field.name) for field in fields(kind)}
