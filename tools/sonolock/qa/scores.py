"""From tracks and labels to the figures of a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Floats, Vector
from sonolock.qa.following import Track

WRONG_MM = 3.0  # `tracking` while further off than this is a silent failure


@dataclass(frozen=True)
class Score:
    """Figures over the labelled frames of some tracks. None where there is nothing to judge."""

    level: str  # sequence, group or overall
    name: str
    landmarks: int
    frames: int
    mean_mm: float | None
    sd_mm: float | None
    p95_mm: float | None
    bias_mm: Vector  # tracked less labelled, per physical axis of the image
    available_percent: float | None
    silent_percent: float | None
    covered_percent: float | None
    dice_percent: float | None


def judged(track: Track) -> list[int]:
    """Return the labelled frames, without the one that the tracker was given."""
    return [index for index in track.labels_px if not (track.given and index == track.start)]


def offsets_mm(track: Track) -> Floats:
    """Return (judged frames, axes): NaN before a library has first found its target."""
    indices, geometry = judged(track), track.sequence.source.geometry
    labels_px = np.reshape([track.labels_px[index] for index in indices], (-1, geometry.ndim))
    return geometry.to_mm(track.positions_px[indices]) - geometry.to_mm(labels_px)


def grouped(tracks: list[Track], key: Callable[[Track], str]) -> dict[str, list[Track]]:
    groups: dict[str, list[Track]] = {}
    for track in tracks:
        groups.setdefault(key(track), []).append(track)
    return groups


def score_all(tracks: list[Track]) -> list[Score]:
    """Score each sequence, each scanner group, and everything. Frames are pooled."""
    levels = {
        "sequence": grouped(tracks, lambda track: track.sequence.name),
        "group": grouped(tracks, lambda track: track.sequence.group),
        "overall": {"all": tracks},
    }
    return [score(level, *item) for level, groups in levels.items() for item in groups.items()]


def score(level: str, name: str, tracks: list[Track]) -> Score:
    offsets = np.concatenate([offsets_mm(track) for track in tracks])
    tracking = np.concatenate([track.tracking[judged(track)] for track in tracks])
    bounds_mm = np.concatenate([track.bounds_mm[judged(track)] for track in tracks])
    dice = np.array([t.dice[index] for t in tracks for index in judged(t) if index in t.dice])
    errors_mm = np.linalg.norm(offsets, axis=1)
    placed = np.isfinite(errors_mm)
    known_mm = errors_mm[placed]
    return Score(
        level,
        name,
        landmarks=len(tracks),
        frames=len(errors_mm),
        mean_mm=float(known_mm.mean()) if placed.any() else None,
        sd_mm=float(known_mm.std()) if placed.any() else None,
        p95_mm=float(np.percentile(known_mm, 95)) if placed.any() else None,
        bias_mm=tuple(offsets[placed].mean(axis=0).tolist()) if placed.any() else (),
        available_percent=_percent(tracking),
        silent_percent=_percent(tracking & (errors_mm > WRONG_MM)),
        covered_percent=_percent((errors_mm <= bounds_mm)[tracking]),
        dice_percent=_percent(dice),
    )


def _percent(shares: NDArray[Any]) -> float | None:
    return 100 * math.fsum(shares) / len(shares) if len(shares) else None
