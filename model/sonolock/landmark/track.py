"""One landmark through time: locate it, judge the match, and learn only if the judgement allows."""

import math

from sonolock.core.frame import Frame
from sonolock.core.observation import Evidence, Observation, State
from sonolock.core.tracker import Request
from sonolock.landmark.bound import ErrorBound, unexplained_mm
from sonolock.landmark.engine import Engine, PatchRequest, Rates
from sonolock.landmark.history import History
from sonolock.landmark.lock import Finding, Lock
from sonolock.landmark.patches import Point, to_pixels
from sonolock.landmark.peaks import Peak
from sonolock.landmark.search import SAME_MM, Budget, Search, Searcher, run

_FLATTEST = 0.01  # per mm^2: a blank image or a bare edge fixes no position
_SPECKLE_MM = 0.6  # how far speckle alone displaces a vessel's apparent centre
_MOST_OFF_CENTRE_MM = 1.5
_MOST_STEADYING_MM = 0.4
_CLEAR_LEAD = 0.05  # of one score over another
_SCALE_RANGE = (0.7, 1.4)


class Track:
    """One landmark. Its filters live in a slot of the engine."""

    def __init__(self, engine: Engine, slot: int, frame: Frame, chosen: Point) -> None:
        """Learn the landmark from its seed frame, and note what else resembles it."""
        self.slot, self._engine, self._policy = slot, engine, engine.preset.policy
        self.history = History(chosen, frame.captured_at_s)
        self.lock = Lock(self._policy, engine.weights.identity, self.history, self)
        self._tissue_offset = 0j  # from where the tissue round the landmark says that it is
        self._symmetry, self._scale, self._learned_at_s = 0.0, 1.0, frame.captured_at_s
        self._apce_sum, self._frames = 0.0, 0
        self.score = 1.0  # when it was last tracked
        if self._policy.centring:
            self._find_centre(frame)
        self._bound = ErrorBound(engine.weights.bound, max(frame.geometry.spacing_mm))
        here = PatchRequest(slot, frame, self.history.position)
        engine.update_filters(here, Rates(1.0, 1.0, 0.0, self._symmetry))
        if self._policy.redetect:
            peaks = self._survey(frame, here.centre)
            scores = [one.score for one in peaks if abs(one.position - here.centre) > SAME_MM]
            self.lock.lookalike_score = max(scores, default=0.0)

    def update(self, request: Request, budget: Budget) -> Search[Observation]:
        """Find the landmark in the next frame."""
        policy, frame = self._policy, request.frame
        searcher, time_s = Searcher(self.slot, frame), frame.captured_at_s
        search = (
            self.lock.find(searcher, request, budget)
            if policy.redetect
            else self._best_scale(frame)
        )
        peak, state, weighed, miss = yield from search
        if peak is None:
            return Observation(evidence=Evidence(weighed))
        if not policy.sub_pixel:
            peak = peak._replace(position=peak.cell)
        if peak.sharpness < _FLATTEST or not searcher.shows(peak.position):
            state = State.LOST
        elif state is State.TRACKING and unexplained_mm(miss) > policy.most_slide_mm:
            state = State.UNCERTAIN
        position_px = to_pixels(
            frame, self._steadied(peak, time_s, state) - self.lock.centre_offset
        )
        bound_mm = None
        if state is State.TRACKING:
            bound_mm = self._bound.update(peak, miss, self.history.unseen_s(time_s))
        if state is State.TRACKING or not policy.redetect:
            self.history.add(peak.position, time_s)
            self.score = peak.score
            self._learn(frame, peak)
        evidence = Evidence(weighed, self._bound.signs)
        if state is State.LOST:
            return Observation(apce=peak.apce, evidence=evidence)
        position_mm = frame.geometry.point_to_mm(position_px)
        return Observation(state, position_px, position_mm, bound_mm, peak.apce, evidence=evidence)

    def lies_at(self, frame: Frame, point: Point, within_mm: float) -> bool:
        """Whether this landmark is at a point of a frame, which may be some seconds old."""
        centre = point + self.lock.centre_offset
        if (
            abs(self.history.nearest_place(centre).mm - centre)
            > self._engine.preset.architecture.reach_mm
        ):
            return False
        (here,) = self._engine.search([PatchRequest(self.slot, frame, centre)])
        if abs(here.position - centre) > within_mm or here.score < self._policy.tracking_score:
            return False
        # The point may be a look-alike. Then the landmark is nearby, and matches at least as well.
        return not any(
            abs(other.position - here.position) > SAME_MM and other.score > here.score - _CLEAR_LEAD
            for other in self._survey(frame, centre)
        )

    def _survey(self, frame: Frame, centre: Point) -> list[Peak]:
        search = Searcher(self.slot, frame).survey(centre, self._policy.least_score)
        return run(self._engine, search)

    def _find_centre(self, frame: Frame) -> None:
        """Follow the landmark by its centre of symmetry, if it has one at the chosen point."""
        chosen = self.history.position
        request = PatchRequest(self.slot, frame, chosen)
        self._engine.update_filters(request, Rates(1.0, 1.0, 0.0, 1.0))
        (peak,) = self._engine.search([request])
        distance_mm = abs(peak.core - chosen)
        if distance_mm < _MOST_OFF_CENTRE_MM:
            # If speckle alone could explain the offset, the user meant the centre.
            kept = 1 - (_SPECKLE_MM / max(distance_mm, _SPECKLE_MM)) ** 2
            self.lock.centre_offset, self._symmetry = kept * (peak.core - chosen), 1.0
            self.history.position = chosen + self.lock.centre_offset

    def _best_scale(self, frame: Frame) -> Search[Finding]:
        """The paper's search: a few scales at the last position, and the highest peak wins."""
        policy, centre = self._policy, self.history.position
        peaks = yield [
            PatchRequest(self.slot, frame, centre, self._scale * s) for s in policy.scales
        ]
        scale, peak = max(
            zip(policy.scales, peaks, strict=True),
            key=lambda pair: pair[1].score * (1 if pair[0] == 1 else policy.scale_penalty),
        )
        self._scale = min(max(self._scale * scale, _SCALE_RANGE[0]), _SCALE_RANGE[1])
        if peak.score >= policy.tracking_score:
            return Finding(peak, State.TRACKING)
        return Finding(peak, State.UNCERTAIN if peak.score >= policy.least_score else State.LOST)

    def _steadied(self, peak: Peak, time_s: float, state: State) -> Point:
        """Take quick motion from the tissue round the landmark, and slow motion from itself.

        The tissue's position is the less noisy of the two, but it drifts. Only their difference is
        averaged, so unlike a filter of the position this does not lag behind the motion.
        """
        if state is not State.TRACKING or not self._policy.steadying_s:
            return peak.position
        gap_s, offset = self.history.unseen_s(time_s), peak.position - peak.tissue
        stale = (self._tissue_offset - offset) * math.exp(-gap_s / self._policy.steadying_s)
        stale /= max(abs(stale) / _MOST_STEADYING_MM, 1)
        self._tissue_offset = offset + stale
        return peak.position + stale

    def _learn(self, frame: Frame, peak: Peak) -> None:
        """Update the adaptive filters from this frame, if it is time to."""
        policy, time_s = self._policy, frame.captured_at_s
        fuses = peak.apce * self._frames < policy.fusion_beta * self._apce_sum  # Eq. 7
        self._apce_sum, self._frames = self._apce_sum + peak.apce, self._frames + 1
        if policy.learning_rate and abs(time_s - self._learned_at_s) >= policy.learning_gap_s:
            self._learned_at_s = time_s
            request = PatchRequest(self.slot, frame, peak.position, self._scale)
            rates = Rates(0.0, policy.learning_rate, 0.5 * fuses, self._symmetry)
            self._engine.update_filters(request, rates)
