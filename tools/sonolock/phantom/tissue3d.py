"""The 3D phantom's tissue at rest, in grey levels, with the lesion at the origin."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from sonolock.core.frame import Floats
from sonolock.volume.arrays import Singles
from sonolock.volume.block import Block, box_indices

STEP_MM = 0.8
MARGIN_MM = 20.0  # tissue beyond the volume's faces, which motion brings into view
GREY_PER_DB = 3.6
LIVER_GREY = 105.0
LOOKALIKE_MM = (-27.0, 4.0, 3.0)


class Lesion:
    """An ellipsoid with a few lobes."""

    reach_mm = 13.0

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 1])
        self._radii_mm = rng.permutation([5.5, 6.5, 8.0]) * rng.uniform(0.9, 1.05)
        self._lobes = _unit(rng.normal(size=(4, 3)))

    def depth_mm(self, points_mm: Floats) -> Floats:
        """Return roughly how far points (..., 3) lie inside the surface; negative outside."""
        scaled = points_mm / self._radii_mm
        distance = np.linalg.norm(scaled, axis=-1) + 1e-9
        bulge = np.exp(9 * (scaled @ self._lobes.T / distance[..., None] - 1)).max(axis=-1)
        return np.asarray((1 + 0.4 * bulge - distance) * self._radii_mm.mean())


def draw_tissue(
    lesion: Lesion, half_mm: Floats, seeds: tuple[int, int], lesion_db: float, lookalike: bool
) -> Block:
    """Draw the tissue. The first seed fixes the anatomy, and both together the speckle."""
    rng = np.random.default_rng([seeds[0], 2])
    reach_mm = np.maximum(half_mm, 20) + MARGIN_MM
    shape = tuple(2 * np.ceil(reach_mm[::-1] / STEP_MM).astype(int) + 1)
    mottle = uniform_filter(uniform_filter(rng.standard_normal(shape, np.float32), 5), 4)
    tissue = Block.cube(mottle * np.float32(1.5 / mottle.std()), STEP_MM)
    decibels = tissue.values
    # Walls first and lumens after, so that vessels open into one another.
    beads = list(_vessels(rng, reach_mm))
    for extra_mm, level_db in ((1.0, 4.0), (0.0, -13.0)):
        for centre_mm, radius_mm in beads:
            box, offsets_mm = _round(tissue, centre_mm, radius_mm + extra_mm + STEP_MM)
            _paint(
                decibels[box], radius_mm + extra_mm - np.linalg.norm(offsets_mm, axis=-1), level_db
            )
    for place_mm in ((0.0, 0.0, 0.0), LOOKALIKE_MM)[: 1 + lookalike]:
        box, offsets_mm = _round(tissue, np.array(place_mm), lesion.reach_mm)
        _paint(decibels[box], lesion.depth_mm(offsets_mm), lesion_db)
    decibels += _speckle_db(np.random.default_rng([*seeds, 3]), shape)
    decibels *= GREY_PER_DB
    decibels += LIVER_GREY
    return tissue


def _vessels(rng: np.random.Generator, reach_mm: Floats) -> Iterator[tuple[Floats, float]]:
    """Yield the centres and radii of beads along vessels that wind and taper."""
    for _ in range(round(8 * reach_mm.prod() / 12_000)):
        point_mm, heading = rng.uniform(-reach_mm, reach_mm), _unit(rng.normal(size=3))
        radius_mm = rng.uniform(1.5, 3.5)
        while radius_mm > 1.2:
            yield point_mm, radius_mm
            heading = _unit(heading + rng.normal(0, 0.2, 3))
            point_mm, radius_mm = point_mm + 0.7 * radius_mm * heading, 0.965 * radius_mm


def _round(tissue: Block, centre_mm: Floats, half_mm: float) -> tuple[tuple[slice, ...], Floats]:
    """Return a box round a point, and the offset of each of its voxels from that point."""
    centre, size = (centre_mm - tissue.origin_mm) / STEP_MM, tissue.values.shape[::-1]
    low = np.clip(np.ceil(centre - half_mm / STEP_MM), 0, size).astype(int)
    high = np.clip(np.ceil(centre + half_mm / STEP_MM), 0, size).astype(int)
    return tuple(map(slice, low[::-1], high[::-1])), (box_indices(low, high) - centre) * STEP_MM


def _paint(decibels: Singles, depth_mm: Floats, level_db: float) -> None:
    decibels += np.clip(0.5 + depth_mm / (2 * STEP_MM), 0, 1) * (level_db - decibels)


def _speckle_db(rng: np.random.Generator, shape: tuple[int, ...]) -> Singles:
    """Return the mean power of two complex random fields, as a scanner that compounds shows it."""
    power = np.zeros(shape, np.float32)
    # Tiles are cheap. Each has its own period, so that their sum does not repeat.
    for period in ((53, 47, 59), (43, 61, 41), (67, 37, 50), (39, 56, 71)):
        tile = gaussian_filter(
            rng.standard_normal(period, np.float32), (1.2, 0.6, 0.9), mode="wrap"
        )
        tile = tile**2 / (4 * tile.var())
        for axis in (2, 1, 0):
            tile = tile.take(np.arange(shape[axis]), axis, mode="wrap")
        power += tile
    return 10 * np.log10(power)


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
