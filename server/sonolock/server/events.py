"""Applies an event to a session. The server and replay both do it here, so they cannot disagree."""

from functools import partial

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame
from sonolock.core.observation import SeedReport
from sonolock.core.result import HoldReason, Result
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.session.screening import Screening
from sonolock.session.session import Session
from sonolock.session.supervisor import Journal
from sonolock.session.timeline import Arrival
from sonolock.v1.recording_pb2 import Event, FrameEvent, RecordingHeader
from sonolock.wire.enums import REASONS
from sonolock.wire.sessions import apply_update, decode_reference, decode_settings, decode_snapshot


def open_session(
    header: RecordingHeader, engine: Engine, journal: Journal | None = None
) -> Session:
    return Session(
        decode_settings(header.settings),
        partial(LandmarkTracker, engine),
        epoch=header.epoch,
        now_s=header.opened_at_s,
        utc_s=header.opened_utc_s,
        author=header.opened_by,
        journal=journal,
    )


def screen(session: Session, event: FrameEvent, frame: Frame) -> Screening:
    """The first step of a frame's event. `Session.decide`, at the event's time, is the last."""
    arrival = Arrival(event.received_at_s, event.age_s, event.pose_age_s, event.dropped)
    return session.screen(frame, arrival, event.with_mask)


def reject(session: Session, event: Event) -> Result:
    rejection = event.rejection
    reason = REASONS.member.get(rejection.reason, HoldReason.BAD_FRAME)
    captured_at_s = rejection.captured_at_s if rejection.HasField("captured_at_s") else None
    dropped = rejection.frame.dropped
    return session.reject(reason, rejection.detail, event.at_s, captured_at_s, dropped)


def edit(session: Session, event: Event, frame: Frame | None) -> SeedReport | None:
    """Apply a control call. `frame` is that of a seed."""
    when = event.at_s, event.author
    match event.WhichOneof("kind"):
        case "seed" if frame:
            point = event.seed
            return session.seed(point.name, frame, (point.x_px, point.y_px), *when)
        case "library":
            from sonolock.volume.library import Library

            session.set_target(Library.from_bytes(event.library), *when)
        case "restore":
            session.restore(decode_snapshot(event.restore), *when)
        case "remove":
            session.remove(event.remove.name, *when)
        case "update":
            session.update(apply_update(event.update, session.settings), *when)
        case "set_reference" if event.set_reference.HasField("reference"):
            request = event.set_reference
            reference = decode_reference(request.reference)
            session.set_reference(reference, *when, confirm_grid=request.confirm_grid)
        case "set_reference" if event.set_reference.HasField("zero_here_s"):
            session.zero_here(event.set_reference.zero_here_s, *when)
        case "set_reference":
            raise InvalidInputError("give either a reference or zero_here_s")
        case "arm":
            session.arm(event.arm.revision, *when)
        case "disarm":
            session.disarm(*when)
        case "reconnect":
            session.reconnect(*when)
        case kind:
            raise InvalidInputError(f"this build cannot apply the event {kind!r}")
    return None
