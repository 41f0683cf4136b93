"""Noticing pixels that stay exactly the same round a landmark, as in half of a split screen."""

from collections.abc import Mapping

from sonolock.core.frame import Frame
from sonolock.core.observation import Observation, State

# Small enough to leave out a clock or an ECG that runs on beside a frozen image.
HALF_WIDTH_PX = {2: 16, 3: 6}


class FreezeWatch:
    """Compares the pixels round each landmark with those of the frames before."""

    def __init__(self) -> None:
        self._patches: dict[str, tuple[tuple[slice, ...], bytes, float]] = {}

    def lasted_s(self, frame: Frame, seen: Mapping[str, Observation]) -> float:
        """Return the longest time for which a tracked landmark's pixels have stayed the same."""
        now_s, half = frame.captured_at_s, HALF_WIDTH_PX[frame.geometry.ndim]
        before, self._patches = self._patches, {}
        longest_s = 0.0
        for name, observation in seen.items():
            tracking, patch = observation.state is State.TRACKING, before.get(name)
            if patch and frame.pixels[patch[0]].tobytes() == patch[1]:
                self._patches[name] = patch  # through doubt too, or that would restart the clock
                longest_s = max(longest_s, now_s - patch[2]) if tracking else longest_s
            elif tracking and observation.position_px:
                centre = [max(0, int(px)) for px in reversed(observation.position_px)]
                box = tuple([slice(max(0, c - half), c + half) for c in centre])
                self._patches[name] = box, frame.pixels[box].tobytes(), now_s
        return longest_s
