"""What the console says about a hold, landmarks that do not count, and the plan."""

import logging
import math

from sonolock.core.plan import PlanComparison
from sonolock.core.result import Result

log = logging.getLogger(__name__)


def describe_gate(result: Result) -> str:
    gate = "beam on" if result.beam_on else f"hold: {', '.join(result.reasons)}"
    from_plan = result.from_plan.lines() if result.from_plan else []
    return "; ".join(filter(None, [gate, result.detail, *_warnings(result), *from_plan]))


class Adviser:
    """Logs each piece of advice when it is new, and not again with every frame."""

    def __init__(self) -> None:
        self._detail = ""
        self._warnings: list[str] = []
        self._told: PlanComparison | None = None

    def hear(self, result: Result) -> None:
        """Take the answer to a frame."""
        if result.detail and result.detail != self._detail:
            log.warning("hold: %s", result.detail)
        warnings = _warnings(result)
        for warning in warnings:
            if warning not in self._warnings:
                log.warning("%s", warning)
        self._detail, self._warnings = result.detail, warnings
        if result.from_plan and _is_news(result.from_plan, self._told):
            self._told = result.from_plan
            for line in result.from_plan.lines():
                log.info("%s", line)


def _is_news(new: PlanComparison, told: PlanComparison | None) -> bool:
    """Whether a move has changed by more than breathing and noise would explain."""
    if told is None or bool(new.couch_shift) != bool(told.couch_shift):
        return True
    return new.is_same_phase != told.is_same_phase or any(
        math.dist(a.shift_mm, b.shift_mm) > a.shift_bound_mm / 2
        or math.dist(a.rotation_deg, b.rotation_deg) > a.rotation_bound_deg
        for a, b in ((new.view_offset, told.view_offset), (new.couch_shift, told.couch_shift))
        if a and b
    )


def _warnings(result: Result) -> list[str]:
    return [
        f"landmark {name} does not count for the gate: {', '.join(seen.warnings)}"
        for name, seen in result.landmarks.items()
        if seen.warnings
    ]
