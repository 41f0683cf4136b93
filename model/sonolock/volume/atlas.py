"""The target's mean shape and appearance, from training volumes registered to one another."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.ndimage import distance_transform_edt

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats
from sonolock.volume.arrays import Singles
from sonolock.volume.block import Block, cube_points, cut
from sonolock.volume.dense import Aligner, sharp_block
from sonolock.volume.library import MAX_SHAPE_SIDE, Shapes, Template
from sonolock.volume.presets import Preset
from sonolock.volume.shelf import Shelf, Shelved
from sonolock.volume.views import Contour, View
from sonolock.volume.warp import Warp

COARSE_MARGIN_MM, FINE_MARGIN_MM = 18.0, 14.0  # how far beyond the surface each template reaches
COARSE_STEP_MM, FINE_STEP_MM = 2.0, 1.0
MAX_POINTS = 12_000
ROUNDS = 3


def shape_step_mm(radius_mm: float) -> float:
    return max(0.5, 2 * _shape_half_mm(radius_mm) / (MAX_SHAPE_SIDE - 2))


def _shape_half_mm(radius_mm: float) -> float:
    return 1.1 * radius_mm + 2


def mean_shape(placed: Sequence[tuple[Contour, Warp]], radius_mm: float, step_mm: float) -> Singles:
    """Map each contour into the target's frame and average them (the paper's Fig. 3)."""
    grid_mm = cube_points(_shape_half_mm(radius_mm), step_mm)
    total = np.zeros(grid_mm.shape[:3], np.float32)
    for contour, warp in placed:
        inside = contour.read().sample(warp.apply(grid_mm.reshape(-1, 3)))
        total += np.nan_to_num(inside).reshape(total.shape)
    return total / np.float32(len(placed))


class Atlas:
    """Each view resampled in the target's frame, ready to be averaged with or without it."""

    def __init__(self, views: Sequence[View], preset: Preset, radius_mm: float) -> None:
        self.views, self._preset, self._radius_mm = list(views), preset, radius_mm
        # Larger targets are sampled more thinly, so that a fit always costs about the same.
        scale = max(1.0, (radius_mm + FINE_MARGIN_MM) / 28)
        self._levels = (
            (COARSE_MARGIN_MM, COARSE_STEP_MM * scale),
            (FINE_MARGIN_MM, FINE_STEP_MM * scale),
        )
        self._grids_mm = [cube_points(radius_mm + margin, step) for margin, step in self._levels]
        self._step_mm = shape_step_mm(radius_mm)
        self._greys: dict[int, list[Shelved]] = {}  # by view, on each level's grid
        self._shapes: dict[int, Shelved] = {}
        self._resample()

    def align(self) -> None:
        """Fit every view to the mean of all, which sharpens that mean, and repeat."""
        for _ in range(ROUNDS if len(self.views) > 1 else 0):
            aligners = [Aligner(template) for template in self.mean()[1]]
            for n, view in enumerate(self.views):
                warp = view.warp
                for aligner, block in zip(aligners, self._blocks(view), strict=True):
                    warp = aligner.fit(block, warp).warp
                # A fit that ends far from the drawn contour has probably failed, and is not used.
                anchor_mm = view.contour.centre_mm if view.contour else view.warp.shift_mm
                if np.linalg.norm(warp.shift_mm - anchor_mm) < max(3, self._radius_mm / 2):
                    self.views[n] = replace(view, warp=warp)
            self._resample()

    def mean(self, without: int | None = None) -> tuple[Shapes, list[Template]]:
        """Return the shape, and the coarse and fine templates."""
        kept = [n for n in range(len(self.views)) if n != without]
        shapes = [self._shapes[n] for n in kept if n in self._shapes]
        shape = reduce(np.add, (one.read() for one in shapes)) / np.float32(len(shapes))
        if shape.max() < 0.5:
            raise InvalidInputError("the masks have too little in common to be of one target")
        templates = []
        for level, (margin_mm, step_mm) in enumerate(self._levels):
            greys = _mean_greys([self._greys[n][level] for n in kept])
            distances_mm = self._distances_mm(shape, self._grids_mm[level])
            weights = np.cos(np.minimum(distances_mm / margin_mm, 1) * np.pi / 2) ** 2
            templates.append(_template(greys, weights, self._grids_mm[level], step_mm))
        return Shapes(np.rint(255 * shape[None]).astype(np.uint8), self._step_mm), templates

    def _blocks(self, view: View) -> tuple[Block, Block]:
        frame, half_mm = view.read(), self._radius_mm + FINE_MARGIN_MM + 2
        return (
            cut(frame, self._preset.step_mm, self._preset.sigma_mm),
            sharp_block(frame, view.warp.shift_mm, half_mm),
        )

    def _resample(self) -> None:
        shelf = Shelf()
        for n, view in enumerate(self.views):
            self._greys[n] = []
            for block, grid_mm in zip(self._blocks(view), self._grids_mm, strict=True):
                greys = block.sample(view.warp.apply(grid_mm.reshape(-1, 3)))
                self._greys[n].append(shelf.put(greys.reshape(grid_mm.shape[:3])))
            if view.contour:
                placed = [(view.contour, view.warp)]
                self._shapes[n] = shelf.put(mean_shape(placed, self._radius_mm, self._step_mm))

    def _distances_mm(self, shape: Singles, grid_mm: Floats) -> Floats:
        """Return each grid point's distance from the shape, which is 0 inside it."""
        inside = Block.cube(shape, self._step_mm).sample(grid_mm) >= 0.5
        inside[(len(inside) // 2,) * 3] = True  # a thin target may fall between the points
        step_mm = grid_mm[0, 0, 1, 0] - grid_mm[0, 0, 0, 0]
        return np.asarray(distance_transform_edt(~inside, sampling=step_mm))


def _mean_greys(cubes: Sequence[Shelved]) -> Floats:
    """Return the mean of the cubes that have a value at each point, if half of them do."""
    first = cubes[0].read()
    counts, total = np.zeros(first.shape, int), np.zeros_like(first)
    for cube in map(Shelved.read, cubes):
        counts += (known := np.isfinite(cube))
        total += np.where(known, cube, 0)
    return np.where(2 * counts >= len(cubes), total / np.maximum(counts, 1), np.nan)


def _template(greys: Floats, weights: Floats, grid_mm: Floats, step_mm: float) -> Template:
    gradients = np.stack([np.gradient(greys, step_mm, axis=axis) for axis in (2, 1, 0)], axis=-1)
    used = (weights > 0.05) & np.isfinite(greys) & np.isfinite(gradients).all(axis=-1)
    if used.sum() < 0.3 * (weights > 0.05).sum():
        raise InvalidInputError("the target lies outside the scanned fan, or too near its edge")
    # Flat tissue says little about position, so the strongest edges are kept.
    strengths = np.where(used, weights * (gradients**2).sum(axis=-1), -1).ravel()
    used.flat[np.argsort(-strengths, kind="stable")[MAX_POINTS:]] = False
    singles = (array[used].astype(np.float32) for array in (greys, gradients, weights))
    return Template(grid_mm[used], next(singles), next(singles), next(singles), step_mm)
