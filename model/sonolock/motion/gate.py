"""The gate's memory: arming, the dwell time and the out-of-tolerance time."""

import math
from collections.abc import Set

from sonolock.core.result import HoldReason
from sonolock.core.settings import SessionSettings
from sonolock.motion.rule import BREATHING

_RANK = {reason: rank for rank, reason in enumerate(HoldReason)}
_ROUNDING_S = 1e-9
# These never latch.
_NO_FAULTS = BREATHING | {HoldReason.OFFLINE, HoldReason.AWAITING_MOTION, HoldReason.VIEW_UNMATCHED}


class Gate:
    """Turns what is wrong at each instant into a decision that does not chatter."""

    def __init__(self) -> None:
        self.armed = False
        self.reasons: tuple[HoldReason, ...] = (HoldReason.DISARMED,)
        self.armed_s = self.beam_on_s = 0.0
        self.tolerated_until_s = math.inf  # while the beam stays on outside the window
        self.latches_at_s = math.inf  # while a fault lasts
        self._clear_since_s = math.inf
        self._counted_until_s: float | None = None

    @property
    def beam_on(self) -> bool:
        return not self.reasons

    def set_armed(self, armed: bool, now_s: float) -> None:
        """Arm or disarm. Either way the beam is held until a dwell time has passed."""
        self._count(now_s)
        self.armed = armed
        self.tolerated_until_s = self.latches_at_s = self._clear_since_s = math.inf
        others = set(self.reasons) - {HoldReason.DISARMED, HoldReason.DWELL}
        self.reasons = _ordered(others | {HoldReason.DISARMED} if not armed else others) or (
            HoldReason.DWELL,
        )

    def decide(self, reasons: Set[HoldReason], now_s: float, settings: SessionSettings) -> None:
        """Decide from the rule's reasons to hold now. Only a fresh frame may come with none."""
        self._count(now_s)
        faulty = not reasons <= _NO_FAULTS
        self.latches_at_s = (
            min(self.latches_at_s, now_s + settings.latch_after_s)
            if faulty and self.armed
            else math.inf
        )
        if not self.armed:
            reasons = {*reasons, HoldReason.DISARMED}
        if not reasons:
            self.tolerated_until_s = math.inf
            self._clear_since_s = min(self._clear_since_s, now_s)
            waited = now_s - self._clear_since_s + _ROUNDING_S >= settings.dwell_s
            self.reasons = () if waited else (HoldReason.DWELL,)
            return
        if self.beam_on and reasons <= BREATHING:
            until_s = min(self.tolerated_until_s, now_s + settings.out_of_tolerance_s)
            if now_s + _ROUNDING_S < until_s:
                self.tolerated_until_s = until_s
                return
        self.tolerated_until_s = self._clear_since_s = math.inf
        self.reasons = _ordered(reasons)

    def _count(self, now_s: float) -> None:
        if self.armed and self._counted_until_s is not None:
            elapsed_s = max(0.0, now_s - self._counted_until_s)
            self.armed_s += elapsed_s
            self.beam_on_s += elapsed_s * self.beam_on
        self._counted_until_s = now_s


def _ordered(reasons: Set[HoldReason]) -> tuple[HoldReason, ...]:
    return tuple(sorted(reasons, key=_RANK.__getitem__))
