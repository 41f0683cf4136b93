"""Finds the recordings in a site's folder, and takes short runs of frames from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from natsort import natsorted

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Frame, Geometry, Vector
from sonolock.qa.sequences import DEPTH, annotated_folders, find_sequences
from sonolock.qa.spacing import Facts
from sonolock.sources import Source, open_source
from sonolock.sources.formats import kind_of, open_file
from sonolock.training.clips import SPAN, sample_runs

_SHORTEST = 3  # frames: a template and two searches


@dataclass(frozen=True, eq=False)
class Run:
    """Consecutive frames, with the annotated points of the first if it has any."""

    frames: list[Frame]
    starts_px: Floats | None = None


@dataclass(frozen=True)
class Recording:
    source: Source
    geometry: Geometry
    points_px: dict[int, list[Vector]]  # by frame

    def runs(self, most: int, rng: np.random.Generator) -> list[Run]:
        starts = [n for n in self.points_px if n + _SHORTEST <= self.source.info.frames]
        if not starts:
            return [Run(frames) for frames in sample_runs(self._frames(0), most, rng)]
        return [
            Run(list(islice(self._frames(start), SPAN)), np.array(self.points_px[start]))
            for start in rng.permutation(starts)[:most].tolist()
        ]

    def _frames(self, start: int) -> Iterator[Frame]:
        return (Frame(image, self.geometry, 0.0) for image in self.source.images(start))


def find_recordings(
    root: Path, spacing_mm: Vector | None, height_mm: float | None, use_annotations: bool
) -> list[Recording]:
    """Open every recording in or below a folder. Training needs no timing."""
    recordings, annotated = [], set()
    if root.is_dir() and any(annotated_folders(root)):
        annotated = set(annotated_folders(root))
        for sequence in find_sequences(root, None, Facts(spacing_mm=spacing_mm, fps=1.0)):
            points_px: dict[int, list[Vector]] = {}
            for truth in sequence.truths if use_annotations else ():
                for index, point_px in truth.points_px.items():
                    points_px.setdefault(index, []).append(point_px)
            recordings.append(Recording(sequence.source, sequence.source.geometry, points_px))
    for path in _paths(root, annotated, DEPTH):
        source = open_source(path, spacing_mm)
        if source.info.spacing_mm is None and height_mm:
            row_mm = height_mm / source.info.size_px[1]
            source = open_source(path, (row_mm * source.pixel_aspect, row_mm))
        recordings.append(Recording(source, source.geometry, {}))
    if not (recordings := [r for r in recordings if r.source.info.frames >= _SHORTEST]):
        raise InvalidInputError(f"{root} holds no recording of {_SHORTEST} frames or more")
    return recordings


def _paths(path: Path, skipped: set[Path], depth: int) -> Iterator[Path]:
    """Yield each file of many frames, and each folder of single frames."""
    if path in skipped:
        return
    if not path.is_dir():
        yield path
        return
    children = [child for child in natsorted(path.iterdir(), key=str) if child.name[0] != "."]
    singles = 0
    for file in filter(kind_of, children):
        if open_file(file).count > 1:
            yield file
        elif (singles := singles + 1) == SPAN:  # no need to open thousands
            break
    if singles >= _SHORTEST:
        yield path
    for child in children:
        if depth and child.is_dir():
            yield from _paths(child, skipped, depth - 1)
