"""Decides which of several similar structures is the landmark, and whether that is certain."""

import math

from sonolock.landmark.history import CONTINUOUS_S, History
from sonolock.landmark.patches import Point
from sonolock.landmark.readings import Reading
from sonolock.landmark.search import SAME_MM

CLEAR_LEAD = 0.05
_MOVE_COST_PER_MM = 0.003
_JUMP_COST_PER_MM = 0.012  # added while the last sighting is fresh
_COUGH_MM = 14.0
_LINGERING_S, _LEAPING_LOOK = 1.5, 0.7
_STRANGENESS = 0.1
_SUPPORT = 0.15  # the merit of having every known look-alike where it belongs


def choose(
    found: list[Reading], history: History, expected: Point, time_s: float
) -> tuple[Reading, bool]:
    """Prefer high scores, small moves, known places, and the known look-alikes round about."""
    freshness = math.exp(-history.unseen_s(time_s) / CONTINUOUS_S)
    cost_per_mm = _MOVE_COST_PER_MM + _JUMP_COST_PER_MM * freshness
    supports = [_support(reading, found, history) for reading in found]
    looks = [one.score + _SUPPORT * share for one, share in zip(found, supports, strict=True)]
    merits = [
        look - cost_per_mm * abs(reading.position - expected) - strangeness(reading, history)
        for look, reading in zip(looks, found, strict=True)
    ]
    index = merits.index(max(merits))
    best, move = found[index], found[index].position - expected
    # A cough upsets every expectation of place, so certainty needs a lead in looks alone too.
    leads = all(
        marks[index] > other + CLEAR_LEAD
        for marks in (looks, merits)
        for other in marks[:index] + marks[index + 1 :]
    )
    # With the landmark hidden a look-alike would lead, so beat any that could be at this place.
    beats_record = all(
        looks[index] > one.score + CLEAR_LEAD
        for one in history.lookalikes
        if abs(move - one.offset) < max(abs(move) + SAME_MM, _COUGH_MM)
    )
    # Seen from another structure, the best one may itself lie where a known look-alike belongs.
    is_explained = any(
        share > supports[index] and abs(best.position - other.position - one.offset) < SAME_MM
        for other, share in zip(found, supports, strict=True)
        for one in history.lookalikes
    )
    # A landmark that has just faded is more likely still there than a whole cough away,
    # and one that has kept to a path is seldom far from it.
    is_leap = (
        history.unseen_s(time_s) < _LINGERING_S
        and abs(best.position - history.position) > _COUGH_MM
    )
    is_leap |= history.has_path and history.off_path_mm(best.position) > 2 * _COUGH_MM
    is_doubtful = is_explained or (is_leap and looks[index] < _LEAPING_LOOK)
    return best, leads and beats_record and not is_doubtful


def is_alone(reading: Reading, found: list[Reading], history: History) -> bool:
    """Whether nothing is near enough to have changed places with a structure in a cough."""
    distances_mm = [abs(other.position - reading.position) for other in found]
    return not history.lookalikes and not any(
        SAME_MM < mm < _COUGH_MM + SAME_MM for mm in distances_mm
    )


def strangeness(reading: Reading, history: History) -> float:
    """Return the extra score needed off the beaten path: breathing keeps to one."""
    beyond = history.off_path_mm(reading.position) / SAME_MM - 1
    return (_STRANGENESS if history.has_path else _STRANGENESS / 3) * min(max(beyond / 2, 0), 1)


def _support(reading: Reading, found: list[Reading], history: History) -> float:
    seen = [
        any(abs(other.position - reading.position - one.offset) < SAME_MM for other in found)
        for one in history.lookalikes
    ]
    return sum(seen) / max(len(seen), 1)
