"""Combining landmarks into one displacement from the reference.

The reference gives each landmark a zero: where it is when the target's displacement is zero. A
landmark is tied to the reference while its zero can be trusted.

The liver deforms, so landmarks move by different amounts. Adding or removing one at full inhale
could therefore shift the target. Both are corrected for, and each correction lasts only until the
target next passes its reference, where there is no deformation left to correct.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from operator import add, sub
from typing import NamedTuple

from sonolock.core.frame import Vector
from sonolock.core.state import SAME_POINT_MM, Reference

NEAR_MM = 0.5  # this close to the reference, deformation is too small to matter


def plus(a: Vector, b: Vector) -> Vector:
    return tuple(map(add, a, b))


def minus(a: Vector, b: Vector) -> Vector:
    return tuple(map(sub, a, b))


def mean(vectors: Collection[Vector]) -> Vector:
    return tuple([sum(axis) / len(vectors) for axis in zip(*vectors, strict=True)])


class Consensus(NamedTuple):
    """What the landmarks say together."""

    move_mm: Vector
    leaders: list[str]  # those whose mean it is
    agreeing: int


class Target:
    """A reference, kept true while landmarks come and go."""

    def __init__(self, reference: Reference, agreement_mm: float) -> None:
        self.in_room, self.geometry = reference.in_room, reference.geometry
        self.axes = len(next(iter(reference.positions_mm.values())))
        self.agreement_mm = agreement_mm
        self._zeros_mm = dict(reference.positions_mm)
        # How far from the reference the target was when a later landmark's zero was inferred.
        # Infinite: it has none yet.
        self._tied_at_mm: dict[str, float] = {}
        self._bridge_mm: Vector = (0.0,) * self.axes  # makes up for a removed landmark
        self._bridged_at_mm = 0.0
        self._latest: Mapping[str, Vector] = {}

    @property
    def reference(self) -> Reference | None:
        return self._reference_of(self._zeros_mm)

    def trusted_reference(self, names: Collection[str]) -> Reference | None:
        """Return the best-known zeros alone, from which the rest can be inferred again."""
        tied = [name for name in self._zeros_mm if self.is_tied(name)]
        if any(name in names and self._is_settled(name) for name in tied):
            tied = [name for name in tied if self._is_settled(name)]
        return self._reference_of(tied)

    def is_tied(self, name: str) -> bool:
        return name in self._zeros_mm and self._tied_at_mm.get(name, 0.0) < math.inf

    def locate(self, positions_mm: Mapping[str, Vector]) -> Consensus | None:
        """Combine the tracked landmarks. None if no group of them is a majority."""
        self._latest = positions_mm
        found = self._consensus(positions_mm)
        if found is None:
            return None
        move_mm, leaders, group = found
        distance_mm = math.hypot(*move_mm)
        for name, position_mm in positions_mm.items():
            newcomer = not self.is_tied(name)
            closer = name in group and distance_mm < self._tied_at_mm.get(name, 0.0)
            if newcomer or (closer and name not in leaders):
                self._zeros_mm[name] = minus(position_mm, move_mm)
                self._tied_at_mm[name] = distance_mm
                group.add(name)
        if distance_mm < self._bridged_at_mm:
            left = distance_mm / self._bridged_at_mm
            self._bridge_mm = tuple(left * mm for mm in self._bridge_mm)
            self._bridged_at_mm = distance_mm
        return Consensus(plus(move_mm, self._bridge_mm), leaders, len(group))

    def move_of(self, positions_mm: Mapping[str, Vector]) -> Vector:
        """Return the displacement that other positions of the leaders would mean."""
        moves_mm = [minus(p, self._zeros_mm[name]) for name, p in positions_mm.items()]
        return plus(mean(moves_mm), self._bridge_mm)

    def hand_over(self, before: Mapping[str, Vector], new: Mapping[str, Vector]) -> None:
        """Tie re-seeded landmarks, given one frame's positions with the old points, and the new.

        The new point inherits the old one's displacement, so something must vouch for the old one:
        another landmark that agrees with it, or the operator, by choosing the same point again.
        """
        found = self._consensus(before)
        agreeing = found[2] if found else set()
        for name, position_mm in new.items():
            if agreeing - new.keys():
                was_right = name in agreeing
            else:
                apart_mm = math.dist(before[name], position_mm) if name in before else math.inf
                was_right = self.is_tied(name) and apart_mm <= SAME_POINT_MM
            if was_right:
                self._zeros_mm[name] = plus(self._zeros_mm[name], minus(position_mm, before[name]))
            else:
                self.untie([name])

    def untie(self, names: Iterable[str]) -> None:
        """Stop trusting zeros, until other landmarks tie them again."""
        self._tied_at_mm.update(dict.fromkeys(names, math.inf))

    def remove(self, name: str) -> float:
        """Forget a landmark. Return the jump in mm that the target is spared."""
        before = self._consensus(self._latest)
        self._latest = {n: p for n, p in self._latest.items() if n != name}
        self._zeros_mm.pop(name, None)
        self._tied_at_mm.pop(name, None)
        after = self._consensus(self._latest)
        if before is None or after is None:
            return 0.0
        jump_mm = minus(before[0], after[0])
        self._bridge_mm = plus(self._bridge_mm, jump_mm)
        self._bridged_at_mm = math.hypot(*after[0])
        return math.hypot(*jump_mm)

    def _reference_of(self, names: Collection[str]) -> Reference | None:
        positions_mm = {name: self._zeros_mm[name] for name in names}
        return Reference(positions_mm, self.in_room, self.geometry) if names else None

    def _is_settled(self, name: str) -> bool:
        return self._tied_at_mm.get(name, 0.0) <= NEAR_MM

    def _consensus(
        self, positions_mm: Mapping[str, Vector]
    ) -> tuple[Vector, list[str], set[str]] | None:
        """Return the mean move, whose mean it is, and all who agree."""
        moves_mm = {
            n: minus(p, self._zeros_mm[n]) for n, p in positions_mm.items() if self.is_tied(n)
        }
        group = self._agreeing(moves_mm)
        if 2 * len(group) <= len(moves_mm):
            return None
        leaders = [name for name in group if self._is_settled(name)] or group
        return mean([moves_mm[name] for name in leaders]), leaders, set(group)

    def _agreeing(self, moves_mm: Mapping[str, Vector]) -> list[str]:
        """Drop the farthest from the mean until every pair agrees."""
        moves = dict(moves_mm)
        while len(moves) > 1:
            values = list(moves.values())
            pairs = (math.dist(a, b) for i, a in enumerate(values) for b in values[:i])
            if all(apart_mm <= self.agreement_mm for apart_mm in pairs):
                break
            centre = mean(values)
            del moves[max((math.dist(move, centre), name) for name, move in moves.items())[1]]
        return list(moves)
