"""Finds a landmark in each frame with as few searches as certainty allows."""

import math

from sonolock.core.observation import State
from sonolock.landmark.history import CONTINUOUS_S, History
from sonolock.landmark.identity import choose, is_alone, off_path_penalty
from sonolock.landmark.patches import Point
from sonolock.landmark.peaks import Peak
from sonolock.landmark.presets import Policy
from sonolock.landmark.search import FAR_TILES, NEAR_TILES, Budget, Search, Searcher

Detection = tuple[Peak | None, State]

_SPARSE_S = 1.5  # frames this far apart leave time to search everywhere
_CENTRED_MM = 2.0  # a peak further from the patch's centre is measured again
_STRIDE_MM = 4.0  # too near to be another vessel
_WILD_MM = 8.0  # a doubtful guess further off than this is worse than none
_LEAST_PRESENCE, _CLEAR_PRESENCE = 0.45, 0.62
_SUDDEN_FALL = 0.2  # of the score between frames: perhaps a look-alike has stepped in
_SURVEY_GAP_S = 0.2


class Detector:
    """Follows on from the last frame where that is beyond doubt, and otherwise looks round."""

    def __init__(self, policy: Policy, history: History) -> None:
        self._policy, self._history = policy, history
        self._asked_at_s, self._surveyed_at_s = history.seen_at_s, -math.inf
        self._misses = 0

    def detect(self, searcher: Searcher, budget: Budget) -> Search[Detection]:
        policy, history, time_s = self._policy, self._history, searcher.frame.captured_at_s
        gap_s, was_tracking = abs(time_s - self._asked_at_s), history.seen_at_s == self._asked_at_s
        self._asked_at_s = time_s
        if gap_s > _SPARSE_S:
            tiles = NEAR_TILES + FAR_TILES
            return (yield from self._survey(searcher, budget, [], history.home, tiles))
        is_fresh = history.unseen_s(time_s) <= CONTINUOUS_S
        expected = history.expected(time_s) if is_fresh or was_tracking else history.home
        coarse = yield from searcher.at(
            [expected] if is_fresh or was_tracking else self._next_tiles()
        )
        # After even one missed frame, a cough may have put a look-alike in the landmark's place.
        is_centred = was_tracking and coarse[0].eccentricity_mm < _CENTRED_MM
        if is_centred and self._follows_on(coarse[0], is_fresh):
            return coarse[0], State.TRACKING
        found = yield from searcher.confirm(coarse, 0.8 * policy.keeping_score, most=1)
        is_next = any(self._is_next(one, time_s) for one in found)
        if was_tracking and found and self._follows_on(found[0], is_next):
            return found[0], State.TRACKING
        is_promising = any(one.score >= policy.tracking_score for one in found)
        is_due = abs(time_s - self._surveyed_at_s) >= _SURVEY_GAP_S
        if not (was_tracking or is_next or gap_s > CONTINUOUS_S or (is_promising and is_due)):
            return None, State.LOST
        peak, state = yield from self._survey(searcher, budget, found, expected, NEAR_TILES)
        is_wild = peak and abs(peak.position - expected) > _WILD_MM
        return peak, State.LOST if state is State.UNCERTAIN and is_wild else state

    def _follows_on(self, peak: Peak, is_next: bool) -> bool:
        """Whether a peak can be taken without comparing it with everything round about."""
        if peak.score < self._history.score - _SUDDEN_FALL or peak.presence < _LEAST_PRESENCE:
            return False
        if is_next:  # An unbroken path shows which structure this is, so a lower score will do.
            return peak.score >= self._policy.keeping_score or peak.presence >= _CLEAR_PRESENCE
        # The highest score that something other than the landmark is known to reach.
        record = max([self._policy.tracking_score, *(x.score for x in self._history.lookalikes)])
        return peak.score >= record + _SUDDEN_FALL

    def _is_next(self, peak: Peak, time_s: float) -> bool:
        """Whether a peak is the next step of an unbroken path."""
        history = self._history
        is_fresh = history.unseen_s(time_s) <= CONTINUOUS_S
        return is_fresh and abs(peak.position - history.expected(time_s)) < _STRIDE_MM

    def _resumes(self, peak: Peak, time_s: float) -> bool:
        return self._is_next(peak, time_s) and self._follows_on(peak, is_next=True)

    def _next_tiles(self) -> list[Point]:
        """Choose three patches in which to seek a lost landmark. Near ones come up most often."""
        turn = self._misses = self._misses + 1
        near, far = NEAR_TILES[3 * turn % len(NEAR_TILES)], FAR_TILES[turn // 2 % len(FAR_TILES)]
        return [self._history.home + tile for tile in (0, near, far if turn % 2 else -near)]

    def _survey(
        self,
        searcher: Searcher,
        budget: Budget,
        known: list[Peak],
        expected: Point,
        tiles: list[Point],
    ) -> Search[Detection]:
        policy, time_s = self._policy, searcher.frame.captured_at_s
        if not budget.take_survey(tiles):
            return None, State.LOST
        self._surveyed_at_s = time_s
        found = yield from searcher.survey(self._history.home, policy.keeping_score, tiles, known)
        for one in known:
            if self._resumes(one, time_s) and is_alone(one, found, self._history):
                return one, State.TRACKING
        if not found:
            return None, State.LOST
        best, leads = choose(found, self._history, expected, time_s)
        if leads and self._resumes(best, time_s):
            return best, State.TRACKING
        is_strong = best.score - off_path_penalty(best, self._history) >= policy.tracking_score
        return best, grade(best, policy, leads and is_strong)


def grade(peak: Peak, policy: Policy, is_sure: bool) -> State:
    if is_sure and peak.score >= policy.tracking_score:
        return State.TRACKING
    return State.UNCERTAIN if peak.score >= policy.keeping_score else State.LOST
