"""What a tracker says about one landmark or target."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Vector
from sonolock.core.words import Word


class State(Word):
    """How far a position can be trusted."""

    LOST = "lost"  # no position
    UNCERTAIN = "uncertain"  # a best guess, with no error bound
    TRACKING = "tracking"


@dataclass(frozen=True, eq=False)
class Mask:
    """A target's voxels, cut to their bounding box."""

    corner_px: tuple[int, ...]  # x, y, z of voxels[0, 0, 0] in the volume
    voxels: NDArray[np.bool_]

    def to_full(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Return the mask on the whole grid, whose array shape is given."""
        full = np.zeros(shape, np.bool_)
        starts = self.corner_px[::-1]
        box = tuple(slice(s, s + n) for s, n in zip(starts, self.voxels.shape, strict=True))
        full[box] = self.voxels
        return full


@dataclass(frozen=True, slots=True)
class Observation:
    """One landmark or target in one frame."""

    state: State = State.LOST
    position_px: Vector | None = None
    position_mm: Vector | None = None
    error_bound_mm: float | None = None  # holds for 95% of tracked positions
    apce: float | None = None
    mask: Mask | None = None
    # The terms from which the bound was computed, for calibration. They never leave the process.
    evidence: Vector = field(default=(), compare=False, repr=False, kw_only=True)


class SeedWarning(Word):
    """Why a point may be a poor landmark."""

    LOW_STRUCTURE = "low_structure"
    NEAR_EDGE = "near_edge"
    LOOKALIKE = "lookalike"


@dataclass(frozen=True)
class SeedReport:
    """The judgement of a newly chosen landmark."""

    quality: float  # from 0 (useless) to 1
    warnings: tuple[SeedWarning, ...] = ()
