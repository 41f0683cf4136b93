"""What a tracker says about one landmark or target."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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


class Candidate(NamedTuple):
    """A peak that the tracker weighed."""

    position_mm: complex  # x + iy from the first pixel
    clues: Vector


class Evidence(NamedTuple):
    """What a 2D observation rests on. It serves calibration, and never leaves the process."""

    weighed: tuple[tuple[Candidate, ...], ...] = ()
    bound_terms: Vector = ()


_NO_EVIDENCE = Evidence()


@dataclass(frozen=True, slots=True)
class Observation:
    """One landmark or target in one frame."""

    state: State = State.LOST
    position_px: Vector | None = None
    position_mm: Vector | None = None
    error_bound_mm: float | None = None  # holds for 95% of tracked positions
    apce: float | None = None
    mask: Mask | None = None
    evidence: Evidence = field(default=_NO_EVIDENCE, compare=False, repr=False, kw_only=True)


class SeedWarning(Word):
    """Why a point may be a poor landmark."""

    LOW_STRUCTURE = "low_structure"
    NEAR_EDGE = "near_edge"
    LOOKALIKE = "lookalike"
    # A landmark with one of the following does not count for the gate.
    BARE_EDGE = "bare_edge"  # nothing fixes its position along the edge
    ON_WALL = "on_wall"  # it stays with the probe
    ON_OVERLAY = "on_overlay"  # text or calipers lie on it
    NOT_BREATHING = "not_breathing"  # it does not move as the tissue does


@dataclass(frozen=True)
class SeedReport:
    """The judgement of a newly chosen landmark."""

    quality: float  # from 0 (useless) to 1
    warnings: tuple[SeedWarning, ...] = ()


@dataclass(frozen=True)
class Suggestion:
    """A point that breathes with the liver and tracks well."""

    position_px: Vector
    quality: float  # from 0 (useless) to 1


def best_named(suggestions: Sequence[Suggestion]) -> dict[str, Vector]:
    """Return what `auto` seeds: the best three, which are enough to outvote one that strays."""
    return {f"L{number}": one.position_px for number, one in enumerate(suggestions[:3], 1)}
