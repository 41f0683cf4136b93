"""Training volumes, cut down to the target's neighbourhood and kept on disk."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.frame import Floats, Frame, Geometry, Vector
from sonolock.core.observation import Mask
from sonolock.volume.block import Block, bounds_px, box_indices
from sonolock.volume.estimate import tight_mask
from sonolock.volume.features import reach_mm
from sonolock.volume.library import MAX_RADIUS_MM
from sonolock.volume.presets import Preset
from sonolock.volume.shelf import Shelf
from sonolock.volume.warp import Warp

MIN_RADIUS_MM = 1.0


@dataclass(frozen=True, eq=False)
class Example:
    """A volume with its target contoured. The name is for messages."""

    frame: Frame
    mask: Mask | None  # None stands for an empty mask, which is refused
    name: str = "the volume"


@dataclass(frozen=True, eq=False)
class Contour:
    """A mask in millimetres."""

    read: Callable[[], Block]  # 1 in the target, 0 round it
    centre_mm: Floats
    radius_mm: float
    volume_mm3: float


@dataclass(frozen=True, eq=False)
class View:
    """The target's neighbourhood in one volume."""

    read: Callable[[], Frame]
    warp: Warp
    contour: Contour | None = None
    name: str = ""


def ball(geometry: Geometry, centre_mm: Vector, radius_mm: float) -> Mask:
    """Return the mask of a ball, for a target given as a point and a radius."""
    if not MIN_RADIUS_MM <= radius_mm <= MAX_RADIUS_MM:
        raise InvalidInputError(
            f"the radius must be from {MIN_RADIUS_MM:g} to {MAX_RADIUS_MM:g} mm, not {radius_mm:g}"
        )
    _require_volume(geometry)
    if not geometry.contains(tuple(geometry.to_px(centre_mm))):
        corners_mm = geometry.to_mm(np.outer((0, 1), np.subtract(geometry.size_px, 1))).round(1)
        raise InvalidInputError(
            f"the point {centre_mm} mm is outside the volume, which runs from "
            "{} to {} mm".format(*map(tuple, corners_mm.tolist()))
        )
    low, high = bounds_px(geometry, np.array(centre_mm), radius_mm)
    inside = (
        np.linalg.norm(geometry.to_mm(box_indices(low, high)) - centre_mm, axis=-1) <= radius_mm
    )
    if (mask := tight_mask(inside, tuple(low))) is None:
        raise InvalidInputError(f"a ball of {radius_mm:g} mm holds no voxel; give a larger radius")
    return mask


def contoured_view(example: Example, preset: Preset, shelf: Shelf) -> View:
    """Check an example and keep what a library needs of it."""
    geometry, mask = example.frame.geometry, example.mask
    _require_volume(geometry)
    if mask is None or not mask.voxels.any():
        raise InvalidInputError(
            f"the mask of {example.name} is empty; contour the target there, or remove that mask"
        )
    far_px = np.add(mask.corner_px, mask.voxels.shape[::-1])
    if min(mask.corner_px) < 0 or (far_px > geometry.size_px).any():
        raise InvalidInputError(f"the mask of {example.name} reaches beyond the volume's grid")
    # Tested first, since listing the voxels of a mask that fills the volume takes much memory.
    radius_mm = float(np.max(np.multiply(mask.voxels.shape[::-1], geometry.spacing_mm))) / 2
    if radius_mm <= MAX_RADIUS_MM:
        points_mm = geometry.to_mm(np.argwhere(mask.voxels)[:, ::-1] + mask.corner_px)
        centre_mm = points_mm.mean(axis=0)
        radius_mm = float(np.linalg.norm(points_mm - centre_mm, axis=1).max())
    if radius_mm > MAX_RADIUS_MM:
        raise LimitError(
            f"the mask of {example.name} reaches {radius_mm:.0f} mm from its centre, and the "
            f"limit is {MAX_RADIUS_MM:g} mm; it should hold one target and be zero elsewhere"
        )
    origin_mm = geometry.to_mm(np.subtract(mask.corner_px, 1))
    inside = shelf.put(np.pad(mask.voxels, 1))
    volume_mm3 = len(points_mm) * float(np.prod(geometry.spacing_mm))
    contour = Contour(
        lambda: Block(inside.read().astype(np.float32, "C"), geometry.axes_mm, origin_mm),
        centre_mm,
        max(radius_mm, MIN_RADIUS_MM),
        volume_mm3,
    )
    read = neighbourhood(example.frame, centre_mm, contour.radius_mm, preset, shelf)
    return View(read, Warp.rigid(centre_mm), contour, example.name)


def neighbourhood(
    frame: Frame, centre_mm: Floats, radius_mm: float, preset: Preset, shelf: Shelf
) -> Callable[[], Frame]:
    """Shelve what a target's features and templates use of a volume, and return its reader."""
    low, high = bounds_px(frame.geometry, centre_mm, reach_mm(preset, radius_mm) + 3)
    geometry = replace(
        frame.geometry,
        size_px=tuple((high - low).tolist()),
        origin_mm=tuple(frame.geometry.to_mm(low).tolist()),
    )
    pixels = shelf.put(frame.pixels[low[2] : high[2], low[1] : high[1], low[0] : high[0]].copy())
    captured_at_s = frame.captured_at_s  # so that the reader does not keep the whole volume
    return lambda: Frame(pixels.read(), geometry, captured_at_s)


def _require_volume(geometry: Geometry) -> None:
    if geometry.ndim != 3:
        raise InvalidInputError("a library is built from volumes, and this input holds 2D images")
