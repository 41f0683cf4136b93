"""The motion that a session's landmarks share, and how each one departs from it.

The landmarks ride on one breath but each has its own noise, so their mean is the cleaner signal.
Vectors here have three axes, written out one by one because a loop over them is much slower.
"""

import math
from collections.abc import Mapping
from functools import partial
from operator import mul

from sonolock.core.frame import Vector

JUMP_MM, JUMP_MM_S = 1.0, 15.0  # steps that differ by more than the sum of these are not one motion
SMOOTH_S = 0.4  # a landmark's departure from the others is taken for noise if it is this brief
GAIN_S = 20.0  # how far back it is learned how much more than the others a landmark moves
GAIN_RIDGE_MM2_S = 0.05
LEAST_SHARE = 0.5  # landmarks that move less than the pool are scaled up by at most its inverse
ZERO: Vector = (0.0, 0.0, 0.0)


class Pool:
    """A virtual point that takes the mean step of the landmarks.

    It adds up steps, not positions, so it does not jump when a landmark is lost or comes back.
    A swing is a sum of the last steps, in which the older ones fade over `SMOOTH_S`.
    """

    def __init__(self) -> None:
        self.position_mm = self._step_mm = ZERO
        self._swing_mm = 0.0  # along the line of breathing
        self._members: dict[str, _Member] = {}

    def update(self, step_s: float, steps_mm: Mapping[str, Vector], line: Vector) -> None:
        """Take the steps of the landmarks that were seen both now and `step_s` ago."""
        if len(steps_mm) == 1 and not self._members:
            (self._step_mm,) = steps_mm.values()
        else:
            self._pool(step_s, steps_mm, line)
        (x, y, z), (dx, dy, dz) = self.position_mm, self._step_mm
        self.position_mm = x + dx, y + dy, z + dz

    def move_of(self, name: str, move_mm: Vector, line: Vector) -> Vector:
        """Return a landmark's move from its measured position, given the pool's move."""
        member = self._members.get(name)
        if member is None:
            return move_mm
        (x, y, z), (gx, gy, gz), (nx, ny, nz) = move_mm, member.gain, member.noise_mm
        along_mm = sum(map(mul, move_mm, line))
        return x + gx * along_mm - nx, y + gy * along_mm - ny, z + gz * along_mm - nz

    def restart(self) -> None:
        """Drop the swings after a gap, and keep the gains."""
        self._swing_mm = 0.0
        for member in self._members.values():
            member.noise_mm = ZERO

    def forget(self, name: str) -> None:
        self._members.pop(name, None)

    def _pool(self, step_s: float, steps_mm: Mapping[str, Vector], line: Vector) -> None:
        # A lock that jumps to another vessel must not shake the others' forecasts.
        steady_mm = min(steps_mm.values(), key=partial(math.dist, self._step_mm))
        most_mm = JUMP_MM + JUMP_MM_S * step_s
        pooled = {n: mm for n, mm in steps_mm.items() if math.dist(mm, steady_mm) <= most_mm}
        members, rows = self._members, []
        for name, step_mm in pooled.items():
            if name not in members:
                members[name] = _Member()
            rows.append(step_mm + members[name].gain)
        # Their gains are taken out, so that the pool moves alike whichever of them are seen.
        x, y, z, gx, gy, gz = (sum(column) / len(rows) for column in zip(*rows, strict=True))
        share = max(LEAST_SHARE, 1 + sum(map(mul, (gx, gy, gz), line)))
        along_mm = sum(map(mul, (x, y, z), line)) / share
        self._step_mm = x - gx * along_mm, y - gy * along_mm, z - gz * along_mm

        fade, kept = math.exp(-step_s / SMOOTH_S), math.exp(-step_s / GAIN_S)
        self._swing_mm = swing_mm = fade * (self._swing_mm + along_mm)
        dx, dy, dz = self._step_mm
        for name, member in members.items():
            if name not in pooled:
                member.noise_mm = ZERO
                continue
            (x, y, z), (gx, gy, gz), (nx, ny, nz) = pooled[name], member.gain, member.noise_mm
            nx = fade * (nx + x - dx - gx * along_mm)
            ny = fade * (ny + y - dy - gy * along_mm)
            nz = fade * (nz + z - dz - gz * along_mm)
            # Recursive least squares: what swings in time with the pool is gain, not noise.
            member.energy_mm2_s = kept * member.energy_mm2_s + step_s * swing_mm * swing_mm
            rate = step_s * swing_mm / (member.energy_mm2_s + GAIN_RIDGE_MM2_S)
            member.gain = gx + rate * nx, gy + rate * ny, gz + rate * nz
            left = 1 - rate * swing_mm
            member.noise_mm = left * nx, left * ny, left * nz


class _Member:
    """How one landmark departs from the pool."""

    def __init__(self) -> None:
        self.gain = ZERO  # its extra move for each mm that the pool moves along the line
        self.noise_mm = ZERO  # the part of its swing that neither the pool nor the gain explains
        self.energy_mm2_s = 0.0  # how much of the pool's swinging the gain was learned from
