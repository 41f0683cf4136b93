"""Settings, references and snapshots."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

from google.protobuf.message import DecodeError

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.core.settings import Calibration, SessionSettings, Window
from sonolock.core.state import Reference, Seed, Snapshot, check_point
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.enums import PURPOSES
from sonolock.wire.frames import decode_frame, decode_geometry, encode_frame, encode_geometry
from sonolock.wire.plans import decode_view, encode_view

SNAPSHOT_VERSION = 2
_SETTINGS = [field.name for field in fields(SessionSettings)]


def encode_settings(settings: SessionSettings) -> pb.SessionSettings:
    return encode_update({name: getattr(settings, name) for name in _SETTINGS}).settings


def decode_settings(message: pb.SessionSettings) -> SessionSettings:
    """Read settings. What the message leaves out takes its default."""
    return SessionSettings(**_given(message))


def encode_update(changes: Mapping[str, Any]) -> pb.UpdateSessionRequest:
    """Ask for some settings to change. A window or calibration of None is cleared."""
    values = {name: value for name, value in changes.items() if value is not None}
    if "purpose" in values:
        values["purpose"] = PURPOSES.number[values["purpose"]]
    for name in values.keys() & {"window", "calibration"}:
        values[name] = vars(values[name])
    return pb.UpdateSessionRequest(
        settings=pb.SessionSettings(**values),
        clear_window="window" in changes and "window" not in values,
        clear_calibration="calibration" in changes and "calibration" not in values,
    )


def apply_update(request: pb.UpdateSessionRequest, settings: SessionSettings) -> SessionSettings:
    changes = _given(request.settings)
    if request.clear_window:
        changes["window"] = None
    if request.clear_calibration:
        changes["calibration"] = None
    return replace(settings, **changes)


def _given(message: pb.SessionSettings) -> dict[str, Any]:
    values = {field.name: value for field, value in message.ListFields()}
    if message.ByteSize() > 1024:  # errors quote values, and long lists are slow to copy
        raise InvalidInputError("the settings have too many values")
    if "purpose" in values:
        values["purpose"] = PURPOSES.member.get(message.purpose, message.purpose)
    if "window" in values:
        values["window"] = Window(tuple(message.window.low_mm), tuple(message.window.high_mm))
    if "calibration" in values:
        given = {field.name: value for field, value in message.calibration.ListFields()}
        values["calibration"] = Calibration(given.pop("image_to_probe", ()), **given)
    return values


def encode_reference(reference: Reference) -> pb.Reference:
    positions = {name: pb.Point(coordinates=p) for name, p in reference.positions_mm.items()}
    geometry = encode_geometry(reference.geometry) if reference.geometry else None
    return pb.Reference(positions_mm=positions, in_room=reference.in_room, geometry=geometry)


def decode_reference(message: pb.Reference) -> Reference:
    if message.ByteSize() > 100_000:
        raise InvalidInputError("the reference has too many positions")
    positions = message.positions_mm
    # Sorted, since a map's order differs from run to run and sums must not.
    return Reference(
        {name: tuple(positions[name].coordinates) for name in sorted(positions)},
        message.in_room,
        decode_geometry(message.geometry) if message.HasField("geometry") else None,
    )


def encode_seed(seed: Seed, into: pb.Seed) -> None:
    encode_frame(seed.frame, into.frame)
    for name, (x_px, y_px) in seed.points_px.items():
        into.points.add(name=name, x_px=x_px, y_px=y_px)


def decode_seed(message: pb.Seed, admit: Callable[[Geometry], None] = lambda _: None) -> Seed:
    """Read a seed and check all its points, so that one bad point adds none."""
    frame = decode_frame(message.frame, admit)
    points = {point.name: (point.x_px, point.y_px) for point in message.points}
    if not 0 < len(points) == len(message.points):
        raise InvalidInputError("a seed needs one or more points, each with a name of its own")
    for name, point in points.items():
        check_point(name, point, frame.geometry)
    return Seed(frame, points)


def encode_snapshot(snapshot: Snapshot) -> pb.Snapshot:
    message = pb.Snapshot(
        version=SNAPSHOT_VERSION,
        settings=encode_settings(snapshot.settings),
        library=snapshot.library,
        reference=encode_reference(snapshot.reference) if snapshot.reference else None,
        geometry=encode_geometry(snapshot.geometry) if snapshot.geometry else None,
        view=encode_view(snapshot.view) if snapshot.view else None,
    )
    for seed in snapshot.seeds:
        encode_seed(seed, message.seeds.add())
    return message


def parse_snapshot(data: bytes) -> pb.Snapshot:
    try:
        return pb.Snapshot.FromString(data)
    except DecodeError:
        raise InvalidInputError("this is not a snapshot, or it is damaged") from None


def decode_snapshot(
    message: pb.Snapshot, admit: Callable[[Geometry], None] = lambda _: None
) -> Snapshot:
    if not 1 <= message.version <= SNAPSHOT_VERSION:
        raise InvalidInputError(
            f"this build reads snapshots of version 1 to {SNAPSHOT_VERSION}, not {message.version}"
        )
    geometry = decode_geometry(message.geometry) if message.HasField("geometry") else None
    if geometry:
        admit(geometry)  # the seeds' frames will be enlarged to it
    return Snapshot(
        decode_settings(message.settings),
        tuple(decode_seed(seed, admit) for seed in message.seeds),
        message.library,
        decode_reference(message.reference) if message.HasField("reference") else None,
        geometry,
        decode_view(message.view, admit) if message.HasField("view") else None,
    )
