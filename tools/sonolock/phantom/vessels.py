"""Vessels that wind through the image plane."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sonolock.core.frame import Floats
from sonolock.phantom.texture import Field, box_round

_HEART_RAD_PER_S = 7.3


@dataclass(frozen=True)
class Vessel:
    """A tube whose cross-section wanders, swells, flattens and turns along its length.

    The outline has only second and third harmonics, so its centroid is the tube's axis.
    """

    home_mm: Floats
    slope: Floats  # in-plane mm per out-of-plane mm
    radius_mm: float
    flatness: float  # log of the ratio of its two axes
    heading: float
    change: float  # how much its size and shape vary along its length
    lumen_db: float
    wall_db: float
    wall_mm: float
    specular: float  # 1 if only the walls that face the probe echo
    rates_per_mm: Floats
    phases: Floats
    collapse: float = 0.0  # the log of how much a pulse narrows it

    @classmethod
    def random(cls, home_mm: Floats, rng: np.random.Generator, faint: bool) -> "Vessel":
        """Return a clear portal or hepatic vein or, if `faint`, anything down to barely visible."""
        radius_mm = math.exp(rng.uniform(*np.log((1.0, 4.8) if faint else (2.3, 4.4))))
        lumen_db = -rng.uniform(7 if faint else 13, 24)
        wall_db = rng.uniform(3, 14) * (rng.random() < 0.8)
        if faint and rng.random() < 0.15:  # a marker, or a vessel too fine to show a lumen
            radius_mm, lumen_db, wall_db = radius_mm / 2, -0.7 * lumen_db, 0.0
        return cls(
            home_mm,
            slope=rng.normal(0, 0.22, 2),
            radius_mm=radius_mm,
            flatness=rng.uniform(0, 1.1 if faint else 0.65),
            heading=rng.normal(0, 0.6),
            change=rng.uniform(0.4, 1.3),
            lumen_db=lumen_db,
            wall_db=wall_db,
            wall_mm=rng.uniform(0.45, 1.0),
            specular=rng.uniform(0.4, 1.0),
            rates_per_mm=rng.uniform(0.1, 0.55, 6),
            phases=rng.uniform(0, 2 * np.pi, 6),
        )

    def irregular(self, rng: np.random.Generator) -> "Vessel":
        """Return this vessel narrower, cut obliquely, or soft enough to collapse."""
        if rng.random() < 0.25:  # an oblique cut is long, and slides along its length
            along = np.array([math.cos(self.heading), math.sin(self.heading)])
            slope = self.slope + rng.normal(0, 0.5) * along
            return replace(self, flatness=rng.uniform(0.6, 1.3), slope=slope)
        return replace(
            self,
            radius_mm=max(self.radius_mm * rng.uniform(0.65, 1), min(self.radius_mm, 1.5)),
            collapse=rng.uniform(0, 0.6) * (rng.random() < 0.5),
        )

    def pulsed(self, time_s: float) -> "Vessel":
        """Return the vessel at an instant. It flattens about its axis with the heart's beat."""
        squeeze = self.collapse * math.sin(_HEART_RAD_PER_S * time_s + self.phases[0]) / 2
        radius_mm = self.radius_mm * math.exp(-squeeze / 2)
        return replace(self, radius_mm=radius_mm, flatness=self.flatness + squeeze)

    def centre_mm(self, depth_mm: float) -> Floats:
        """Return where the axis crosses a slice."""
        return self.home_mm + self.slope * depth_mm

    def paint(self, tissue_db: Field, depth_mm: float, spacing_mm: float) -> None:
        """Add the cross-section to a map of echo strength."""
        swell, flatten, turn, dent, near, side = np.sin(
            self.rates_per_mm * depth_mm + self.phases
        ).tolist()
        radius_mm = self.radius_mm * math.exp(0.2 * self.change * swell)
        stretch = math.exp((self.flatness + 0.35 * self.change * flatten) / 2)
        heading = self.heading + 0.4 * turn
        centre_mm = self.centre_mm(depth_mm)
        reach_mm = 1.15 * max(stretch, 1 / stretch) * (radius_mm + 3 * self.wall_mm)
        box, u, v = box_round(tissue_db, centre_mm, reach_mm, heading, spacing_mm)
        u, v = u / stretch, v * stretch
        bearing = np.arctan2(v, u)
        beyond_mm = np.hypot(u, v) - radius_mm * (1 + 0.06 * dent * np.cos(3 * bearing))
        inside = np.clip(0.5 - beyond_mm / (2 * spacing_mm), 0, 1)
        wall = np.clip(1.2 - np.abs(beyond_mm / self.wall_mm - 1), 0, 1)
        down, across = np.sin(bearing + heading), np.cos(bearing + heading)
        shine = (1 - self.specular * across**2) * (1 + 0.3 * near * down + 0.2 * side * across)
        box += self.lumen_db * inside + self.wall_db * wall * shine
