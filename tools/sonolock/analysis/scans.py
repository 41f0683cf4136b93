"""Tracking one scan of a study."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sonolock.analysis.inputs import Input, own_name
from sonolock.analysis.tracks import Collector, Tracks
from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.local import Session, suggest
from sonolock.local.files import checked, settings_for
from sonolock.offline.table import writing_table
from sonolock.qa.sequences import TABLE_NAME
from sonolock.qa.spacing import Facts, name_key, read_facts
from sonolock.sources import Source, open_source

if TYPE_CHECKING:
    from sonolock.landmark.engine import Engine

Progress = Callable[[float], None]  # is told the share of one input that is done


@dataclass(frozen=True)
class ScanOptions:
    """What the user says about all the scans."""

    points_px: Mapping[str, Vector] = field(default_factory=dict)  # none: they are picked
    library: Path | None = None
    flags: Facts = field(default_factory=Facts)  # these override the table and the file
    spacing_table: Path | None = None
    start: int = 0
    preset: str = "fast"
    weights: Path | None = None


def track_scan(
    scan: Input, options: ScanOptions, table: Path, progress: Progress
) -> tuple[Tracks, Mapping[str, Vector]]:
    """Write the table that `track` would. Return the tracks, and where each landmark was seeded."""
    points_px, start = options.points_px, options.start
    source = _open(scan, options, points_px)
    is_3d = len(source.info.size_px) == 3
    if is_3d and not options.library:
        raise InvalidInputError(
            f"{scan.path} holds volumes: give --library, from `sonolock library build`"
        )
    engine = None if is_3d else open_engine(options.preset, options.weights)
    first = next(source.frames(start))
    if engine and not points_px:
        points_px = _pick(source, start, engine)
        source = _open(scan, options, points_px)  # they choose among a DICOM image's regions
        first = next(source.frames(start))
    collector = Collector()
    with (
        Session(settings=settings_for(source), engine=engine) as session,
        writing_table(table, source.geometry.ndim, predicted=False) as write,
    ):
        if is_3d and options.library:
            session.init_target(options.library)
        else:
            session.init_landmarks(first, points_px)
        for number, frame in enumerate(source.frames(start), start):
            result = checked(session.track(frame), frame)
            write(number, frame, result)
            collector.add(frame.captured_at_s, result)
            progress((number - start) / (source.info.frames - start))
    return collector.tracks(), points_px


@functools.cache
def open_engine(preset: str, weights: Path | None) -> Engine:
    """Return this process's engine, which serves one scan after another."""
    from sonolock.landmark.engine import Engine, EngineSettings

    return Engine(EngineSettings(preset, weights))


def _pick(source: Source, start: int, engine: Engine) -> dict[str, Vector]:
    picked = suggest(source, start=start, engine=engine)
    if not picked:
        raise InvalidInputError(
            f"frame {start} of {source.path} shows no good landmark; give --landmark or --start"
        )
    return {f"L{number}": one.position_px for number, one in enumerate(picked, 1)}


def _open(scan: Input, options: ScanOptions, points_px: Mapping[str, Vector]) -> Source:
    facts = _facts(scan, options.spacing_table)
    spacing_mm = options.flags.spacing_mm or facts.spacing_mm
    fps = facts.fps if options.flags.fps is None else options.flags.fps
    return open_source(scan.path, spacing_mm, fps, list(points_px.values()), not options.library)


def _facts(scan: Input, given: Path | None) -> Facts:
    """Find a scan's row in the given table, or else in one in its folder or the folder above."""
    path = Path(os.path.abspath(scan.path))  # noqa: PTH100, since a link keeps its own name
    own = own_name(path)
    beside = [folder / TABLE_NAME for folder in dict.fromkeys((own, own.parent, own.parent.parent))]
    for table in [given] if given else filter(Path.is_file, beside):
        rows = read_facts(table)
        for name in (scan.name, own.name, path.name, own.parent.name):
            if name_key(name) in rows:
                return rows[name_key(name)]
        if table.parent == own and len(rows) == 1:  # its folder has been renamed
            return next(iter(rows.values()))
    return Facts()
