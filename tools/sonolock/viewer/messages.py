"""Scenes as the page reads them: a line of JSON, then the JPEG data of a new picture."""

import math
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from sonolock.core.images import SAMPLE_S
from sonolock.core.result import Displacement, HoldReason
from sonolock.core.settings import Purpose
from sonolock.motion.rule import ADVICE
from sonolock.viewer.guidance import describe_guidance
from sonolock.viewer.history import SPAN_S, Sample
from sonolock.viewer.pictures import Plane
from sonolock.viewer.scene import Mode, Scene, Still

Json = dict[str, Any]

# With any of these, the last image no longer shows the present.
_NOT_CURRENT = frozenset(
    (
        *(HoldReason.SILENCE, HoldReason.STALE_FRAME, HoldReason.BAD_FRAME, HoldReason.SHUTDOWN),
        *(HoldReason.EXPIRED, HoldReason.DISCONNECTED, HoldReason.FROZEN_IMAGE),
        *(HoldReason.LOOPED_IMAGE, HoldReason.TRACKER_FAULT),
    )
)


def encode(message: Json, planes: Sequence[Plane] = ()) -> bytes:
    """An infinite limit, like any other value that is not a number, becomes null."""
    return b"".join([to_json(message, inf_nan_mode="null"), b"\n", *(p.jpeg for p in planes)])


def describe_scene(scene: Scene) -> Json:
    result, status, settings = scene.result, scene.status, scene.status.settings
    is_live = scene.mode is Mode.LIVE and result.purpose is Purpose.LIVE
    may_have_reference = bool(status.reference) or scene.mode is Mode.RECORDING
    length_s = math.ceil(scene.playback.duration_s) if scene.playback else SPAN_S
    return {
        "mode": scene.mode,
        "title": scene.title,
        "beam_on_for_s": result.valid_for_s if is_live and result.beam_on else 0.0,
        "was_allowed": scene.mode is Mode.RECORDING and result.beam_on,
        "reasons": result.reasons,
        # The page has advice of its own, which names its buttons.
        "detail": "" if result.detail in ADVICE.values() else result.detail,
        "current": scene.mode is Mode.FILE or _NOT_CURRENT.isdisjoint(result.reasons),
        "target": _describe_target(result.target),
        "guidance": describe_guidance(
            result.from_plan, scene.still.geometry if scene.still else None
        ),
        "jump_mm": result.jump_mm,
        "dropped": result.dropped,
        "epoch": str(status.epoch),
        "revision": status.revision,
        "armed": status.armed,
        "armed_s": status.armed_s,
        "beam_on_s": status.beam_on_s,
        "changes": [vars(one) | {"page": scene.pages.get(one.revision)} for one in status.changes],
        "breath_hold": settings.breath_hold,
        "names": status.landmarks,
        "reports": scene.reports,
        "has_reference": may_have_reference and HoldReason.NO_REFERENCE not in result.reasons,
        "in_room": settings.calibration is not None,
        "window": settings.window,
        "period_s": settings.frame_period_s,
        "time_s": scene.time_s,
        "span_s": min(max(length_s, 1), SPAN_S),
        "utc_s": scene.utc_s,
        "early_end": scene.early_end,
        "playback": scene.playback,
        "scale": scene.scale,
        "notice": scene.notice,
        "survey": _describe_survey(scene),
        "surveyed": None if scene.surveyed_s is None else min(scene.surveyed_s / SAMPLE_S, 1),
        "placed": scene.placed,
        "tracked": scene.tracked,
        "regions_px": scene.regions_px,
        "session_id": scene.session_id,
        "sessions": scene.sessions,
    }


def describe_picture(number: int, still: Still, planes: Sequence[Plane]) -> Json:
    return {
        "number": number,
        "planes": [vars(plane) | {"jpeg": len(plane.jpeg)} for plane in planes],
        "index": still.index,
        "suggested": [{"rank": rank, "point_px": px} for rank, px in still.suggested_px.items()],
        "marks": [
            {
                "name": name,
                "state": seen.state,
                "position_px": seen.position_px,
                "position_mm": seen.room_mm or seen.position_mm,
                "bound_mm": seen.error_bound_mm,
                "predicted_px": seen.prediction and seen.prediction.position_px,
                "apce": seen.apce,
                "warnings": seen.warnings,
            }
            for name, seen in still.landmarks.items()
        ],
    }


def describe_sample(sample: Sample) -> Json:
    points = [point._asdict() for point in sample.points]
    plain = {"time_s": sample.time_s, "allowed": sample.allowed, "latency_s": sample.latency_s}
    return plain | {"target": _describe_target(sample.target), "points": points}


def _describe_survey(scene: Scene) -> Json | None:
    if (survey := scene.survey) is None:
        return None
    return {
        "number": survey.number,
        "index": survey.index,
        "has_breathed": survey.has_breathed,
        "qualities": [one.quality for one in survey.suggestions],
    }


def _describe_target(target: Displacement | None) -> Json | None:
    if target is None:
        return None
    return {"mm": target.room_mm or target.image_mm, "bound_mm": target.error_bound_mm}
