"""Results and seed reports. Whatever a message leaves out or garbles is read as lost and hold."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from sonolock.core.frame import Vector
from sonolock.core.observation import Mask, SeedReport, SeedWarning, State, Suggestion
from sonolock.core.result import BreathHold, Displacement, Landmark, Prediction, Result
from sonolock.core.settings import Purpose
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.enums import PURPOSES, REASONS, STATES, WARNINGS
from sonolock.wire.plans import decode_comparison, encode_comparison


def encode_result(result: Result) -> pb.Result:
    message = pb.Result(
        beam_on=result.beam_on,
        reasons=[REASONS.number[reason] for reason in result.reasons],
        detail=result.detail,
        purpose=PURPOSES.number[result.purpose],
        epoch=result.epoch,
        sequence=result.sequence,
        revision=result.revision,
        captured_at_s=result.captured_at_s,
        age_s=result.age_s,
        valid_for_s=result.valid_for_s,
        target=_encode_displacement(result.target),
        predicted_target=_encode_displacement(result.predicted_target),
        plane_normal=result.plane_normal,
        jump_mm=result.jump_mm,
        dropped=result.dropped,
        velocity_mm_s=result.velocity_mm_s,
        breath_phase=result.breath_phase,
        from_plan=encode_comparison(result.from_plan),
        breath_hold=_encode_breath_hold(result.breath_hold) if result.breath_hold else None,
    )
    for name, seen in result.landmarks.items():
        message.landmarks.add(
            name=name,
            state=STATES.number[seen.state],
            position_px=seen.position_px,
            position_mm=seen.position_mm,
            error_bound_mm=seen.error_bound_mm,
            apce=seen.apce,
            room_mm=seen.room_mm,
            prediction=_encode_prediction(seen.prediction) if seen.prediction else None,
            mask=_encode_mask(seen.mask) if seen.mask else None,
            warnings=[WARNINGS.number[warning] for warning in seen.warnings],
        )
    return message


def decode_result(message: pb.Result) -> Result:
    has, reasons = message.HasField, message.reasons[:]
    purpose = PURPOSES.member.get(message.purpose, Purpose.OFFLINE)
    return Result(
        beam_on=message.beam_on and not reasons and purpose is Purpose.LIVE,
        reasons=tuple(REASONS.member[number] for number in reasons if number in REASONS.member),
        detail=message.detail,
        purpose=purpose,
        epoch=message.epoch,
        sequence=message.sequence,
        revision=message.revision,
        captured_at_s=message.captured_at_s if has("captured_at_s") else None,
        age_s=message.age_s,
        valid_for_s=message.valid_for_s,
        landmarks={seen.name: _decode_landmark(seen) for seen in message.landmarks},
        target=_decode_displacement(message.target) if has("target") else None,
        predicted_target=(
            _decode_displacement(message.predicted_target) if has("predicted_target") else None
        ),
        plane_normal=_vector(message.plane_normal),
        jump_mm=message.jump_mm,
        dropped=message.dropped,
        velocity_mm_s=_vector(message.velocity_mm_s),
        breath_phase=message.breath_phase if has("breath_phase") else None,
        from_plan=decode_comparison(message.from_plan) if has("from_plan") else None,
        breath_hold=_decode_breath_hold(message.breath_hold) if has("breath_hold") else None,
    )


def encode_report(name: str, report: SeedReport) -> pb.SeedReport:
    warnings = [WARNINGS.number[warning] for warning in report.warnings]
    return pb.SeedReport(name=name, quality=report.quality, warnings=warnings)


def encode_suggestion(suggestion: Suggestion) -> pb.Suggestion:
    x_px, y_px = suggestion.position_px
    return pb.Suggestion(x_px=x_px, y_px=y_px, quality=suggestion.quality)


def decode_report(message: pb.SeedReport) -> SeedReport:
    return SeedReport(message.quality, _decode_warnings(message.warnings))


def _decode_warnings(numbers: Sequence[int]) -> tuple[SeedWarning, ...]:
    return tuple([WARNINGS.member[number] for number in numbers if number in WARNINGS.member])


def _vector(values: Sequence[float]) -> Vector | None:
    return tuple(values[:]) or None


def _encode_prediction(ahead: Prediction) -> Any:
    """Parts are given as their fields, since a message of their own would have to be copied in."""
    return {
        "position_px": ahead.position_px,
        "position_mm": ahead.position_mm,
        "error_bound_mm": ahead.error_bound_mm,
    }


def _decode_landmark(message: pb.Landmark) -> Landmark:
    has, prediction = message.HasField, None
    if has("prediction"):
        ahead = message.prediction
        prediction = Prediction(
            tuple(ahead.position_px[:]), tuple(ahead.position_mm[:]), ahead.error_bound_mm
        )
    return Landmark(
        state=STATES.member.get(message.state, State.LOST),
        position_px=_vector(message.position_px),
        position_mm=_vector(message.position_mm),
        error_bound_mm=message.error_bound_mm if has("error_bound_mm") else None,
        apce=message.apce if has("apce") else None,
        mask=_decode_mask(message.mask) if has("mask") else None,
        room_mm=_vector(message.room_mm),
        prediction=prediction,
        warnings=_decode_warnings(message.warnings),
    )


def _encode_displacement(shift: Displacement | None) -> Any:
    return shift and {
        "image_mm": shift.image_mm,
        "room_mm": shift.room_mm,
        "error_bound_mm": shift.error_bound_mm,
    }


def _decode_displacement(message: pb.Displacement) -> Displacement:
    return Displacement(
        tuple(message.image_mm[:]), _vector(message.room_mm), message.error_bound_mm
    )


def _encode_breath_hold(held: BreathHold) -> Any:
    return asdict(held)


def _decode_breath_hold(message: pb.BreathHold) -> BreathHold:
    level_mm = tuple(message.level_mm[:])
    return BreathHold(message.length_s, level_mm, message.stability_mm, message.drift_mm)


def _encode_mask(mask: Mask) -> pb.Mask:
    bits = np.packbits(mask.voxels, axis=None).tobytes()
    return pb.Mask(corner_px=mask.corner_px, size_px=mask.voxels.shape[::-1], bits=bits)


def _decode_mask(message: pb.Mask) -> Mask:
    shape = message.size_px[::-1]
    voxels = np.unpackbits(np.frombuffer(message.bits, np.uint8))[: math.prod(shape)]
    return Mask(tuple(message.corner_px), voxels.reshape(shape).view(np.bool_))
