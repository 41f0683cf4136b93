"""Judging a feeder's capture times against the host's clock, with which they share no zero."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from sonolock.core.result import HoldReason

STEP_AFTER_FRAMES = 5  # this many odd stamps that agree with each other are a new clock
DRIFT = 200e-6  # the most by which two clocks' rates are taken to differ
MIN_LEAP_S = 0.1
MAX_STAMP_S = 1e12  # beyond this, a float no longer resolves the time between frames
OPENING_S = 1.0  # how much later than the rest a new stream's first frames may arrive


@dataclass(frozen=True, slots=True)
class Arrival:
    """What the host knows about a frame, beside its content."""

    received_at_s: float  # on the host's monotonic clock
    age_s: float = 0.0  # from capture to sending, on the feeder's clock
    pose_age_s: float = 0.0  # between the probe's pose and the capture
    dropped: int = 0  # frames since the previous one that was measured


class Timing(NamedTuple):
    """The verdict on one capture time."""

    fault: HoldReason | None
    age_s: float = 0.0  # on arrival
    stepped: bool = False  # the feeder's clock was set, and is followed from here on


class Timeline:
    """Accepts capture times that advance as the host's clock does.

    The quickest transit seen counts as no delay, so lag that builds up on the way is age. No
    single stamp can move that floor, and a refused one leaves no trace.
    """

    def __init__(self) -> None:
        self.shift_s = 0.0  # added to capture times, it keeps them continuous across a step
        self._last: tuple[float, float] | None = None  # captured, received
        self._floor_s = math.inf
        self._transits_s: deque[float] = deque(maxlen=3)
        self._odd: list[tuple[float, float]] = []  # captured, transit
        self._new_feeder = True
        self._accepted = 0

    def restart(self) -> None:
        """Accept whichever clock the next frame is on."""
        self._new_feeder = True

    def judge(self, captured_at_s: float, arrival: Arrival, period_s: float) -> Timing:
        """Judge the next frame of a live stream."""
        if abs(captured_at_s) > MAX_STAMP_S:
            ahead = captured_at_s > 0
            return Timing(HoldReason.TIME_LEAPT_AHEAD if ahead else HoldReason.TIME_WENT_BACK)
        leap_s = max(2 * period_s, MIN_LEAP_S)
        age_s = arrival.age_s if arrival.age_s > 0 else 0.0
        transit_s = arrival.received_at_s - captured_at_s - age_s
        stepped = False
        if self._last and not self._new_feeder:
            fault, opening_s = None, OPENING_S * (self._accepted < STEP_AFTER_FRAMES)
            if captured_at_s <= self._last[0]:
                fault = HoldReason.TIME_WENT_BACK
            elif transit_s < self._floor_s - leap_s - opening_s:
                fault = HoldReason.TIME_LEAPT_AHEAD
            if fault and not self._confirms_step(captured_at_s, transit_s, leap_s):
                return Timing(fault)
            stepped = fault is not None
            self._floor_s += DRIFT * (arrival.received_at_s - self._last[1])
        if stepped or self._new_feeder:
            if self._last:
                elapsed_s = max(arrival.received_at_s - self._last[1], period_s)
                self.shift_s += self._last[0] + elapsed_s - captured_at_s
            self._transits_s.clear()
            self._floor_s, self._new_feeder, self._accepted = math.inf, False, 0
        self._odd.clear()
        self._accepted += 1
        self._last = captured_at_s, arrival.received_at_s
        self._transits_s.append(transit_s)
        self._floor_s = min(self._floor_s, max(self._transits_s))
        return Timing(None, age_s + max(0.0, transit_s - self._floor_s), stepped)

    def _confirms_step(self, captured_at_s: float, transit_s: float, leap_s: float) -> bool:
        if self._odd and (
            captured_at_s <= self._odd[-1][0] or abs(transit_s - self._odd[0][1]) > leap_s
        ):
            self._odd.clear()
        self._odd.append((captured_at_s, transit_s))
        return len(self._odd) >= STEP_AFTER_FRAMES
