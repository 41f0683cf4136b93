"""A snapshot's view, and a result's comparison with it."""

from collections.abc import Callable
from dataclasses import asdict

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.core.plan import Move, PlanComparison, Rest, View
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.frames import decode_frame, encode_frame

_MOST_BYTES = 100_000  # beside the pixels


def encode_view(view: View) -> pb.View:
    message = pb.View(
        points_mm={name: pb.Point(coordinates=mm) for name, mm in view.points_mm.items()},
        rest=pb.Rest(**asdict(view.rest)) if view.rest else None,
        image_to_room=view.image_to_room,
    )
    encode_frame(view.frame, message.frame)
    return message


def decode_view(message: pb.View, admit: Callable[[Geometry], None]) -> View:
    frame, points, rest = decode_frame(message.frame, admit), message.points_mm, message.rest
    if message.ByteSize() - frame.pixels.nbytes > _MOST_BYTES:
        raise InvalidInputError("the snapshot's view has too many positions")
    return View(
        frame,
        {name: tuple(points[name].coordinates) for name in sorted(points)},
        Rest(tuple(rest.shift_mm), rest.bound_mm, tuple(rest.inhale_mm))
        if message.HasField("rest")
        else None,
        tuple(message.image_to_room),
    )


def encode_comparison(comparison: PlanComparison | None) -> pb.PlanComparison | None:
    return pb.PlanComparison(**asdict(comparison)) if comparison else None


def decode_comparison(message: pb.PlanComparison) -> PlanComparison:
    couch_shift = _decode_move(message.couch_shift) if message.HasField("couch_shift") else None
    return PlanComparison(_decode_move(message.view_offset), message.is_same_phase, couch_shift)


def _decode_move(message: pb.Move) -> Move:
    return Move(
        tuple(message.shift_mm),
        tuple(message.rotation_deg),
        tuple(message.pivot_mm),
        message.shift_bound_mm,
        message.rotation_bound_deg,
    )
