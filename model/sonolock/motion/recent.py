"""The last half minute of positions, from which "zero here" takes its average."""

from collections import deque
from collections.abc import Collection, Mapping

from sonolock.core.errors import InvalidInputError, PreconditionError
from sonolock.core.frame import Vector
from sonolock.motion.target import mean

LONGEST_S = 30.0
MOST_FRAMES = 8192
LEAST_SHARE = 0.8  # of the time; with more missing, the average is of another part of the breath


class Recent:
    """The tracked positions of each recent frame."""

    def __init__(self) -> None:
        self._frames: deque[tuple[float, dict[str, Vector]]] = deque(maxlen=MOST_FRAMES)

    def append(self, time_s: float, positions_mm: Mapping[str, Vector]) -> None:
        self._frames.append((time_s, dict(positions_mm)))
        while self._frames[0][0] < time_s - LONGEST_S:
            self._frames.popleft()

    def forget(self, name: str) -> None:
        for _, positions_mm in self._frames:
            positions_mm.pop(name, None)

    def average(
        self, names: Collection[str], duration_s: float, period_s: float
    ) -> dict[str, Vector]:
        """Average over the latest frames in which all the landmarks were tracked."""
        if not 0 <= duration_s <= LONGEST_S:
            raise InvalidInputError(f"average over 0 to {LONGEST_S:g} s, not {duration_s}")
        if not names or not self._frames:
            raise PreconditionError("nothing to zero: track a landmark first")
        end_s = self._frames[-1][0]
        chosen, covered_s, earlier_s = [], 0.0, end_s - duration_s - period_s
        for time_s, positions_mm in self._frames:
            if time_s < end_s - duration_s:
                continue
            if all(name in positions_mm for name in names):
                chosen.append(positions_mm)
                covered_s += min(time_s - earlier_s, 2 * period_s)
            earlier_s = time_s
        if not chosen or covered_s < LEAST_SHARE * duration_s:
            raise PreconditionError(
                f"cannot zero: all landmarks were tracked for only {covered_s:.2g} s of the last "
                f"{duration_s:g} s; wait, or re-seed or remove those that are lost"
            )
        return {name: mean([positions_mm[name] for positions_mm in chosen]) for name in names}
