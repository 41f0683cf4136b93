"""Images for the browser: a frame, or three slices of a volume with the target's contour."""

from dataclasses import dataclass

import cv2
import numpy as np

from sonolock.core.frame import Pixels, Vector
from sonolock.core.observation import Mask
from sonolock.viewer.scene import Still

JPEG_QUALITY = 92
# Each slice's axes across and down, and the one that it cuts. Depth, y, points down where it can.
SLICES = ((0, 1, 2), (2, 1, 0), (0, 2, 1))
_ZOOM = 4  # a contour is traced this much finer, so that it runs between voxels, not through them


@dataclass(frozen=True)
class Plane:
    """One 2D picture."""

    jpeg: bytes
    axes: tuple[int, int]  # across and down
    size_px: tuple[int, int]
    spacing_mm: Vector | None
    cut_px: int | None = None  # of a volume, along the third axis
    contours_px: tuple[list[list[float]], ...] = ()


def planes_of(still: Still, centre_px: Vector | None) -> list[Plane]:
    """Encode an image, or slice a volume through a point; by default through its middle."""
    pixels, spacing_mm = still.pixels, still.geometry.spacing_mm if still.geometry else None
    if not still.is_volume:
        height, width = pixels.shape[:2]
        bgr = pixels[..., ::-1] if pixels.ndim == 3 else pixels
        return [Plane(_jpeg(bgr), (0, 1), (width, height), spacing_mm)]
    volume = pixels.T  # indexed [x, y, z]
    mask = next((seen.mask for seen in still.landmarks.values() if seen.mask), None)
    planes = []
    for across, down, cut in SLICES:
        depth = volume.shape[cut]
        cut_px = min(max(round(centre_px[cut]), 0), depth - 1) if centre_px else depth // 2
        planes.append(
            Plane(
                _jpeg(volume.transpose(cut, down, across)[cut_px]),
                (across, down),
                (volume.shape[across], volume.shape[down]),
                spacing_mm and (spacing_mm[across], spacing_mm[down]),
                cut_px,
                _contours_px(mask, (across, down, cut), cut_px) if mask else (),
            )
        )
    return planes


def _jpeg(pixels: Pixels) -> bytes:
    options = cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY
    return cv2.imencode(".jpg", np.ascontiguousarray(pixels), options)[1].tobytes()


def _contours_px(
    mask: Mask, axes: tuple[int, int, int], cut_px: int
) -> tuple[list[list[float]], ...]:
    across, down, cut = axes
    layers, layer = mask.voxels.T.transpose(cut, down, across), cut_px - mask.corner_px[cut]
    if not 0 <= layer < len(layers):
        return ()
    padded = np.ascontiguousarray(np.pad(layers[layer], 1), np.float32)
    fine = np.asarray(cv2.resize(padded, None, fx=_ZOOM, fy=_ZOOM) >= 0.5, np.uint8)
    outlines, _ = cv2.findContours(fine, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    corner_px = np.array([mask.corner_px[across], mask.corner_px[down]]) - 1
    return tuple(((line[:, 0] + 0.5) / _ZOOM - 0.5 + corner_px).tolist() for line in outlines)
