"""A volume as pictures through its target, so that the scene needs no 3D code.

A picture can be recognised only while its tissue stays in it. So of three slices through the
target, the one that the breath crosses most is soon dropped. The other two span all three axes.
"""

import math
from collections.abc import Callable, Hashable

import cv2
import numpy as np

from sonolock.core.frame import Frame, Geometry, Vector
from sonolock.scene.scene import Scene

_THICKNESS_MM = 3.0
_MOST_LAYERS = 255  # whose sum fits 16 bits
_RECENT_S = 5.0  # about a breath
# The axes across, down and through each slice. The scene looks for the body wall at a picture's
# top, and a volume's depth is y in most files and z in others.
_AXES = ((0, 1, 2), (2, 1, 0), (0, 2, 1))


class _Slice:
    """A thin slab and its scene. Its axes are those of the volume, numbered x, y, z."""

    def __init__(
        self, axes: tuple[int, int, int], grid: Geometry, point_px: Vector, scene: Scene
    ) -> None:
        self._across, self._down, self._normal = axes
        size_px = grid.size_px[self._across], grid.size_px[self._down]
        self._grid = Geometry(size_px, self._project(grid.spacing_mm))
        self._middle_px = self._target_px = point_px[self._normal]
        self.scene = scene
        self.is_crossed = False  # whether its tissue has left it
        self.crossing_mm = 0.0  # the target's recent path along the normal
        self._followed_at_s = 0.0

    def learn(self, volume: Frame, key: Hashable, point_px: Vector | None) -> None:
        if point_px:
            self._follow(volume, point_px[self._normal])
        self.scene.show(self._cut(volume))
        self.scene.learn({key: point_px and self._project(point_px)})
        if self.scene.has_confirmed:  # A 4D probe is held still, with or without a reference.
            self.scene.keep_standard(is_new=False)

    def _follow(self, volume: Frame, target_px: float) -> None:
        """Go along with the target, unless the slice shows the body wall, which does not.

        Until a breath has shown whether it does, the slice stays, and its tissue may leave it.
        """
        scene, spacing_mm = self.scene, volume.geometry.spacing_mm[self._normal]
        step_px, gap_s = target_px - self._target_px, volume.captured_at_s - self._followed_at_s
        self._target_px, self._followed_at_s = target_px, volume.captured_at_s
        self.crossing_mm *= math.exp(-abs(gap_s) / _RECENT_S)
        self.crossing_mm += abs(step_px) * spacing_mm
        if scene.has_breathed and not scene.has_wall:
            self._middle_px += step_px
        away_mm = abs(target_px - self._middle_px) * spacing_mm
        self.is_crossed = away_mm > _THICKNESS_MM and not scene.has_breathed

    def _cut(self, volume: Frame) -> Frame:
        geometry = volume.geometry
        half = min(int(_THICKNESS_MM / geometry.spacing_mm[self._normal] / 2), _MOST_LAYERS // 2)
        voxels = volume.pixels.transpose(2 - self._normal, 2 - self._down, 2 - self._across)
        middle = min(max(round(self._middle_px), 0), len(voxels) - 1)
        first, *others = voxels[max(0, middle - half) : middle + half + 1]
        total = first.astype(np.uint16)
        for layer in others:  # `sum` is ten times as slow across x
            total += layer
        pixels = np.ascontiguousarray(cv2.convertScaleAbs(total, alpha=1 / (1 + len(others))))
        return Frame(pixels, self._grid, volume.captured_at_s)

    def _project(self, point: Vector) -> Vector:
        return point[self._across], point[self._down]


class Slices:
    """The scenes of a stream of volumes. There are none until the target has been found."""

    def __init__(self, new_scene: Callable[[], Scene]) -> None:
        self._new_scene = new_scene
        self._slices: list[_Slice] = []

    @property
    def scenes(self) -> list[Scene]:
        return [one.scene for one in self._slices]

    @property
    def heard(self) -> list[Scene]:
        """The scenes whose findings count: those in which the target has been seen to breathe."""
        return [one.scene for one in self._slices if one.scene.has_confirmed and not one.is_crossed]

    def learn(self, volume: Frame, key: Hashable, point_px: Vector | None) -> None:
        """Take the next volume, with the target's position if it was tracking."""
        # After a new set-up the scenes have forgotten everything, and the choice is made again.
        if point_px and len(self._slices) < len(_AXES) and not any(s.checks for s in self.scenes):
            cv2.setNumThreads(1)  # waking its threads takes longer than a slice's flow
            self._slices = [
                _Slice(axes, volume.geometry, point_px, self._new_scene()) for axes in _AXES
            ]
        for one in self._slices:
            one.learn(volume, key, point_px)
        if len(self._slices) == len(_AXES) and any(scene.has_breathed for scene in self.heard):
            self._slices.remove(max(self._slices, key=lambda one: one.crossing_mm))
