"""Tracking through a whole file or array in one call."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.core.frame import Frame, Vector
from sonolock.core.images import FrameMaker, Spacing, as_frame, as_spacing
from sonolock.core.observation import Suggestion
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import SessionSettings
from sonolock.local.session import Session, suggest_among
from sonolock.local.table import Table, columns

if TYPE_CHECKING:
    from sonolock.landmark.engine import Engine
    from sonolock.sources import Source

DEFAULT_FPS = 1 / SessionSettings().frame_period_s
_FAILURES = {HoldReason.BAD_FRAME, HoldReason.TRACKER_FAULT, HoldReason.SHUTDOWN}
_FAILURES |= {HoldReason.DISCONNECTED, HoldReason.GEOMETRY_CHANGED}


def track(
    frames: str | PathLike[str] | ArrayLike,
    landmarks_px: Mapping[str, Vector] | None = None,
    *,
    spacing_mm: Spacing = None,
    fps: float | None = None,
    start: int = 0,
    horizon_s: float = 0.0,
    library: bytes | Path | str | None = None,
    engine: Engine | None = None,
) -> dict[str, NDArray[Any]]:
    """Do what `sonolock track` does, and return the columns of its CSV file by name.

    `frames` is a file, a folder, or an array whose first axis is time. `landmarks_px` are x and y
    by name, in frame `start`. For volumes, give `library` instead. `spacing_mm` and `fps` override
    what a file says; an array needs `spacing_mm`, and is taken to be at 20 Hz without `fps`.
    A missing value is NaN. `pandas.DataFrame` takes the result as it is.
    """
    if bool(landmarks_px) == (library is not None):
        raise InvalidInputError("give either landmarks for 2D frames or a library for volumes")
    points_px = dict(landmarks_px or {})
    with ExitStack() as stack:
        if isinstance(frames, str | PathLike):
            from sonolock.sources import open_source
            from sonolock.sources.ahead import read_ahead

            source = open_source(
                frames, spacing_mm, fps, list(points_px.values()), bool(fps and points_px)
            )
            stream, fps = stack.enter_context(read_ahead(source.frames(start))), source.info.fps
        else:
            fps = DEFAULT_FPS if fps is None else fps
            stream = _frames_of(np.asarray(frames), spacing_mm, fps, start, 2 if points_px else 3)
        session = stack.enter_context(Session(settings=_settings(fps, horizon_s), engine=engine))
        for number, frame in enumerate(stream, start):
            if number == start:
                table = Table(columns(frame.geometry.ndim, bool(horizon_s)))
                if library is None:
                    session.init_landmarks(frame, points_px)
                else:
                    session.init_target(library)
            table.add(number, frame, session.track(frame))
    return table.arrays()


def suggest(
    frames: Source | str | PathLike[str] | ArrayLike,
    *,
    spacing_mm: Spacing = None,
    fps: float | None = None,
    start: int = 0,
    engine: Engine | None = None,
) -> list[Suggestion]:
    """Return good landmarks in frame `start`, best first, judged by the ten seconds after it.

    They lie on tissue, breathe with the liver and are spread out. There may be none.
    """
    from sonolock.landmark.engine import Engine
    from sonolock.sources import Source, open_source

    boxes_px: Sequence[Sequence[int]] = ()
    if isinstance(frames, str | PathLike):
        frames = open_source(frames, spacing_mm, fps, prefer_2d=bool(fps))
    if isinstance(frames, Source):
        source, boxes_px = frames, frames.calibrated_regions_px
        stream = (
            source.frames(start)
            if source.info.fps
            else (  # The rate matters little here.
                Frame(image, source.geometry, number / DEFAULT_FPS)
                for number, image in enumerate(source.images(start))
            )
        )
    else:
        fps = DEFAULT_FPS if fps is None else fps
        stream = _frames_of(np.asarray(frames), spacing_mm, fps, start, 2)

    def is_calibrated(point_px: Vector) -> bool:
        x, y = point_px
        return any(
            left <= x <= right and top <= y <= bottom for left, top, right, bottom in boxes_px
        )

    sample = FrameMaker(None, is_live=False).sample(stream, 0.0)
    return suggest_among(sample, engine or Engine(), is_calibrated if boxes_px else None)


def checked(result: Result, frame: Frame, is_restored: bool = False) -> Result:
    """Raise if a server did not track a file's frame, which would pass for a lost landmark."""
    failures = _FAILURES.intersection(result.reasons)
    if is_restored:  # On a new grid, its landmarks are void only until they are found again.
        failures -= {HoldReason.GEOMETRY_CHANGED}
    if failures or result.captured_at_s is None:
        cause = result.detail or ", ".join(failures or result.reasons)
        raise SonolockError(f"the frame at {frame.captured_at_s:g} s was not tracked: {cause}")
    return result


def settings_for(source: Source, horizon_s: float = 0.0) -> SessionSettings:
    """Return the settings of an offline session on a file."""
    return _settings(source.info.fps, horizon_s)


def _settings(fps: float | None, horizon_s: float) -> SessionSettings:
    period_s = min(max(1 / (fps or 1), 0.001), 60.0)
    return SessionSettings(frame_period_s=period_s, horizon_s=horizon_s)


def _frames_of(
    array: NDArray[Any], spacing_mm: Spacing, fps: float, start: int, ndim: int
) -> Iterator[Frame]:
    if not 0 < fps < math.inf:
        raise InvalidInputError(f"fps must be a positive number, not {fps}")
    if array.ndim <= ndim:
        raise InvalidInputError(
            f"an array of shape {array.shape} is no sequence of {ndim}D frames: "
            "its first axis must be time"
        )
    if not 0 <= start < len(array):
        raise InvalidInputError(f"there is no frame {start}: the array has {len(array)} frames")
    if spacing_mm is not None and np.size(spacing_mm) == 1:
        spacing_mm = tuple(np.repeat(spacing_mm, ndim).tolist())
    spacing = as_spacing(spacing_mm)
    return (as_frame(array[number], spacing, number / fps) for number in range(start, len(array)))
