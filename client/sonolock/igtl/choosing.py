"""Choosing landmarks from the last breaths that the bridge has seen."""

from collections import deque
from itertools import count

from sonolock.client import AsyncSession
from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Frame, Vector
from sonolock.core.images import SAMPLE_S
from sonolock.core.observation import best_named

LEAST_S = 5.0  # a slow breath
_GAP_S = 0.09
_MOST_BYTES = 256 << 20


class LastBreaths:
    """Keeps about ten frames a second, or fewer if they are large, all of one grid."""

    def __init__(self) -> None:
        self._frames: deque[Frame] = deque()

    @property
    def span_s(self) -> float:
        frames = self._frames
        return frames[-1].captured_at_s - frames[0].captured_at_s if frames else 0.0

    def add(self, frame: Frame) -> None:
        frames = self._frames
        if frames and frames[-1].geometry != frame.geometry:
            frames.clear()
        gap_s = max(_GAP_S, SAMPLE_S * frame.pixels.nbytes / _MOST_BYTES)
        if frames and frame.captured_at_s - frames[-1].captured_at_s < gap_s:
            return
        if frame.geometry.ndim == 2:
            frames.append(frame)
        while self.span_s > SAMPLE_S:
            frames.popleft()

    async def choose(self, session: AsyncSession) -> tuple[Frame, dict[str, Vector]]:
        """Return the best landmarks for a session that has none, and the frame that they are on."""
        await _check_has_none(session)
        if self.span_s < LEAST_S:
            raise PreconditionError(
                f"landmarks are chosen from at least {LEAST_S:g} s of 2D images, and there are "
                f"{self.span_s:.1f} s so far"
            )
        frames = list(self._frames)
        points_px = best_named(await session.suggest_landmarks(frames)).values()
        if not points_px:
            raise PreconditionError(
                f"nothing in the last {self.span_s:.0f} s both breathes and tracks well: let the "
                "patient breathe freely, aim at some vessels, or place a landmark yourself"
            )
        # A name from the reference would measure this point from where another one was zeroed.
        taken = await _check_has_none(session)
        names = (name for number in count(1) if (name := f"L{number}") not in taken)
        return frames[0], dict(zip(names, points_px, strict=False))


async def _check_has_none(session: AsyncSession) -> set[str]:
    """Refuse a session that has landmarks. Return the names that its reference still holds."""
    info = await session.info()
    if info.landmarks:
        raise PreconditionError(
            f"auto chooses all the landmarks, so first remove {', '.join(info.landmarks)}"
        )
    return set(info.reference.positions_mm if info.reference else ())
