"""One breath from several landmarks, any of which may come and go."""

from collections.abc import Mapping

from sonolock.core.frame import Vector
from sonolock.motion.breath import Breath, BreathState
from sonolock.motion.target import mean, minus, plus


class SharedBreath:
    """Adds up the landmarks' mean step, which does not jump when their number changes."""

    def __init__(self, period_s: float) -> None:
        self._breath = Breath(period_s)
        self._latest_mm: dict[str, Vector] = {}
        self._sum_mm: Vector = ()

    def update(self, time_s: float, positions_mm: Mapping[str, Vector]) -> BreathState:
        if not positions_mm:
            return BreathState(None, None)
        before_mm, self._latest_mm = self._latest_mm, dict(positions_mm)
        steps_mm = [
            minus(p, before_mm[name]) for name, p in positions_mm.items() if name in before_mm
        ]
        if steps_mm:
            self._sum_mm = plus(self._sum_mm, mean(steps_mm))
        elif not self._sum_mm:
            self._sum_mm = mean(positions_mm.values())
        return self._breath.update(time_s, self._sum_mm)

    def forget(self, name: str) -> None:
        self._latest_mm.pop(name, None)
