"""Decides which of several similar structures is the landmark, and whether that is certain."""

import math

from sonolock.landmark.history import CONTINUOUS_S, History
from sonolock.landmark.patches import Point
from sonolock.landmark.peaks import Peak
from sonolock.landmark.search import SAME_MM

CLEAR_LEAD = 0.05
_MOVE_COST_PER_MM = 0.003
_JUMP_COST_PER_MM = 0.012  # added while the last position is recent
_COUGH_MM = 14.0
_RECENTLY_SEEN_S = 1.5
_LEAST_SCORE_AFTER_LEAP = 0.7
_OFF_PATH_PENALTY = 0.1
_SUPPORT = 0.15  # the merit of having every known look-alike where it belongs


def choose(
    found: list[Peak], history: History, expected: Point, time_s: float
) -> tuple[Peak, bool]:
    """Prefer high scores, small moves, known places, and the known look-alikes round about."""
    freshness = math.exp(-history.unseen_s(time_s) / CONTINUOUS_S)
    cost_per_mm = _MOVE_COST_PER_MM + _JUMP_COST_PER_MM * freshness
    supports = [_support(peak, found, history) for peak in found]
    looks = [one.score + _SUPPORT * share for one, share in zip(found, supports, strict=True)]
    merits = [
        look - cost_per_mm * abs(peak.position - expected) - off_path_penalty(peak, history)
        for look, peak in zip(looks, found, strict=True)
    ]
    index = merits.index(max(merits))
    best, move = found[index], found[index].position - expected
    # After a cough the landmark may be anywhere, so its expected place proves little. To be
    # certain, the best peak must also lead when only appearance is compared.
    leads = all(
        marks[index] > other + CLEAR_LEAD
        for marks in (looks, merits)
        for other in marks[:index] + marks[index + 1 :]
    )
    # If the landmark is hidden, a look-alike will be the best peak. So the best peak must score
    # more than any known look-alike that could have moved to this place.
    beats_record = all(
        looks[index] > one.score + CLEAR_LEAD
        for one in history.lookalikes
        if abs(move - one.offset) < max(abs(move) + SAME_MM, _COUGH_MM)
    )
    # We know where look-alikes lie relative to the landmark. If a second peak fits that layout
    # better, the best peak is probably one of them.
    is_explained = any(
        share > supports[index] and abs(best.position - other.position - one.offset) < SAME_MM
        for other, share in zip(found, supports, strict=True)
        for one in history.lookalikes
    )
    # A landmark that has just faded is more likely still there than a whole cough away,
    # and one that has kept to a path is seldom far from it.
    is_leap = (
        history.unseen_s(time_s) < _RECENTLY_SEEN_S
        and abs(best.position - history.position) > _COUGH_MM
    )
    is_leap |= history.has_path and history.off_path_mm(best.position) > 2 * _COUGH_MM
    is_doubtful = is_explained or (is_leap and looks[index] < _LEAST_SCORE_AFTER_LEAP)
    return best, leads and beats_record and not is_doubtful


def is_alone(peak: Peak, found: list[Peak], history: History) -> bool:
    """Whether nothing is near enough to have changed places with a structure in a cough."""
    distances_mm = [abs(other.position - peak.position) for other in found]
    return not history.lookalikes and not any(
        SAME_MM < mm < _COUGH_MM + SAME_MM for mm in distances_mm
    )


def off_path_penalty(peak: Peak, history: History) -> float:
    """Return the extra score that is needed away from where the landmark has breathed so far."""
    beyond = history.off_path_mm(peak.position) / SAME_MM - 1
    return (_OFF_PATH_PENALTY if history.has_path else _OFF_PATH_PENALTY / 3) * min(
        max(beyond / 2, 0), 1
    )


def _support(peak: Peak, found: list[Peak], history: History) -> float:
    seen = [
        any(abs(other.position - peak.position - one.offset) < SAME_MM for other in found)
        for one in history.lookalikes
    ]
    return sum(seen) / max(len(seen), 1)
