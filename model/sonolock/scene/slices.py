"""A volume as three pictures through its target, so that the scene needs no 3D code."""

from typing import NamedTuple

import numpy as np

from sonolock.core.frame import Frame, Geometry, Vector

_THICKNESS_MM = 3.0


class Slice(NamedTuple):
    """A thin slab at a fixed place. Its axes are those of the volume, numbered x, y, z."""

    across: int
    down: int
    normal: int
    middle_px: int

    def of(self, volume: Frame) -> Frame:
        geometry = volume.geometry
        half = int(_THICKNESS_MM / geometry.spacing_mm[self.normal] / 2)
        voxels = volume.pixels.transpose(2 - self.normal, 2 - self.down, 2 - self.across)
        slab = voxels[max(0, self.middle_px - half) : self.middle_px + half + 1]
        pixels = np.ascontiguousarray(slab.sum(0, np.uint32) // len(slab), np.uint8)
        spacing_mm = self.project(geometry.spacing_mm)
        return Frame(pixels, Geometry(pixels.shape[::-1], spacing_mm), volume.captured_at_s)

    def project(self, point: Vector) -> Vector:
        return point[self.across], point[self.down]


def slices_through(point_px: Vector, geometry: Geometry) -> list[Slice]:
    """Each axis points down in one of them, so one has the body wall on top, as a 2D image does."""
    middle_px = np.clip(np.round(point_px), 0, np.subtract(geometry.size_px, 1)).astype(int)
    return [
        Slice(axis, (axis + 1) % 3, axis - 1 if axis else 2, middle_px[axis - 1])
        for axis in range(3)
    ]
