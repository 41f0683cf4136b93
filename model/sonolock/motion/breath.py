"""The phase of the breath and the velocity of a point, from that point's past alone.

The point swings between two turns, end-inhale and end-exhale. A turn is noticed once the point has
come part of the way back. That moment is sharp even where the turn is flat, so it sets the phase,
which then runs on at the pace of the last breaths.
"""

import math
from collections import deque
from itertools import pairwise
from operator import mul, sub
from statistics import median
from typing import NamedTuple

from sonolock.core.frame import Vector
from sonolock.motion.velocity import VelocityFilter

MAX_GAP_S = 0.6  # a longer gap, beyond the frame period, could hide a turn
MAX_STEP_S = 1.0  # samples further apart than this do not resolve a breath
BREATH_S = (1.5, 10.0)  # anything quicker is the heart or a cough, and anything slower a hold
MIN_DEPTH_MM = 3.0  # a smaller swing cannot be told from the heartbeat and noise
RETURN = 0.3  # a turn is noticed after this share of the way back
MIN_LEAN = 0.02  # a sine leans by 0, and Lujan's waveform by 0.125
TIMING = 0.25  # the share of a breath by which a turn may be early or late
SHAPE = 0.6  # the share of the depth by which the point may be off a usual breath's course


class BreathState(NamedTuple):
    """Either is None while it is unknown. The phase runs from 0, at end-inhale, up to 1."""

    velocity_mm_s: Vector | None
    phase: float | None


class _Turn(NamedTuple):
    time_s: float
    position_mm: Vector
    noticed_s: float


class _Course(NamedTuple):
    """What is expected from one noticed turn until the next."""

    zero_s: float  # when the phase is 0
    breath_s: float
    last_phase: float  # at which the next turn should be noticed; it may exceed 1
    exhale_mm: Vector
    depth_mm: float


class Breath:
    """Follows one point, from samples about `period_s` apart.

    The image does not say which way is inhale. It is inferred from the liver dwelling longest at
    exhale. So the phase may be off by half a breath if the breathing dwells equally at both ends,
    and is if it pauses at every inhale, as some coaching asks.
    """

    def __init__(self, period_s: float) -> None:
        self._max_step_s = min(period_s + MAX_GAP_S, MAX_STEP_S)
        self._last_s = -math.inf
        self._velocity = VelocityFilter(())
        self._turns = _Turns(0.0, ())
        self._course: _Course | None = None
        self._leans: deque[Vector] = deque(maxlen=16)  # which way is inhale outlasts a gap
        self._inhale_mm: Vector | None = None

    def update(self, time_s: float, position_mm: Vector) -> BreathState:
        """Take the next sample. Skip the frames in which the point was not seen."""
        step_s, self._last_s = time_s - self._last_s, time_s
        if not 0 < step_s <= self._max_step_s:
            self._velocity = VelocityFilter(position_mm)
            self._turns, self._course = _Turns(time_s, position_mm), None
            return BreathState(None, None)
        velocity_mm_s = self._velocity.update(step_s, position_mm)
        smooth_mm = self._velocity.position_mm
        if self._turns.update(time_s, step_s, smooth_mm):
            self._course = self._plan()
        return BreathState(velocity_mm_s, self._phase(time_s, smooth_mm))

    def _phase(self, time_s: float, position_mm: Vector) -> float | None:
        if self._course is None:
            return None
        zero_s, breath_s, last_phase, exhale_mm, depth_mm = self._course
        elapsed = (time_s - zero_s) / breath_s
        phase = min(elapsed, last_phase) % 1  # it waits for a turn that is a little late
        usual = abs(math.cos(math.pi * phase)) ** 3  # between a sine and Lujan's waveform
        inhaled = math.dist(position_mm, exhale_mm) / depth_mm
        if elapsed > last_phase + TIMING or abs(inhaled - usual) > SHAPE:
            self._course = None
            return None
        return phase

    def _plan(self) -> _Course | None:
        """Lay out the half breath after a turn, if the last ones give grounds for it."""
        turns = list(self._turns.recent)
        if len(turns) < 3:
            return None
        breaths_s = [b.noticed_s - a.noticed_s for a, b in zip(turns, turns[2:], strict=False)]
        breath_s = median(breaths_s)
        before, last = turns[-2:]
        swing_mm = math.dist(before.position_mm, last.position_mm)
        is_breath = BREATH_S[0] <= breaths_s[-1] <= BREATH_S[1] and swing_mm >= MIN_DEPTH_MM
        if not is_breath or abs(breaths_s[-1] / breath_s - 1) > TIMING:
            return None
        self._leans.append(self._turns.lean)
        is_inhale = self._is_inhale(tuple(map(sub, last.position_mm, before.position_mm)))
        if is_inhale is None:
            return None

        # Each end-inhale is noticed `fall_s` after it, and follows `rise_s` after the end-exhale
        # before it was noticed.
        peaks = range(len(turns) - (1 if is_inhale else 2), 0, -2)
        fall_s = median([turns[k].noticed_s - turns[k].time_s for k in peaks])
        rise_s = median([turns[k].time_s - turns[k - 1].noticed_s for k in peaks])
        depth_mm = self._turns.depth_mm
        if is_inhale:
            zero_s = last.noticed_s - fall_s
            return _Course(zero_s, breath_s, 1 - rise_s / breath_s, before.position_mm, depth_mm)
        zero_s = last.noticed_s + rise_s
        return _Course(zero_s, breath_s, fall_s / breath_s, last.position_mm, depth_mm)

    def _is_inhale(self, swing_mm: Vector) -> bool | None:
        """Whether a swing went away from where the point dwells, or None until we can guess.

        The first guess stands until the breaths clearly contradict it, so the phase does not flip.
        """
        count, length_mm = len(self._leans), math.hypot(*swing_mm)
        if count < 2:
            return None
        leans = [sum(map(mul, lean, swing_mm)) / length_mm for lean in self._leans]
        mean = sum(leans) / count
        standard_error = math.dist(leans, [mean] * count) / math.sqrt(count * (count - 1))
        if self._inhale_mm is None or (count > 2 and abs(mean) > MIN_LEAN + standard_error):
            self._inhale_mm = swing_mm if mean < 0 else tuple([-mm for mm in swing_mm])
        return bool(sum(map(mul, self._inhale_mm, swing_mm)) > 0)


class _Turns:
    """Finds where the point turns: the farthest it gets from the turn before.

    `lean` is how far the last breath's mean position lies from the middle of its two turns, as a
    share of its depth. It points to the end at which the point dwells.
    """

    def __init__(self, time_s: float, position_mm: Vector) -> None:
        self.recent: deque[_Turn] = deque(maxlen=9)
        self.depth_mm = 0.0
        self.lean: Vector = ()
        self._from_mm = self._far_mm = position_mm
        self._far_s = time_s
        self._reach_mm = self._away_mm = 0.0
        self._sum_mm_s = self._earlier_sum_mm_s = [0.0] * len(position_mm)
        self._sum_s = self._earlier_sum_s = 0.0

    def update(self, time_s: float, step_s: float, position_mm: Vector) -> bool:
        """Return whether a turn was noticed at this sample."""
        self._sum_s += step_s
        self._sum_mm_s = [
            s + step_s * mm for s, mm in zip(self._sum_mm_s, position_mm, strict=True)
        ]
        if self._sum_s > BREATH_S[1]:  # after a hold, the breaths may be of another size
            self.recent.clear()
            self.depth_mm = 0.0
        was_mm, self._away_mm = self._away_mm, math.dist(position_mm, self._from_mm)
        if self._away_mm >= self._reach_mm:
            self._reach_mm, self._far_s, self._far_mm = self._away_mm, time_s, position_mm
            return False
        back_mm = max(MIN_DEPTH_MM / 2, RETURN * (self.depth_mm or self._reach_mm))
        beyond_mm = self._reach_mm - back_mm - self._away_mm
        if beyond_mm <= 0:
            return False
        late_s = step_s * beyond_mm / max(was_mm - self._away_mm, beyond_mm)
        self._turn(_Turn(self._far_s, self._far_mm, time_s - late_s))
        self._reach_mm = self._away_mm = math.dist(position_mm, self._from_mm)
        self._far_s, self._far_mm = time_s, position_mm
        return True

    def _turn(self, turn: _Turn) -> None:
        self.recent.append(turn)
        swings_mm = [math.dist(a.position_mm, b.position_mm) for a, b in pairwise(self.recent)]
        self.depth_mm = median(swings_mm[-4:]) if swings_mm else 0.0
        breath_s = self._earlier_sum_s + self._sum_s
        axes = (self._earlier_sum_mm_s, self._sum_mm_s, self._from_mm, turn.position_mm)
        self.lean = tuple(
            ((earlier + later) / breath_s - (start + end) / 2) / self._reach_mm
            for earlier, later, start, end in zip(*axes, strict=True)
        )
        self._earlier_sum_mm_s, self._sum_mm_s = self._sum_mm_s, [0.0] * len(turn.position_mm)
        self._earlier_sum_s, self._sum_s = self._sum_s, 0.0
        self._from_mm = turn.position_mm
