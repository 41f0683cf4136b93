"""The pictures that a session has seen across the breath, and how a new one compares with them."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sonolock.core.frame import Floats, Pixels
from sonolock.scene.flow import MATCHED, Flow, Sites, View
from sonolock.scene.motion import Fit, MotionModel

MOST_KEYFRAMES = 48
_KEYFRAME_STEP_MM = 1.5  # of the breath
_CLOSE = 0.65  # correlation with the best keyframe
_WELL_MATCHED, _LINKED = 0.45, 0.3  # shares of the mobile tissue
_LEAST_STEP_MM = 0.5  # a smaller step of the breath teaches nothing about mobility
_LEARNED_MM = 12.0  # of steps, after which the still sites can be told from the rest
_MEMORY_MM = 60.0  # of steps, over which mobility is averaged
_RECENT_S = 1.0
_LEAST_WALL_SITES = 10  # a real wall has over twenty, and clutter in a dark picture gives a few


class Place(NamedTuple):
    """Where a landmark is, or should be."""

    mm: complex
    variance_mm2: float


@dataclass(eq=False)
class Keyframe:
    """The picture at one point of the breath."""

    view: View
    detail: Floats
    breath_mm: complex  # from the first keyframe of its chain
    chain: int  # keyframes are in one chain if the steps between them were measured
    used_at_s: float
    is_standard: bool  # whether it shows the probe where it should be
    places: dict[Hashable, Place] = field(default_factory=dict)


class Comparison(NamedTuple):
    """A frame against the keyframe that it resembles most."""

    view: View
    keyframe: Keyframe
    correlation: float
    fit: Fit
    step_mm: complex  # of the breath, since the keyframe
    is_linked: bool  # whether enough tissue was found for that step to be believed
    likeness: float
    is_of_wall: bool  # whether that is the body wall's likeness; otherwise it is all the tissue's

    @property
    def breath_mm(self) -> complex:
        return self.keyframe.breath_mm + self.step_mm


class Keyframes:
    """Grows to cover the breath, and follows slow change in the liver but not in the body wall."""

    def __init__(self, sites: Sites, first: View, time_s: float) -> None:
        self.model = MotionModel(sites.places_mm, sites.depths_mm)
        self.all = [Keyframe(first, sites.detail(first), 0j, 0, time_s, is_standard=True)]
        self._sites = sites
        self._summaries = np.zeros((MOST_KEYFRAMES, first.summary.size), np.float32)
        self._summaries[0] = first.summary
        self._latest, self._learned_at_s = self.all[0], time_s
        self._breathed_mm, self._chains = 0.0, 0

    @property
    def has_breathed(self) -> bool:
        return self._breathed_mm >= _LEARNED_MM

    @property
    def has_wall(self) -> bool:
        return self.has_breathed and int(self.model.is_wall.sum()) >= _LEAST_WALL_SITES

    def compare(self, view: View, time_s: float, trusts_wall: bool) -> Comparison:
        correlations = self._summaries[: len(self.all)] @ view.summary
        best = int(correlations.argmax())
        keyframe, correlation = self.all[best], float(correlations[best])
        flow = self._sites.flow(keyframe.view, keyframe.detail, view, 1 + (correlation < _CLOSE))
        guess_mm, matched = np.zeros(2), self._matched_share(flow)
        if matched < _WELL_MATCHED:
            # After a cough or a gap, the tissue may be beyond the reach of the sites' windows.
            near, closest = flow, keyframe
            unmatched = (flow.likeness < MATCHED) & (self.model.gains > 0.5)
            for other in dict.fromkeys([keyframe, self._latest]):
                shift_mm = self._sites.bulk_move(other.view, view, unmatched)
                far = self._sites.flow(other.view, other.detail, view, 1, guess_mm=shift_mm)
                still = (
                    near
                    if other is closest
                    else self._sites.flow(other.view, other.detail, view, 0)
                )
                if (share := self._matched_share(both := still.or_better(far))) > matched + 0.1:
                    keyframe, flow, guess_mm, matched = other, both, shift_mm, share
        trusts_wall = trusts_wall and self.has_wall
        is_mixed = trusts_wall and not keyframe.is_standard
        if is_mixed:
            self._compare_wall(flow, view, keyframe)
        fit = self.model.fit(flow, guess_mm, is_mixed)
        # Until we know what moves, a match after a long gap may be that of the still parts alone.
        is_recent = abs(time_s - self._learned_at_s) < _RECENT_S
        is_linked = matched > _LINKED and (self.has_breathed or is_recent or matched > 2 * _LINKED)
        is_linked |= is_recent and correlation > _CLOSE - 0.15  # a faint picture matches less
        step_mm = fit.breath_mm if trusts_wall else fit.breath_mm + fit.probe_mm
        likeness = flow.likeness[self.model.is_wall] if trusts_wall else flow.likeness
        return Comparison(
            view,
            keyframe,
            correlation,
            fit,
            step_mm,
            is_linked,
            upper_half(likeness),
            trusts_wall,
        )

    def learn(self, seen: Comparison, time_s: float, is_standard: bool) -> Keyframe | None:
        """Learn from a frame of the unchanged scene. Return it, if it became a keyframe."""
        seen.keyframe.used_at_s = self._learned_at_s = time_s
        self._latest, step_mm = seen.keyframe, abs(seen.step_mm)
        is_learning = is_standard or self._breathed_mm < _MEMORY_MM / 2
        if is_learning and step_mm > _LEAST_STEP_MM and (seen.is_linked or not self.has_breathed):
            self.model.learn(seen.fit.flow, seen.step_mm, math.exp(-min(step_mm, 3) / _MEMORY_MM))
            self._breathed_mm += min(step_mm, 3)
        is_new = step_mm > _KEYFRAME_STEP_MM or seen.correlation < _CLOSE
        if not is_new:
            return None
        detail = self._sites.detail(seen.view)
        self._chains += not seen.is_linked
        chain = seen.keyframe.chain if seen.is_linked else self._chains
        self._latest = Keyframe(seen.view, detail, seen.breath_mm, chain, time_s, is_standard)
        if len(self.all) < MOST_KEYFRAMES:
            row = len(self.all)
            self.all.append(self._latest)
        else:
            row = self._least_needed(spares_standard=not is_standard)
            self.all[row] = self._latest
        self._summaries[row] = seen.view.summary
        return self._latest

    def _least_needed(self, spares_standard: bool) -> int:
        """Return the keyframe that has gone unused longest. Half may be kept for the standard."""
        is_spared = spares_standard and sum(k.is_standard for k in self.all) <= MOST_KEYFRAMES // 2
        ranks = [(is_spared and k.is_standard, k.used_at_s) for k in self.all]
        return ranks.index(min(ranks))

    def _compare_wall(self, flow: Flow, view: View, keyframe: Keyframe) -> None:
        """Measure the wall against the standard, so that a slow slip is never learned."""
        model, standards = self.model, (other for other in self.all if other.is_standard)
        nearest = min(standards, key=lambda other: abs(other.breath_mm - keyframe.breath_mm))
        wall = self._sites.flow(nearest.view, nearest.detail, view, 1, model.is_wall)
        between_mm = keyframe.breath_mm - nearest.breath_mm
        wall.moves_mm[:] -= np.outer((between_mm.real, between_mm.imag), model.gains[model.is_wall])
        for whole, part in zip(flow, wall, strict=True):
            whole[..., model.is_wall] = part

    def _matched_share(self, flow: Flow) -> float:
        """Return the share of the mobile tissue that was found."""
        return float((flow.likeness > MATCHED) @ self.model.gains / self.model.gains.sum())


def upper_half(values: Floats | Pixels) -> float:
    """A mean that a shadow over part of the picture does not lower."""
    return float(np.sort(values)[len(values) // 2 :].mean())
