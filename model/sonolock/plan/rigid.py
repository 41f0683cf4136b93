"""Rigid motions of a plane or of space."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from sonolock.core.frame import Floats


@dataclass(frozen=True, eq=False)
class Rigid:
    """Turns the plan's anatomy about `pivot_mm`, and puts that point at today's `place_mm`."""

    turn: Floats
    pivot_mm: Floats
    place_mm: Floats

    def apply(self, points_mm: ArrayLike) -> Floats:
        return np.asarray((np.asarray(points_mm) - self.pivot_mm) @ self.turn.T + self.place_mm)

    def undo(self, points_mm: ArrayLike) -> Floats:
        return np.asarray((np.asarray(points_mm) - self.place_mm) @ self.turn + self.pivot_mm)

    def about(self, pivot_mm: Floats) -> Rigid:
        """Return the same motion, told about another point."""
        return Rigid(self.turn, pivot_mm, self.apply(pivot_mm))


def turn_by(rotation_rad: ArrayLike) -> Floats:
    """Return the matrix of one angle in a plane, from x towards y, or of a rotation vector."""
    vector = np.asarray(rotation_rad, np.float64).ravel()
    if len(vector) == 1:
        return turn_by([0, 0, vector[0]])[:2, :2]
    return np.asarray(cv2.Rodrigues(vector)[0], np.float64)


def rotation_deg(turn: Floats) -> Floats:
    """The inverse of `turn_by`, in degrees."""
    if len(turn) == 2:
        return np.degrees([np.arctan2(turn[1, 0], turn[0, 0])])
    return np.asarray(np.degrees(cv2.Rodrigues(turn)[0].ravel()), np.float64)
