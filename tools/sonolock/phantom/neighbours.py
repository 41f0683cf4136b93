"""What lies against real vessels and comes and goes with the slice: fat, branches and streaks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sonolock.core.frame import Floats
from sonolock.phantom.texture import Field, box_round
from sonolock.phantom.vessels import Vessel


@dataclass(frozen=True)
class Streak:
    """A bright or dark line, or a blob, that only some slices cut."""

    home_mm: Floats
    slope: Floats  # in-plane mm per out-of-plane mm
    sigmas_mm: tuple[float, float]  # along and across
    heading: float
    echo_db: float
    rate_per_mm: float
    phase: float

    @classmethod
    def anywhere(cls, extent_mm: Floats, rng: np.random.Generator) -> "Streak":
        """Return a vessel cut along its length: its bright wall, or its lumen."""
        is_lumen = rng.random() < 0.25
        return cls(
            rng.uniform(0, extent_mm),
            rng.normal(0, (0.8, 0.3)),
            (rng.uniform(1.5, 6), rng.uniform(0.7, 1.6) if is_lumen else rng.uniform(0.3, 0.9)),
            rng.normal(0, 0.7 if is_lumen else 0.3),
            rng.uniform(6, 16) * (-1 if is_lumen else 1),
            rng.uniform(0.2, 0.9),
            rng.uniform(0, 2 * np.pi),
        )

    @classmethod
    def beside(cls, vessel: Vessel, rng: np.random.Generator) -> "Streak":
        """Return a patch of the bright fat that sheathes a portal vein unevenly."""
        bearing = rng.choice([-1, 1]) * np.pi / 2 + rng.normal(0, 0.7)
        across_mm = rng.uniform(0.4, 1.3)
        away = np.array([math.cos(bearing), math.sin(bearing)])
        return cls(
            vessel.home_mm + (vessel.radius_mm + across_mm * rng.uniform(0.6, 2)) * away,
            vessel.slope + rng.normal(0, (0.25, 0.06)),
            (rng.uniform(1, 3.5), across_mm),
            0.5 * math.atan(-away[0] / away[1]) + rng.normal(0, 0.2),
            rng.uniform(6, 17),
            rng.uniform(0.2, 0.9),
            rng.uniform(0, 2 * np.pi),
        )

    @classmethod
    def tributary(cls, vessel: Vessel, rng: np.random.Generator) -> "Streak":
        """Return a thin vein that runs into a vessel within the plane of some slices."""
        bearing, along_mm = rng.uniform(0, 2 * np.pi), rng.uniform(1.5, 4)
        away = np.array([math.cos(bearing), math.sin(bearing)])
        return cls(
            vessel.home_mm + (vessel.radius_mm + along_mm * rng.uniform(0.3, 1.3)) * away,
            vessel.slope + rng.normal(0, 0.4) * away,
            (along_mm, rng.uniform(0.6, 1.4)),
            bearing + rng.normal(0, 0.3),
            vessel.lumen_db * rng.uniform(0.4, 0.9),
            rng.uniform(0.2, 0.9),
            rng.uniform(0, 2 * np.pi),
        )

    def paint(self, tissue_db: Field, depth_mm: float, spacing_mm: float) -> None:
        share = min(0.55 + 0.65 * math.sin(self.rate_per_mm * depth_mm + self.phase), 1)
        if share > 0:
            centre_mm, reach_mm = self.home_mm + self.slope * depth_mm, 2.5 * max(self.sigmas_mm)
            box, u, v = box_round(tissue_db, centre_mm, reach_mm, self.heading, spacing_mm)
            apart = (u / self.sigmas_mm[0]) ** 2 + (v / self.sigmas_mm[1]) ** 2
            box += share * self.echo_db * np.exp(-0.5 * apart)


def branch(trunk: Vessel, rng: np.random.Generator) -> Vessel:
    """Return a thinner vessel that parts from the trunk as the slice moves."""
    bearing = rng.uniform(0, 2 * np.pi)
    away = np.array([math.cos(bearing), math.sin(bearing)])
    radius_mm = trunk.radius_mm * rng.uniform(0.3, 0.6)
    return replace(
        trunk,
        home_mm=trunk.home_mm + (trunk.radius_mm + radius_mm + rng.uniform(0.5, 4)) * away,
        slope=trunk.slope + rng.normal(0, 0.4) * away,
        radius_mm=radius_mm,
        flatness=rng.uniform(0, 1.4),
        heading=bearing,
        lumen_db=0.7 * trunk.lumen_db,
        wall_db=0.6 * trunk.wall_db,
        phases=rng.uniform(0, 2 * np.pi, 6),
    )
