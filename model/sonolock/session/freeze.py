"""Noticing a scanner that keeps sending the same picture."""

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
        for name, observation in seen.items():
            if observation.state is not State.TRACKING or observation.position_px is None:
                continue
            patch = before.get(name)
            if patch is None or frame.pixels[patch[0]].tobytes() != patch[1]:
                centre = [max(0, int(px)) for px in reversed(observation.position_px)]
                box = tuple([slice(max(0, c - half), c + half) for c in centre])
                patch = box, frame.pixels[box].tobytes(), now_s
            self._patches[name] = patch
        return max([now_s - since_s for _, _, since_s in self._patches.values()], default=0.0)
