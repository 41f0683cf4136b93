"""A day's view of the anatomy, and how today's differs from the plan's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Vector
from sonolock.core.settings import is_rigid


@dataclass(frozen=True)
class Rest:
    """Where a view's tissue lies at end-exhale, the most repeatable point of the breath."""

    shift_mm: Vector  # from its place in the view's picture, as the mean of several breaths
    bound_mm: float
    inhale_mm: Vector  # from there to end-inhale, which tells another day which end is which


@dataclass(frozen=True)
class View:
    """A picture and the landmarks in it, in the image's physical frame."""

    frame: Frame  # in a snapshot, coarser than the scanner's
    points_mm: Mapping[str, Vector]
    rest: Rest | None = None  # None if the picture's point of the breath is unknown
    image_to_room: Vector = ()  # 4x4, row by row, with a calibration

    def __post_init__(self) -> None:
        vectors, rest = list(self.points_mm.values()), self.rest
        if rest:
            vectors += [rest.shift_mm, rest.inhale_mm]
        axes = self.frame.geometry.ndim
        if (
            not all(len(vector) == axes and math.hypot(*vector) < 1e6 for vector in vectors)
            or (rest and not 0 <= rest.bound_mm < 1e6)
            or (self.image_to_room and not is_rigid(self.image_to_room))
        ):
            raise InvalidInputError("the snapshot's view is damaged")


@dataclass(frozen=True, slots=True)
class Move:
    """A shift, and a rotation about the anatomy. Both bounds are meant to hold 95% of the time."""

    shift_mm: Vector
    rotation_deg: Vector  # in a 2D image one angle, from x towards y; otherwise a rotation vector
    pivot_mm: Vector  # where the middle of the landmarks, or the target, is today
    shift_bound_mm: float
    rotation_bound_deg: float

    def __str__(self) -> str:
        shift, rotation = (
            ", ".join(f"{round(value, 1) + 0:+.1f}" for value in values)
            for values in (self.shift_mm, self.rotation_deg)
        )
        return (
            f"{shift} mm (within {self.shift_bound_mm:.1f}), "
            f"turned {rotation} degrees (within {self.rotation_bound_deg:.1f})"
        )


@dataclass(frozen=True, slots=True)
class PlanComparison:
    """How today differs from the snapshot that the session was restored from."""

    # How the anatomy has moved in the image. Moving the probe likewise restores the plan's view.
    view_offset: Move
    # Whether both days were measured at end-exhale. Otherwise the bound spans the whole breath.
    is_same_phase: bool = False
    # The move in the room that takes the anatomy to its planned place. It needs the same phase,
    # and a calibration on both days. In 2D it has no part out of the image's plane.
    couch_shift: Move | None = None

    def lines(self) -> list[str]:
        """Return it in words, for an operator."""
        phase = "at end-exhale" if self.is_same_phase else "roughly, at any point of the breath"
        lines = [f"View offset from the plan, in the image, {phase}: {self.view_offset}"]
        if self.couch_shift:
            lines.append(f"Couch shift, in the room: {self.couch_shift}")
        return lines
