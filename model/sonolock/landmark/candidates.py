"""Suggests where to put landmarks."""

from contextlib import closing
from dataclasses import dataclass

from sonolock.core.frame import Frame, Vector
from sonolock.landmark.engine import Engine
from sonolock.landmark.structure import salient_points
from sonolock.landmark.tracker import LandmarkTracker


@dataclass(frozen=True)
class Candidate:
    position_px: Vector
    quality: float


def find_candidates(engine: Engine, frame: Frame, count: int = 5) -> list[Candidate]:
    """Return the best points that would be seeded without a warning, best first."""
    candidates = []
    with closing(LandmarkTracker(engine)) as tracker:
        for position_px in salient_points(frame, 6 * count):
            track, report = tracker.add(frame, position_px)
            tracker.remove(track)
            if not report.warnings:
                candidates.append(Candidate(position_px, report.quality))
    return sorted(candidates, key=lambda candidate: -candidate.quality)[:count]
