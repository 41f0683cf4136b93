"""Finds a landmark in each frame, and searches only as widely as its doubt requires.

There are three searches, each wider than the last: along the landmark's path, where the rest of
the image expects it, and everywhere round about. After each, `identity` weighs the peaks, and the
search ends as soon as one of them is probable enough.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sonolock.core.frame import Vector
from sonolock.core.observation import Candidate, State
from sonolock.core.tracker import Expectation, Request
from sonolock.landmark.history import CONTINUOUS_S, History
from sonolock.landmark.identity import Clues, probabilities, support
from sonolock.landmark.patches import Point
from sonolock.landmark.peaks import Peak
from sonolock.landmark.presets import Policy
from sonolock.landmark.search import CENTRED_MM, FAR_TILES, NEAR_TILES, Budget, Search, Searcher

_SPARSE_S = 1.5  # frames this far apart leave time to search everywhere
_SURVEY_GAP_S = 0.2
_MOST_LEAD = 0.3  # a larger lead says no more than the score itself does
_RIVAL_GAIN = 0.2  # by which a look-alike's score may rise as the breath changes its look
_REACH_MM = 6.0  # One patch is not enough for a guess that is vaguer than this.
_PEAK_MM = 0.6  # how far a right peak may be from the true position


class Finding(NamedTuple):
    """The likeliest peak, if there is one."""

    peak: Peak | None
    state: State
    weighed: tuple[tuple[Candidate, ...], ...] = ()  # the peaks of each search
    miss: Expectation | None = None  # the way from the peak to where the scene expected it


class Lock:
    """One landmark's searches. The scene knows the landmark by `key`."""

    def __init__(self, policy: Policy, weights: Vector, history: History, key: Hashable) -> None:
        self.lookalike_score = 0.0  # the highest that anything else reached in the seed frame
        self.centre_offset = 0j  # from the reported point to the one that the filters follow
        self._policy, self._weights, self._history, self._key = policy, weights, history, key
        self._asked_at_s, self._surveyed_at_s = history.seen_at_s, -math.inf
        self._turn = 0

    def find(self, searcher: Searcher, request: Request, budget: Budget) -> Search[Finding]:
        policy, history, time_s = self._policy, self._history, request.frame.captured_at_s
        gap_s, was_tracking = abs(time_s - self._asked_at_s), history.seen_at_s == self._asked_at_s
        self._asked_at_s, around = time_s, request.surroundings
        weighing = _Weighing(policy, self._weights, history, self.lookalike_score, time_s)

        coarse: list[Peak] = []
        if history.unseen_s(time_s) <= CONTINUOUS_S:
            coarse = yield from searcher.at([weighing.path.mm])
            if was_tracking and coarse[0].eccentricity_mm < CENTRED_MM:
                # The scene's last word on this path still holds, and costs nothing.
                miss = around.last_miss(self._key) if around else None
                scene = miss and Expectation(coarse[0].position + miss.mm, miss.sigma_mm)
                if weighing.weigh(coarse, scene, asks_others=False) >= policy.tracking_probability:
                    return weighing.finding()

        scene = around.expect(self._key) if around else None
        scene = scene and Expectation(scene.mm + self.centre_offset, scene.sigma_mm)
        guesses = filter(None, (scene, history.beside_others(time_s)))
        guess = min(guesses, key=lambda one: one.sigma_mm, default=None)
        centres = [guess.mm] if guess else []
        if not coarse and (guess is None or guess.sigma_mm > _REACH_MM):
            centres += self._next_tiles()
        coarse += yield from searcher.at(centres)
        found = yield from searcher.confirm(coarse, policy.least_score, most=2)
        probability = weighing.weigh(found, scene)
        if probability >= policy.tracking_probability:
            return weighing.finding()

        is_promising = any(peak.score >= policy.tracking_score for peak in found)
        is_due = abs(time_s - self._surveyed_at_s) >= _SURVEY_GAP_S
        tiles = NEAR_TILES + FAR_TILES if gap_s > _SPARSE_S else NEAR_TILES
        is_wanted = was_tracking or gap_s > CONTINUOUS_S or (is_promising and is_due)
        if is_wanted and budget.take_survey(tiles):
            self._surveyed_at_s = time_s
            found = yield from searcher.survey(history.home, policy.least_score, tiles, found)
            weighing.weigh(found, scene, is_surveyed=True)
        return weighing.finding()

    def _next_tiles(self) -> list[Point]:
        """Choose three patches in which to seek a lost landmark. Near ones come up most often."""
        turn = self._turn = self._turn + 1
        near, far = NEAR_TILES[3 * turn % len(NEAR_TILES)], FAR_TILES[turn // 2 % len(FAR_TILES)]
        return [self._history.home + tile for tile in (0, near, far if turn % 2 else -near)]


class _Weighing:
    """The verdict on one frame so far."""

    def __init__(
        self,
        policy: Policy,
        weights: Vector,
        history: History,
        lookalike_score: float,
        time_s: float,
    ) -> None:
        self._policy, self._weights, self._history = policy, weights, history
        self._lookalike_score, self._time_s = lookalike_score, time_s
        self.path = history.along_path(time_s)
        self._best: Peak | None = None
        self._scene: Expectation | None = None
        self._probability = 0.0
        self._weighed: list[tuple[Candidate, ...]] = []

    def weigh(
        self,
        peaks: Sequence[Peak],
        scene: Expectation | None,
        asks_others: bool = True,
        is_surveyed: bool = False,
    ) -> float:
        """Return the probability of the likeliest of these peaks.

        In the first search the other landmarks are still being sought, and so have no say.
        """
        self._scene = scene
        if scene:
            scene = Expectation(scene.mm, math.hypot(scene.sigma_mm, _PEAK_MM))
        others = self._history.beside_others(self._time_s) if asks_others else None
        clues = []
        for peak in peaks:
            sources = self.path, self._history.nearest_place(peak.position), scene, others
            path, travel, by_scene, by_others = (
                support(peak.position, source) if source else 0.0 for source in sources
            )
            rest = max([peak.second_score, *(other.score for other in peaks if other is not peak)])
            looks = peak.score, peak.presence, min(peak.score - rest, _MOST_LEAD)
            rivalry = max(self._lookalike_score + _RIVAL_GAIN - peak.score, 0.0)
            places = path, travel, by_scene, by_others, min(by_scene, 0.0)
            clues.append(Clues(1.0, *looks, rivalry, float(is_surveyed), *places))
        self._weighed.append(
            tuple([Candidate(p.position, c) for p, c in zip(peaks, clues, strict=True)])
        )
        ranked = zip(probabilities(clues, self._weights), peaks, strict=True)
        self._probability, self._best = max(ranked, key=lambda pair: pair[0], default=(0.0, None))
        return self._probability

    def finding(self) -> Finding:
        policy, state = self._policy, State.LOST
        if self._probability >= policy.tracking_probability:
            state = State.TRACKING
        elif self._probability >= policy.guess_probability:
            state = State.UNCERTAIN
        best, scene = self._best, self._scene
        miss = Expectation(scene.mm - best.position, scene.sigma_mm) if best and scene else None
        return Finding(best, state, tuple(self._weighed), miss)
