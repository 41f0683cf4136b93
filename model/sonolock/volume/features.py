"""Finding and describing the features of a volume, the same way in training and in tracking."""

from dataclasses import dataclass

from sonolock.core.frame import Floats, Frame
from sonolock.volume import brisk, fast
from sonolock.volume.arrays import Descriptors, Singles
from sonolock.volume.block import Block, cut
from sonolock.volume.presets import Preset
from sonolock.volume.warp import UPRIGHT

# Bounds the time of one search. A whole 160 mm volume of liver has a few thousand keypoints.
MAX_KEYPOINTS = 12_000


@dataclass(frozen=True, eq=False)
class Features:
    """Keypoints with their descriptors."""

    points_mm: Floats
    descriptors: Descriptors


def reach_mm(preset: Preset, radius_mm: float) -> float:
    """How far from a target's centre the features of its neighbourhood read the volume."""
    return radius_mm + preset.margin_mm + brisk.RADIUS * preset.brisk_unit_mm + preset.step_mm


class Region:
    """A volume made ready for features: all of it, or the neighbourhood of a target."""

    def __init__(
        self, frame: Frame, preset: Preset, centre_mm: Floats | None = None, radius_mm: float = 0
    ) -> None:
        self._preset, self._centre_mm, self._radius_mm = preset, centre_mm, radius_mm
        half_mm = reach_mm(preset, radius_mm) + 2 * sum(preset.outer_sigmas_mm)
        self.block = cut(frame, preset.step_mm, preset.sigma_mm, centre_mm, half_mm)
        self._shells: list[Block] = [self.block]
        for sigma_mm in preset.outer_sigmas_mm:
            self._shells.append(self._shells[-1].blurred(sigma_mm) if sigma_mm else self.block)

    def keypoints(self, threshold: float, share: float = 1.0) -> tuple[Floats, Singles]:
        """Return keypoints in mm and their contrasts, the strongest first.

        In a neighbourhood they are sought in the target and this share of the margin round it.
        """
        preset, centre_mm = self._preset, self._centre_mm
        radius_mm = self._radius_mm + share * preset.margin_mm
        ball_mm = None if centre_mm is None else (centre_mm, radius_mm)
        points_mm, contrasts = fast.detect(self.block, preset.fast_radius_mm, threshold, ball_mm)
        return points_mm[:MAX_KEYPOINTS], contrasts[:MAX_KEYPOINTS]

    def describe(self, points_mm: Floats, turns: Floats = UPRIGHT) -> Descriptors:
        """Describe points. `turns` applies only where the preset finds no orientation itself."""
        unit_mm = self._preset.brisk_unit_mm
        if self._preset.oriented:
            turns = brisk.orient(self._shells, points_mm, unit_mm)
        return brisk.describe(self._shells, points_mm, unit_mm, turns)

    def features(self, threshold: float, share: float = 1.0) -> Features:
        points_mm, _ = self.keypoints(threshold, share)
        return Features(points_mm, self.describe(points_mm))
