"""Whether a frame shows the same anatomy as a seed frame from another day.

One vessel looks much like another, in any patient. The tissue round it does not.
"""

import cv2
import numpy as np

from sonolock.core.frame import Frame, Vector
from sonolock.scene.screen import Fan, Picture

_RING_CELLS = (8, 26)  # about 10 to 34 mm: beyond the vessel, and near enough to move with it
_PLAY_CELLS = 1
# Between different real volunteers we have seen up to 0.4, and within one, 0.6 to 0.9 at the same
# point of the breath.
SAME_CORRELATION = 0.5


class Anatomy:
    """The ring of tissue round one landmark in its seed frame."""

    def __init__(self, frame: Frame, point_px: Vector) -> None:
        inner, outer = _RING_CELLS
        radii = np.hypot(*np.mgrid[-outer : outer + 1, -outer : outer + 1])
        self._ring = ((inner < radii) & (radii <= outer)).astype(np.float32)
        self._seed = self._ring * _texture_round(frame, point_px, outer)

    def correlation(self, frame: Frame, point_px: Vector) -> float:
        """Compare it with the ring round the point at which the landmark was found."""
        now = _texture_round(frame, point_px, _RING_CELLS[1] + _PLAY_CELLS)
        best = float(cv2.matchTemplate(now, self._seed, cv2.TM_CCORR).max())
        centred = now[_PLAY_CELLS:-_PLAY_CELLS, _PLAY_CELLS:-_PLAY_CELLS]
        return best / (cv2.norm(self._seed) * cv2.norm(centred * self._ring) + 1e-6)


def _texture_round(frame: Frame, point_px: Vector, reach: int) -> Picture:
    """Return the texture round a point, which is zero wherever there is no ultrasound."""
    side = 2 * reach + 1
    if (fan := Fan.find(frame.pixels, frame.geometry.spacing_mm)) is None:
        return np.zeros((side, side), np.float32)
    texture = cv2.GaussianBlur(fan.texture(fan.picture(frame.pixels)), (0, 0), 0.7)
    corner = fan.to_cells(point_px) - complex(reach, reach)
    shift = np.array([[1, 0, -corner.real], [0, 1, -corner.imag]])
    return np.asarray(cv2.warpAffine(texture, shift, (side, side)), np.float32)
