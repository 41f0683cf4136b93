"""Where the probe is, and the body wall that lies against it."""

import cmath
import math
from dataclasses import dataclass

import cv2
import numpy as np

from sonolock.core.frame import Floats
from sonolock.phantom.texture import Field, Texture, sampled

_SLACK_MM = 40.0  # of wall on each side of the image, for the probe to slide over
_LAYER_MM = 6.0  # the typical thickness of a layer of fat or muscle


@dataclass(frozen=True)
class ProbeMove:
    """How the view differs from the one that was set up. The frame's spacing does not show it."""

    slide_mm: float = 0.0  # towards the image's right, so the anatomy moves left
    rock_deg: float = 0.0  # about the middle of the face; deep anatomy moves left
    zoom: float = 1.0  # magnifies about the middle of the face


@dataclass(frozen=True)
class Face:
    """The probe's face in the image: an arc of `radius_mm`, or a line if that is None."""

    middle_mm: complex  # x + iy
    radius_mm: float | None

    def to_body(self, x_mm: Field, y_mm: Field, move: ProbeMove) -> tuple[Field, Field]:
        """Return where points of the image were before the probe moved."""
        if move == ProbeMove():
            return x_mm, y_mm
        body = (x_mm + 1j * y_mm - self.middle_mm) / _similarity(move) + self.middle_mm
        return (body.real + move.slide_mm).astype(np.float32), body.imag.astype(np.float32)

    def to_image(self, points_mm: Floats, move: ProbeMove) -> Floats:
        """The inverse of `to_body`, for points (n, 2)."""
        if move == ProbeMove():
            return points_mm
        body = points_mm @ np.array([1, 1j]) - move.slide_mm
        seen = (body - self.middle_mm) * _similarity(move) + self.middle_mm
        return np.stack([seen.real, seen.imag], axis=1)

    def along_and_below_mm(self, x_mm: Field, y_mm: Field, move: ProbeMove) -> list[Field]:
        """Return how far along the skin, and how far under it, points of the image lie.

        The skin takes the shape of the face, so a curved probe rolls along it when it rocks.
        """
        x_mm, y_mm = np.broadcast_arrays(
            (x_mm - self.middle_mm.real) / move.zoom, (y_mm - self.middle_mm.imag) / move.zoom
        )
        if radius_mm := self.radius_mm:
            bearing = np.arctan2(x_mm, y_mm + radius_mm) + math.radians(move.rock_deg)
            x_mm, y_mm = radius_mm * bearing, np.hypot(x_mm, y_mm + radius_mm) - radius_mm
        return [x_mm + move.slide_mm, y_mm]


class Wall:
    """Skin, fat and muscle, with bright fasciae between them. It does not breathe."""

    def __init__(
        self,
        rng: np.random.Generator,
        thickness_mm: float,
        width_mm: float,
        spacing_mm: float,
        scatter_px: float,
    ) -> None:
        self.thickness_mm, self._spacing_mm = thickness_mm, spacing_mm
        shape = (
            math.ceil(thickness_mm / spacing_mm) + 2,
            math.ceil((width_mm + 2 * _SLACK_MM) / spacing_mm),
        )

        def noise(along_mm: float, below_mm: float) -> Field:
            return Texture(rng, shape, (along_mm / spacing_mm, below_mm / spacing_mm)).at(0)

        below_mm = np.arange(shape[0])[:, None] * spacing_mm
        wavy_mm = below_mm + 0.9 * noise(7, 4)
        layers = math.ceil(thickness_mm / _LAYER_MM)
        fasciae_mm = (np.arange(1, layers) + rng.uniform(-0.3, 0.3, layers - 1)) / layers
        fasciae_mm *= thickness_mm
        echo_db = rng.uniform(-4, 6, layers)[np.searchsorted(fasciae_mm, wavy_mm)]
        echo_db += 4 * noise(2.5, 0.35)  # fibres
        for fascia_mm in fasciae_mm:
            echo_db += (11 + 3 * noise(4, 2)) * np.exp(-(((wavy_mm - fascia_mm) / 0.6) ** 2))
        for surface_mm in (0.5, thickness_mm - 0.7):  # the skin and the peritoneum
            echo_db += 14 * np.exp(-(((below_mm - surface_mm) / 0.8) ** 2))
        self._echo_db = echo_db.astype(np.float32)
        self._scatter = Texture(rng, (*shape, 2), (scatter_px,) * 2).at(0)

    def cover(self, tissue_db: Field, scatter: Field, along_mm: Field, below_mm: Field) -> None:
        """Replace the tissue that lies less deep than the wall is thick."""
        inside = below_mm < self.thickness_mm
        rows = slice(0, 1 + int(np.flatnonzero(inside.any(1)).max(initial=0)))
        x_px = along_mm[rows] / self._spacing_mm + self._echo_db.shape[1] / 2
        y_px = below_mm[rows] / self._spacing_mm
        for layer, wall in ((tissue_db, self._echo_db), (scatter, self._scatter)):
            cv2.copyTo(sampled(wall, x_px, y_px), inside[rows].view(np.uint8), layer[rows])


def _similarity(move: ProbeMove) -> complex:
    return cmath.rect(move.zoom, math.radians(move.rock_deg))
