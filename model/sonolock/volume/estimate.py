"""What a search of one volume found."""

from dataclasses import dataclass

import numpy as np

from sonolock.core.frame import Floats, Geometry
from sonolock.core.observation import Mask, State
from sonolock.volume.arrays import Bools
from sonolock.volume.block import Block, bounds_px
from sonolock.volume.warp import Warp


@dataclass(frozen=True, eq=False)
class Estimate:
    """A target that was found. Its mask is where `shape`, moved by `warp`, is 0.5 or more."""

    state: State
    centre_mm: Floats
    error_bound_mm: float
    shape: Block
    warp: Warp

    def mask(self, geometry: Geometry) -> Mask | None:
        """Draw the target on a volume's grid. None if it covers no voxel there."""
        cells = np.argwhere(self.shape.values >= 0.5)[:, ::-1]
        if not len(cells):
            return None
        cells_px = geometry.to_px(self.warp.apply(self.shape.to_mm(cells)))
        rim_mm = float(self.shape.spacing_mm.max())
        low, _ = bounds_px(geometry, geometry.to_mm(cells_px.min(axis=0)), rim_mm)
        _, high = bounds_px(geometry, geometry.to_mm(cells_px.max(axis=0)), rim_mm)
        voxels = np.zeros((high - low)[::-1], np.bool_)
        # A few slices at a time, so that a large target needs little memory.
        for z in range(0, len(voxels), 8):
            slab = voxels[z : z + 8]
            points_px = np.indices(slab.shape).reshape(3, -1)[::-1].T + low + (0, 0, z)
            inside = self.shape.sample(self.warp.undo(geometry.to_mm(points_px))) >= 0.5
            slab[:] = inside.reshape(slab.shape)
        return tight_mask(voxels, tuple(low))


def tight_mask(voxels: Bools, corner_px: tuple[int, ...] = (0, 0, 0)) -> Mask | None:
    """Cut voxels to their bounding box. None if there are none."""
    if not voxels.any():
        return None
    used = [np.flatnonzero(voxels.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    corner = tuple(int(start + axis[0]) for start, axis in zip(corner_px, used[::-1], strict=True))
    return Mask(corner, voxels[tuple(slice(axis[0], axis[-1] + 1) for axis in used)].copy())
