"""Follows one landmark: locate, judge, and learn only if the judgement allows."""

from sonolock.core.frame import Frame
from sonolock.core.observation import State
from sonolock.landmark.engine import Job, Work
from sonolock.landmark.patches import Point
from sonolock.landmark.presets import Policy
from sonolock.landmark.readings import Reading
from sonolock.landmark.search import FAR_TILES, NEAR_TILES, SAME_MM, Searcher

_CONTINUOUS_S = 0.35  # over a longer gap the landmark may be anywhere
_CENTRED_MM = 2.0  # a peak further from the patch's centre is measured again
_SUDDEN_FALL = 0.15  # of the score between frames: perhaps a look-alike has stepped in
_MOVE_COST_PER_MM = 0.003
_CLEAR_LEAD = 0.05
_SUPPORT = 0.15  # the merit of having every known look-alike where it belongs
_SURVEY_GAP_S = 0.2
_HOME_S = 8.0  # a couple of breaths
_SCALE_RANGE = (0.7, 1.4)


class Follower:
    """One landmark's history. Its filters live in the engine's slot."""

    def __init__(self, slot: int, policy: Policy, frame: Frame, position: Point) -> None:
        self.slot, self._policy = slot, policy
        self.reading: Reading | None = None
        self.lookalikes: list[tuple[Point, float]] = []  # each one's offset and score
        self._state = State.TRACKING
        self._position = self._home = position
        self._velocity_mm_s, self._scale, self._score = 0j, 1.0, 1.0
        self._seen_at_s = self._asked_at_s = self._learned_at_s = frame.captured_at_s
        self._surveyed_at_s = -float("inf")
        self._apce_sum, self._frames, self._misses = 0.0, 0, 0

    def seed(self, frame: Frame) -> Work[None]:
        """Learn the landmark from its first frame, and note what else resembles it."""
        yield [Job(self.slot, frame, self._position, rates=(1.0, 1.0, 0.0))]
        if self._policy.redetect:
            found = yield from self._survey(Searcher(self.slot, frame), [], NEAR_TILES)
            self.lookalikes = [
                (other.position - self._position, other.score)
                for other in found
                if abs(other.position - self._position) > SAME_MM
                and other.score >= self._policy.tracking_score - _CLEAR_LEAD
            ]

    def follow(self, frame: Frame) -> Work[State]:
        """Find the landmark in the next frame. `reading` then holds the evidence."""
        policy, searcher, time_s = self._policy, Searcher(self.slot, frame), frame.captured_at_s
        if policy.redetect:
            reading, is_sure = yield from self._find(searcher)
        else:
            reading, is_sure = (yield from self._best_scale(frame)), True
        if reading and not policy.sub_pixel:
            reading = reading._replace(position=reading.cell)
        self.reading, self._asked_at_s = reading, time_s
        if (
            reading is None
            or reading.score < policy.lost_score
            or not searcher.shows(reading.position)
        ):
            self._state = State.LOST
        elif is_sure and reading.score >= policy.tracking_score:
            self._state = State.TRACKING
        else:
            self._state = State.UNCERTAIN
        if reading and (self._state is State.TRACKING or not policy.redetect):
            self._move(reading, time_s)
            if rates := self._lesson(reading, time_s):
                yield [Job(self.slot, frame, reading.position, self._scale, rates)]
        return self._state

    def _best_scale(self, frame: Frame) -> Work[Reading]:
        """The paper's search: a few scales at the last position, and the highest peak wins."""
        policy = self._policy
        readings = yield [
            Job(self.slot, frame, self._position, self._scale * s) for s in policy.scales
        ]
        scale, reading = max(
            zip(policy.scales, readings, strict=True),
            key=lambda pair: pair[1].score * (1 if pair[0] == 1 else policy.scale_penalty),
        )
        self._scale = min(max(self._scale * scale, _SCALE_RANGE[0]), _SCALE_RANGE[1])
        return reading

    def _find(self, searcher: Searcher) -> Work[tuple[Reading | None, bool]]:
        """Return the best reading, and whether nothing else could be the landmark."""
        policy, time_s = self._policy, searcher.frame.captured_at_s
        unseen_s = abs(time_s - self._seen_at_s)
        if abs(time_s - self._asked_at_s) > _CONTINUOUS_S:  # sparse frames leave time to look
            found = yield from self._survey(searcher, [], NEAR_TILES + FAR_TILES)
            return self._choose(found, self._home)
        if unseen_s <= _CONTINUOUS_S:
            expected = self._position + self._velocity_mm_s * min(unseen_s, 0.1)
            glimpses = yield [Job(self.slot, searcher.frame, expected)]
            reading = glimpses[0]
            is_steady = reading.score >= max(policy.tracking_score, self._score - _SUDDEN_FALL)
            if is_steady and abs(reading.position - expected) < _CENTRED_MM:
                return reading, True
        else:
            expected, self._misses = self._home, self._misses + 1
            glimpses = yield from searcher.at(self._patrol())
        found = yield from searcher.confirm(glimpses, policy.lost_score, most=1)
        if not found:
            return None, False
        is_promising = found[0].score >= policy.tracking_score
        is_due = self._state is State.TRACKING or abs(time_s - self._surveyed_at_s) >= _SURVEY_GAP_S
        if not (is_promising and is_due):
            return found[0], False
        self._surveyed_at_s = time_s
        return self._choose((yield from self._survey(searcher, found, NEAR_TILES)), expected)

    def _patrol(self) -> list[Point]:
        """A few tiles a frame keep a lost landmark cheap. Near ones come round more often."""
        turn = self._misses
        near, far = NEAR_TILES[3 * turn % len(NEAR_TILES)], FAR_TILES[turn // 2 % len(FAR_TILES)]
        return [self._home + tile for tile in (0, near, far if turn % 2 else -near)]

    def _survey(
        self, searcher: Searcher, known: list[Reading], tiles: list[Point]
    ) -> Work[list[Reading]]:
        """Return everything round home that resembles the landmark."""
        glimpses = yield from searcher.at(self._home + tile for tile in (0, *tiles))
        return (yield from searcher.confirm(known + glimpses, self._policy.lost_score, most=5))

    def _choose(self, found: list[Reading], expected: Point) -> tuple[Reading | None, bool]:
        """Prefer high scores, small moves, and the place that has the known look-alikes round it."""
        if not found:
            return None, False
        merits = [
            reading.score
            - _MOVE_COST_PER_MM * abs(reading.position - expected)
            + _SUPPORT * self._support(reading, found)
            for reading in found
        ]
        merit = max(merits)
        best = found[merits.index(merit)]
        leads = sum(other > merit - _CLEAR_LEAD for other in merits) == 1
        # With the landmark hidden its look-alike would lead, so it must also beat their record.
        record = max((score for _, score in self.lookalikes), default=0.0)
        return best, leads and merit > record + _CLEAR_LEAD

    def _support(self, reading: Reading, found: list[Reading]) -> float:
        seen = [
            any(abs(other.position - reading.position - offset) < SAME_MM for other in found)
            for offset, _ in self.lookalikes
        ]
        return sum(seen) / max(len(seen), 1)

    def _move(self, reading: Reading, time_s: float) -> None:
        gap_s = time_s - self._seen_at_s
        step = reading.position - self._position
        is_smooth = 0 < gap_s <= _CONTINUOUS_S
        self._velocity_mm_s = (
            (self._velocity_mm_s + step / max(gap_s, 0.02)) / 2 if is_smooth else 0j
        )
        self._home += (reading.position - self._home) * min(abs(gap_s) / _HOME_S, 0.2)
        self._position, self._seen_at_s, self._score = reading.position, time_s, reading.score

    def _lesson(self, reading: Reading, time_s: float) -> tuple[float, float, float] | None:
        """Return the rates at which to learn from this frame, if it is time to."""
        policy = self._policy
        fuses = reading.apce * self._frames < policy.fusion_beta * self._apce_sum  # Eq. 7
        self._apce_sum, self._frames = self._apce_sum + reading.apce, self._frames + 1
        if abs(time_s - self._learned_at_s) < policy.learning_gap_s or not policy.learning_rate:
            return None
        self._learned_at_s = time_s
        return 0.0, policy.learning_rate, 0.5 * fuses
