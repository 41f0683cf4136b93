"""Follows one landmark: locate, judge, and learn only if the judgement allows."""

import math

from sonolock.core.frame import Frame
from sonolock.core.observation import State
from sonolock.landmark.engine import Job, Rates, Work
from sonolock.landmark.finder import Finder, Finding, grade
from sonolock.landmark.history import History, Lookalike
from sonolock.landmark.identity import CLEAR_LEAD
from sonolock.landmark.patches import Point
from sonolock.landmark.presets import Policy
from sonolock.landmark.readings import Reading
from sonolock.landmark.search import SAME_MM, Searcher

_FLATTEST = 0.01  # per mm^2: a blank image or a bare edge fixes no position
_SPECKLE_MM = 0.6  # how far speckle alone displaces a vessel's apparent centre
_MOST_OFF_CENTRE_MM = 1.5
_MOST_STEADYING_MM = 0.4
_SCALE_RANGE = (0.7, 1.4)


class Follower:
    """One landmark. Its filters live in the engine's slot."""

    def __init__(self, slot: int, policy: Policy, frame: Frame, chosen: Point) -> None:
        self.slot, self._policy = slot, policy
        self.reading: Reading | None = None
        self.position = chosen  # of the chosen point, wherever `reading` holds it
        self._handle = 0j  # from the chosen point to the one that the filters follow
        self._anchorage = 0j  # from where the tissue round it says it is
        self.history = History(chosen, frame.captured_at_s)
        self._finder = Finder(policy, self.history)
        self._symmetry, self._scale, self._learned_at_s = 0.0, 1.0, frame.captured_at_s
        self._apce_sum, self._frames = 0.0, 0

    def seed(self, frame: Frame) -> Work[None]:
        """Learn the landmark from its first frame, and note what else resembles it."""
        policy, history = self._policy, self.history
        if policy.centring:
            yield from self._centre(frame)
        yield [Job(self.slot, frame, history.position, rates=(1.0, 1.0, 0.0, self._symmetry))]
        if policy.redetect:
            found = yield from Searcher(self.slot, frame).survey(
                history.position, policy.holding_score
            )
            history.lookalikes = [
                Lookalike(other.position - history.position, other.score)
                for other in found
                if abs(other.position - history.position) > SAME_MM
                and other.score >= policy.tracking_score - CLEAR_LEAD
            ]

    def follow(self, frame: Frame) -> Work[State]:
        """Find the landmark in the next frame. `position` and `reading` then hold the result."""
        policy, searcher, time_s = self._policy, Searcher(self.slot, frame), frame.captured_at_s
        find = self._finder.find if policy.redetect else self._best_scale
        reading, state = yield from find(searcher)
        if reading and not policy.sub_pixel:
            reading = reading._replace(position=reading.cell)
        if reading and (reading.sharpness < _FLATTEST or not searcher.shows(reading.position)):
            state = State.LOST
        self.reading = reading
        if reading:
            self.position = self._steadied(reading, time_s, state) - self._handle
        if reading and (state is State.TRACKING or not policy.redetect):
            self.history.add(reading.position, reading.score, time_s)
            if rates := self._lesson(reading, time_s):
                yield [Job(self.slot, frame, reading.position, self._scale, rates)]
        return state

    def _centre(self, frame: Frame) -> Work[None]:
        """Look for a centre of symmetry at the chosen point, and hold the landmark by it."""
        chosen = self.history.position
        search = Job(self.slot, frame, chosen)
        (reading,) = yield [search._replace(rates=(1.0, 1.0, 0.0, 1.0)), search]
        distance_mm = abs(reading.core - chosen)
        if distance_mm < _MOST_OFF_CENTRE_MM:
            # An offset that speckle could explain is no offset: the user meant the centre.
            kept = 1 - (_SPECKLE_MM / max(distance_mm, _SPECKLE_MM)) ** 2
            self._handle, self._symmetry = kept * (reading.core - chosen), 1.0
            self.history.add(chosen + self._handle, 1.0, frame.captured_at_s)

    def _best_scale(self, searcher: Searcher) -> Work[Finding]:
        """The paper's search: a few scales at the last position, and the highest peak wins."""
        policy, centre = self._policy, self.history.position
        readings = yield [
            Job(self.slot, searcher.frame, centre, self._scale * s) for s in policy.scales
        ]
        scale, reading = max(
            zip(policy.scales, readings, strict=True),
            key=lambda pair: pair[1].score * (1 if pair[0] == 1 else policy.scale_penalty),
        )
        self._scale = min(max(self._scale * scale, _SCALE_RANGE[0]), _SCALE_RANGE[1])
        return reading, grade(reading, policy, is_sure=True)

    def _steadied(self, reading: Reading, time_s: float, state: State) -> Point:
        """Take quick motion from the tissue round the landmark, and slow motion from itself.

        The tissue's position is the less noisy but drifts. Only their difference is averaged,
        so unlike a filter of the position this does not lag behind the motion.
        """
        if state is not State.TRACKING or not self._policy.steadying_s:
            return reading.position
        gap_s, offset = self.history.unseen_s(time_s), reading.position - reading.tissue
        stale = (self._anchorage - offset) * math.exp(-gap_s / self._policy.steadying_s)
        stale /= max(abs(stale) / _MOST_STEADYING_MM, 1)
        self._anchorage = offset + stale
        return reading.position + stale

    def _lesson(self, reading: Reading, time_s: float) -> Rates | None:
        """Return the rates at which to learn from this frame, if it is time to."""
        policy = self._policy
        fuses = reading.apce * self._frames < policy.fusion_beta * self._apce_sum  # Eq. 7
        self._apce_sum, self._frames = self._apce_sum + reading.apce, self._frames + 1
        if abs(time_s - self._learned_at_s) < policy.learning_gap_s or not policy.learning_rate:
            return None
        self._learned_at_s = time_s
        return 0.0, policy.learning_rate, 0.5 * fuses, self._symmetry
