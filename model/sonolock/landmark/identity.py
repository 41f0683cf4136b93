"""Decides which of several similar structures is the landmark, and whether that is certain."""

import math

from sonolock.landmark.history import CONTINUOUS_S, History
from sonolock.landmark.patches import Point
from sonolock.landmark.readings import Reading
from sonolock.landmark.search import SAME_MM

CLEAR_LEAD = 0.05
_MOVE_COST_PER_MM = 0.003
_JUMP_COST_PER_MM = 0.012  # added while the last sighting is fresh
_STRANGENESS = 0.1
_SUPPORT = 0.15  # the merit of having every known look-alike where it belongs


def choose(
    found: list[Reading], history: History, expected: Point, time_s: float, least_score: float
) -> tuple[Reading, bool]:
    """Prefer high scores, small moves, known places, and the known look-alikes round about."""
    freshness = math.exp(-history.unseen_s(time_s) / CONTINUOUS_S)
    cost_per_mm = _MOVE_COST_PER_MM + _JUMP_COST_PER_MM * freshness
    merits = [
        reading.score
        - cost_per_mm * abs(reading.position - expected)
        - _strangeness(reading, history)
        + _SUPPORT * _support(reading, found, history)
        for reading in found
    ]
    merit = max(merits)
    best = found[merits.index(merit)]
    move = best.position - expected
    # With the landmark hidden a look-alike would lead, so beat any that could be at this place.
    rivals = [
        *sorted(merits)[:-1],
        *(one.score for one in history.lookalikes if abs(move - one.offset) < abs(move) + SAME_MM),
    ]
    leads = merit > max(rivals, default=-math.inf) + CLEAR_LEAD
    return best, leads and best.score - _strangeness(best, history) >= least_score


def _strangeness(reading: Reading, history: History) -> float:
    """Return the extra score needed off the beaten path: breathing keeps to one."""
    beyond = history.off_path_mm(reading.position) / SAME_MM - 1
    return _STRANGENESS * min(max(beyond / 2, 0), 1)


def _support(reading: Reading, found: list[Reading], history: History) -> float:
    seen = [
        any(abs(other.position - reading.position - one.offset) < SAME_MM for other in found)
        for one in history.lookalikes
    ]
    return sum(seen) / max(len(seen), 1)
