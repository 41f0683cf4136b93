"""A physical phantom as it was tracked: in a server's recording, or now, from a scanner's file."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from sonolock.client import Client
from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Vector
from sonolock.core.observation import State
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import SessionSettings
from sonolock.local.files import checked, settings_for
from sonolock.server.recording import Recording
from sonolock.sources import Source
from sonolock.wire.info import ServerInfo, decode_server_info
from sonolock.wire.sessions import decode_settings

_BAD_TIMES = {HoldReason.TIME_WENT_BACK, HoldReason.TIME_LEAPT_AHEAD}


@dataclass(frozen=True, eq=False)
class TrackedMotion:
    """The landmarks' mean position in each frame; NaN unless all were tracking."""

    server: ServerInfo
    horizon_s: float
    period_s: float  # between frames, as the session declared it
    axes: tuple[str, ...]
    captured_s: Floats  # from the first frame
    ages_s: Floats
    measured_mm: Floats
    predicted_mm: Floats
    dropped: Floats  # frames that the server had had no time for, up to each frame


def from_recording(recording: Recording) -> TrackedMotion:
    """Take the results as the server gave them."""
    results = (step.result for step in recording.steps(with_frames=False) if step.result)
    server, settings = decode_server_info(recording.header.server), recording.header.settings
    return _collect(recording.path, server, results, decode_settings(settings))


def from_scan(
    client: Client, source: Source, points_px: Mapping[str, Vector], horizon_s: float
) -> TrackedMotion:
    """Track every frame on the server."""
    frames = source.frames()
    first = next(frames)
    settings = settings_for(source, horizon_s)
    with client.session(settings=settings) as session:
        session.init_landmarks(first, points_px)
        results = (checked(session.track(frame), frame) for frame in chain([first], frames))
        return _collect(source.path, client.info(), results, settings)


def _collect(
    path: Path, server: ServerInfo, results: Iterable[Result], settings: SessionSettings
) -> TrackedMotion:
    timed = [r for r in results if r.captured_at_s is not None and _BAD_TIMES.isdisjoint(r.reasons)]
    tracked = [m for r in timed for m in r.landmarks.values() if m.position_mm]
    if not tracked:
        raise InvalidInputError(f"nothing was tracked in {path}")
    start_s, names = timed[0].captured_at_s, timed[-1].landmarks.keys()
    # What came before the last landmark was chosen is set-up, not the test.
    timed = timed[next(n for n, r in enumerate(timed) if r.landmarks.keys() == names) :]
    in_room = tracked[-1].room_mm is not None
    axes = tuple("XYZ" if in_room else "xyz"[: len(tracked[-1].position_mm or ())])
    measured_mm, predicted_mm = np.full((2, len(timed), len(axes)), math.nan)
    for row, result in enumerate(timed):
        marks = [result.landmarks.get(name) for name in names]
        places = [m.room_mm if in_room else m.position_mm for m in marks if m]
        if not (marks and all(m and m.state is State.TRACKING for m in marks) and all(places)):
            continue
        measured_mm[row] = np.array(places).mean(axis=0)
        if in_room and (ahead := result.predicted_target) and result.target:
            move_mm = np.array(ahead.room_mm) - np.array(result.target.room_mm)
            predicted_mm[row] = measured_mm[row] + move_mm
        elif not in_room and all(m and m.prediction for m in marks):
            ahead_mm = [m.prediction.position_mm for m in marks if m and m.prediction]
            predicted_mm[row] = np.mean(ahead_mm, axis=0)
    captured_s = np.array([result.captured_at_s for result in timed]) - start_s
    if (np.diff(captured_s) <= 0).any():
        raise InvalidInputError(f"the feeder's clock was set back during {path}; record it again")
    # The scanner's delay is part of the outside delay, and must not count twice.
    ages_s = np.maximum([result.age_s - settings.scanner_delay_s for result in timed], 0)
    horizon_s = settings.horizon_s if np.isfinite(predicted_mm).any() else 0.0
    dropped = np.array([result.dropped for result in timed], float)
    series = captured_s, ages_s, measured_mm, predicted_mm, dropped
    return TrackedMotion(server, horizon_s, settings.frame_period_s, axes, *series)
