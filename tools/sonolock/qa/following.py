"""Tracking each annotated landmark or target through its sequence."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Frame, Vector
from sonolock.core.observation import Mask, Observation, State
from sonolock.core.state import TARGET_NAME
from sonolock.local import Session
from sonolock.local.files import settings_for
from sonolock.offline.contours import Contour, read_on_grid
from sonolock.qa.sequences import Sequence, Truth

if TYPE_CHECKING:
    from sonolock.landmark.engine import Engine
    from sonolock.volume.library import Library

Progress = Callable[[Iterator[Frame], str, int], Iterable[Frame]]


@dataclass(eq=False)
class Track:
    """One landmark's answers in every frame, beside its labels."""

    sequence: Sequence
    name: str
    start: int
    labels_px: dict[int, Vector]
    given: bool  # whether the tracker was given the label at `start`, which is then not judged
    positions_px: Floats  # a frame without a position keeps the last one
    tracking: NDArray[np.bool_]
    bounds_mm: Floats
    dice: dict[int, float]

    @classmethod
    def empty(cls, sequence: Sequence, truth: Truth, given: bool = True) -> Track:
        info, start = sequence.source.info, truth.first if given else 0
        positions_px = np.full((info.frames, len(info.size_px)), np.nan)
        positions_px[start] = truth.points_px.get(start, np.nan) if given else np.nan
        answers = positions_px, np.zeros(info.frames, np.bool_), np.full(info.frames, np.nan)
        return cls(sequence, truth.name, start, dict(truth.points_px), given, *answers, {})

    def record(self, index: int, seen: Observation) -> None:
        self.positions_px[index] = seen.position_px or self.positions_px[max(index - 1, self.start)]
        self.tracking[index] = seen.state is State.TRACKING
        self.bounds_mm[index] = np.nan if seen.error_bound_mm is None else seen.error_bound_mm


def follow_landmarks(sequence: Sequence, engine: Engine, progress: Progress) -> list[Track]:
    """Seed each 2D landmark at its first label, and track all in one pass."""
    source = sequence.source
    tracks = {str(n): Track.empty(sequence, truth) for n, truth in enumerate(sequence.truths)}
    start = min(track.start for track in tracks.values())
    frames = progress(source.frames(start), sequence.name, source.info.frames - start)
    with Session(settings=settings_for(source), engine=engine) as session:
        for index, frame in enumerate(frames, start):
            new = {n: t.labels_px[index] for n, t in tracks.items() if t.start == index}
            session.init_landmarks(frame, new)
            for name, seen in session.track(frame).landmarks.items():
                tracks[name].record(index, seen)
    return list(tracks.values())


def follow_targets(
    sequence: Sequence, library: Library | None, preset: str, radius_mm: float, progress: Progress
) -> list[Track]:
    """Track each 3D target with a library built from its first label, or with the one given."""
    truths = sequence.truths
    if library is not None:
        truths = [truth for truth in truths if truth.masks] or truths
        if len(truths) > 1:
            raise InvalidInputError(
                f"{sequence.name} has {len(truths)} annotated targets, and a library holds one"
            )
    tracks, source = [], sequence.source
    for truth in truths:
        track = Track.empty(sequence, truth, given=library is None)
        frames = progress(source.frames(track.start), truth.name, source.info.frames - track.start)
        with Session(settings=settings_for(source)) as session:
            session.init_target(library or _learn(sequence, truth, preset, radius_mm))
            for index, frame in enumerate(frames, track.start):
                seen = session.track(frame, with_mask=index in truth.masks)[TARGET_NAME]
                track.record(index, seen)
                if index in truth.masks:
                    mask = _read_mask(sequence, truth.masks[index])
                    centre_px = np.argwhere(mask.voxels).mean(axis=0)[::-1] + mask.corner_px
                    track.labels_px[index] = tuple(centre_px.tolist())
                    track.dice[index] = dice(mask, seen.mask, frame.geometry.shape)
        tracks.append(track)
    return tracks


def dice(truth: Mask, found: Mask | None, shape: tuple[int, ...]) -> float:
    """Return twice the overlap over the sum of the sizes. A lost target scores 0."""
    if found is None:
        return 0.0
    overlap = np.count_nonzero(truth.to_full(shape) & found.to_full(shape))
    return float(2 * overlap / (truth.voxels.sum() + found.voxels.sum()))


def _learn(sequence: Sequence, truth: Truth, preset: str, radius_mm: float) -> Library:
    from sonolock.volume.build import build_library
    from sonolock.volume.views import Example, ball

    frame = next(sequence.source.frames(truth.first))
    if truth.masks:
        mask = _read_mask(sequence, truth.masks[truth.first])
    else:
        centre_mm = frame.geometry.to_mm(truth.points_px[truth.first])
        mask = ball(frame.geometry, tuple(centre_mm.tolist()), radius_mm)
    return build_library([Example(frame, mask, truth.name)], preset)[0]


def _read_mask(sequence: Sequence, path: Contour) -> Mask:
    from sonolock.volume.estimate import tight_mask

    mask = tight_mask(read_on_grid(path, sequence.source.geometry, sequence.spacing_given))
    if mask is None:
        raise InvalidInputError(f"the mask {path} is empty; contour the target, or remove the file")
    return mask
