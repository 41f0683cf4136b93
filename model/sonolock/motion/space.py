"""Between an image's millimetres and the room's."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sonolock.core.frame import Floats, Vector


@dataclass(frozen=True, eq=False)
class Pose:
    """Where an image lies in the room."""

    axes: Floats  # (3, ndim): the room direction of each of the image's physical axes
    origin_mm: Floats
    normal: Vector | None  # of a 2D image

    def point_to_room(self, point_mm: Vector) -> Vector:
        return tuple((self.axes @ point_mm + self.origin_mm).tolist())

    def move_to_image(self, move_mm: Vector) -> Vector:
        """Return the parts of a move in the room that lie along the image's axes."""
        return tuple((move_mm @ self.axes).tolist())


@lru_cache(maxsize=64)
def find_pose(probe_to_room: Vector, image_to_probe: Vector, ndim: int) -> Pose:
    """Chain two 4x4 transforms, each given row by row."""
    matrix = np.reshape(probe_to_room, (4, 4)) @ np.reshape(image_to_probe, (4, 4))
    normal = tuple(matrix[:3, 2].tolist()) if ndim == 2 else None
    return Pose(matrix[:3, :ndim].copy(), matrix[:3, 3].copy(), normal)
