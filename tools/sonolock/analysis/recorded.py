"""One pass over a recording, which writes its results as tables and keeps the target's motion."""

import math
from array import array
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sonolock.analysis.files import Row, axes, by_axis, writing_rows
from sonolock.analysis.motion import Motion
from sonolock.analysis.scans import Progress
from sonolock.analysis.tracks import Collector, Flags, Tracks
from sonolock.core.frame import Floats, Frame, Pixels
from sonolock.core.result import Displacement, HoldReason, Result
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.offline.table import Sink, writing_table
from sonolock.server.recording import Recording, Step
from sonolock.wire.sessions import apply_update, decode_settings

_COLUMNS = [
    *(
        "time_s",
        "time",
        "sequence",
        "revision",
        "beam_on",
        "reasons",
        "captured_s",
        "age_s",
        "axes",
    ),
    *(*axes("target_{}_mm"), "error_bound_mm", *axes("predicted_{}_mm")),
    *("predicted_error_bound_mm", "dropped", "detail"),
]


@dataclass(frozen=True, eq=False)
class Recorded:
    """Every frame, at its capture time in seconds from the session's opening."""

    tracks: Tracks
    target: Motion  # from the reference of the time, on the axes that the window had at the end
    in_room: bool
    unseen_axis: int | None  # the room axis nearest to a 2D image's normal
    window_mm: Floats  # (frames, low and high, axes); NaN where there was no limit
    references: NDArray[np.intp]  # rises whenever the displacement gets another zero or other axes
    is_armed: Flags
    refusals: list[Row]  # the requests that the server turned down


def read_recording(
    recording: Recording, results: Path, tracks: Path, progress: Progress
) -> Recorded:
    """Write a row for every result to `results`, and the table of `track` to `tracks`."""
    settings, size_bytes = decode_settings(recording.header.settings), recording.path.stat().st_size
    collector, frames, reference, last_s = Collector(), array("d"), 0, -math.inf
    refusals: list[Row] = []
    write_tracks: Sink | None = None
    unseen_axis: int | None = None
    with ExitStack() as stack:
        write = stack.enter_context(writing_rows(results, _COLUMNS))
        for step in recording.steps(with_frames=False):
            progress(step.offset / size_bytes)
            event, result, kind = step.event, step.result, step.event.WhichOneof("kind")
            if event.refusal:
                refusal: Row = {
                    "kind": "refusal",
                    "author": event.author,
                    "detail": f"{kind}: {event.refusal}",
                }
                refusals.append(when(recording, event.at_s) | refusal)
            elif kind == "update":
                before, settings = settings, apply_update(event.update, settings)
                reference += settings.calibration != before.calibration
            elif kind in ("set_reference", "restore"):
                reference += 1
            if result is None:
                continue
            captured_s = _captured_s(recording, step, result)
            write(when(recording, event.at_s) | _row(result, captured_s))
            if (geometry := step.geometry) and captured_s > last_s:
                last_s, ndim = captured_s, geometry.ndim
                write_tracks = write_tracks or stack.enter_context(
                    writing_table(tracks, ndim, False)
                )
                # The table takes only a frame's time and grid, so its pixels are never decoded.
                blank = Frame(_blank(geometry.shape), geometry, captured_s)
                write_tracks(len(frames) // _WIDTH, blank, result)
                collector.add(captured_s, result)
                frames.extend(_numbers(result, settings, reference))
            if result.target:
                normal = result.plane_normal if result.target.room_mm else None
                unseen_axis = int(np.abs(normal).argmax()) if normal else None
    return _unpack(np.reshape(frames, (-1, _WIDTH)), collector.tracks(), unseen_axis, refusals)


def when(recording: Recording, at_s: float) -> Row:
    """Give a time of the server's in seconds from the opening, and as local time."""
    moment = datetime.fromtimestamp(recording.utc_s(at_s)).astimezone()
    return {
        "time_s": at_s - recording.header.opened_at_s,
        "time": moment.isoformat(" ", "milliseconds"),
    }


@lru_cache(maxsize=1)
def _blank(shape: tuple[int, ...]) -> Pixels:
    return np.broadcast_to(np.uint8(0), shape)


def _captured_s(recording: Recording, step: Step, result: Result) -> float:
    """A live feeder has a clock of its own, so its frames are placed by their age."""
    if result.captured_at_s is None or not step.event.HasField("frame"):
        return math.nan
    if result.purpose is Purpose.OFFLINE:
        return result.captured_at_s
    return step.event.at_s - result.age_s - recording.header.opened_at_s


def _row(result: Result, captured_s: float) -> Row:
    row: Row = {
        "sequence": result.sequence,
        "revision": result.revision,
        "beam_on": result.beam_on,
        "reasons": " ".join(result.reasons),
        "captured_s": captured_s,
        "age_s": math.nan if math.isnan(captured_s) else result.age_s,
        "dropped": result.dropped,
        "detail": result.detail,
    }
    if target := result.target:
        row |= by_axis("target_{}_mm", _move_mm(target))
        row |= {
            "axes": "room" if target.room_mm else "image",
            "error_bound_mm": target.error_bound_mm,
        }
    if ahead := result.predicted_target:
        row |= by_axis("predicted_{}_mm", _move_mm(ahead))
        row["predicted_error_bound_mm"] = ahead.error_bound_mm
    return row


def _move_mm(target: Displacement) -> tuple[float, ...]:
    return target.room_mm or target.image_mm


_WIDTH = 13


def _numbers(result: Result, settings: SessionSettings, reference: int) -> list[float]:
    """Return what `_unpack` needs of one frame."""
    target, window = result.target, settings.window
    numbers: list[float] = [reference, HoldReason.DISARMED not in result.reasons]
    numbers += (bool(target.room_mm), target.error_bound_mm) if target else (math.nan,) * 2
    limits_mm = (window.low_mm, window.high_mm) if window else ((), ())
    for vector in (_move_mm(target) if target else (), *limits_mm):
        numbers += (*vector, *[math.nan] * (3 - len(vector)))
    return numbers


def _unpack(
    frames: Floats, tracks: Tracks, unseen_axis: int | None, refusals: list[Row]
) -> Recorded:
    references, is_armed, rooms, bounds_mm = frames[:, :4].T
    known = np.isfinite(rooms)
    in_room = bool(known.any() and rooms[known][-1])
    vectors_mm = frames[:, 4:].reshape(-1, 3, 3)
    vectors_mm[known & (rooms != in_room)] = math.nan
    vectors_mm[np.isinf(vectors_mm)] = math.nan
    vectors_mm = vectors_mm[..., : 3 if np.isfinite(vectors_mm[:, 0, 2]).any() else 2]
    target = Motion(tracks.times_s, vectors_mm[:, 0], bounds_mm)
    return Recorded(
        tracks,
        target,
        in_room,
        unseen_axis,
        vectors_mm[:, 1:],
        references.astype(int),
        is_armed > 0,
        refusals,
    )
