"""The model that explains a picture's motion: the probe's part, and the breath's.

A slipping, rocking or zooming probe moves everything as one. A breath moves each place by its own
mobility, from 0 in the body wall to 1 in the liver, and deforms it a little. So the body wall
tells the two apart. Without one, the probe's part is unknown, and the fit says so.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Floats
from sonolock.scene.flow import MATCHED, Flow

STILL_MOBILITY = 0.2  # below this, tissue stays with the probe
_FULL_MOBILITY = 0.6  # above this, differences count as deformation
_LEVER_MM = 100.0  # rotation and strain are given as the move that they make this far away
# How far each term may go, as a standard deviation in mm: the probe's shift, rotation and zoom,
# then the breath's shift, rotation, and three strains.
_SPREADS_MM = np.array([3, 3, 5, 5, 15, 15, 6, 1.5, 1.5, 1.5])
_PRIOR = np.diag(_SPREADS_MM**-2.0)
_PROBE, _BREATH, _STRAINS = slice(0, 4), slice(4, 6), slice(7, 9)
_WALL_DEPTH_MM = 40.0
_SITE_NOISE_MM = 0.12  # what even a perfect match is wrong by
_DEFORMATION = 0.2  # of a site's move, which the smooth model does not explain
_BLIND_MM = 10.0  # a site nearer than this to a landmark sees the landmark itself
_NEIGHBOURHOOD_MM = 16.0
_WELL_FOUND = 0.5  # share of a landmark's neighbours
_LOST_MM = 20.0  # the uncertainty when none of them is found
_MEAN_OF_AXES = np.full((2, 2), 0.5)


class Fit(NamedTuple):
    """The motion since a keyframe."""

    terms_mm: Floats
    covariance: Floats
    flow: Flow
    # Four rows: the weights of each site's x and y, with outliers weighed down, and then those
    # weights times the site's move.
    weighed: Floats

    @property
    def breath_mm(self) -> complex:
        return complex(*self.terms_mm[_BREATH].tolist())

    @property
    def probe_mm(self) -> complex:
        return complex(*self.terms_mm[:2].tolist())


class MotionModel:
    """Learns each site's mobility from the fits themselves."""

    def __init__(self, places_mm: Floats, depths_mm: Floats) -> None:
        self._centre_mm = places_mm.mean(0)
        self._places = places_mm @ (1, 1j)
        self._is_shallow = depths_mm < _WALL_DEPTH_MM
        self.mobility: Floats = np.ones(len(places_mm))
        self.gains = self.mobility  # how much of the breath's shift each site takes
        self.is_wall: NDArray[np.bool_] = np.zeros(len(places_mm), bool)
        self._floor_mm2 = np.full(len(places_mm), _SITE_NOISE_MM**2)
        # The sums of a regression of each site's move on the breath's, with a weak start at 1.
        self._along, self._across = np.ones((2, len(places_mm)))
        self._basis = self._terms_at(places_mm)
        self._design = self._basis.reshape(len(_SPREADS_MM), -1)

    def fit(self, flow: Flow, guess_mm: Floats, is_mixed: bool) -> Fit:
        """Explain the sites' moves, by least squares that are reweighted against outliers.

        In a mixed flow only the wall was compared with the standard, so only it can show the probe.
        """
        moves_mm, mobility, design = flow.moves_mm, self.mobility, self._design
        if is_mixed:
            design = design.copy()
            design[_PROBE] *= np.concatenate([self.is_wall, self.is_wall])
        deformation_mm2 = _DEFORMATION**2 * (1 + _typical_mm2(flow, mobility))
        variances = flow.variances_mm2 + (self._floor_mm2 + deformation_mm2 * mobility * mobility)
        # Starting from the sites that moved as guessed keeps a few wild ones from leading the fit.
        misses_mm = moves_mm - guess_mm[:, None] * self.gains
        weights = 1 / (variances + 0.05 * misses_mm * misses_mm)
        for _ in range(3):
            weighted = design * weights.ravel()
            precision = weighted.dot(design.T) + _PRIOR
            covariance = np.asarray(cv2.invert(precision, None, cv2.DECOMP_CHOLESKY)[1], np.float64)
            terms_mm = covariance.dot(weighted.dot(moves_mm.ravel()))
            misses_mm = moves_mm - terms_mm.dot(design).reshape(2, -1)
            weights = 1 / (variances + _MEAN_OF_AXES.dot(misses_mm * misses_mm))
        return Fit(terms_mm, covariance, flow, np.concatenate([weights, weights * moves_mm]))

    def learn(self, flow: Flow, breath_mm: complex, kept: float) -> None:
        """Take in the moves of one breath step, and keep a share of what was known before."""
        breath = np.array([breath_mm.real, breath_mm.imag])
        weights = breath[:, None] / (flow.variances_mm2 + 0.1 * abs(breath_mm) ** 2 + 0.05)
        moves_mm = flow.moves_mm.clip(-2 * abs(breath_mm), 2 * abs(breath_mm))
        self._along = kept * self._along + (weights * moves_mm).sum(0) + (1 - kept)
        self._across = kept * self._across + breath @ weights + (1 - kept)
        gains = self._along / self._across
        self.mobility = (gains / max(np.quantile(gains, 0.75), 0.1)).clip(0, 1.5)
        self.gains = np.minimum(self.mobility / _FULL_MOBILITY, 1)
        is_still = self.mobility < STILL_MOBILITY
        self.is_wall = is_still & self._is_shallow
        # What is still at depth is clutter, which may stay with the probe even when that slips.
        self._floor_mm2 = np.where(is_still & ~self._is_shallow, 1.0, _SITE_NOISE_MM**2)
        design = self._basis.copy()
        design[_PROBE.stop :] *= self.gains
        self._design = design.reshape(self._design.shape)

    def probe_move(
        self, fit: Fit, base_mm: Floats, places_mm: Sequence[complex]
    ) -> tuple[float, float]:
        """Return the most that the probe's part moves any place, and its standard deviation."""
        x, y, turn, zoom = (fit.terms_mm - base_mm)[_PROBE].tolist()
        levers = [(place_mm - complex(*self._centre_mm)) / _LEVER_MM for place_mm in places_mm]
        lever = max(levers, key=lambda lever: abs(complex(x, y) + complex(zoom, turn) * lever))
        move_mm = complex(x, y) + complex(zoom, turn) * lever
        unit = move_mm / (abs(move_mm) + 1e-9)
        turned = unit * lever.conjugate()
        along = np.array([unit.real, unit.imag, turned.imag, turned.real])
        return abs(move_mm), math.sqrt(along @ fit.covariance[_PROBE, _PROBE] @ along)

    def zoom(self, fit: Fit, base_mm: Floats) -> tuple[float, float]:
        """Return the share by which the picture has grown, and its standard deviation."""
        return (fit.terms_mm[3] - base_mm[3]) / _LEVER_MM, math.sqrt(
            fit.covariance[3, 3]
        ) / _LEVER_MM

    def stretch(self, fit: Fit) -> float:
        """Return the share by which the breath's part makes the liver longer or shorter."""
        growth_mm, squeeze_mm = fit.terms_mm[_STRAINS].tolist()
        return float(abs(growth_mm) + abs(squeeze_mm)) / _LEVER_MM

    def tissue_move(self, fit: Fit, place_mm: complex) -> tuple[complex, float]:
        """Return the move of the tissue round a landmark, and its standard deviation."""
        distances_mm = np.abs(self._places - place_mm)
        near = np.exp(-0.5 / _NEIGHBOURHOOD_MM**2 * distances_mm * distances_mm) * self.gains
        near[distances_mm <= _BLIND_MM] = 0
        total_x, total_y, sum_x, sum_y = fit.weighed.dot(near).tolist()
        # Where the neighbours match poorly, the move of the whole liver stands in for theirs.
        whole_mm = fit.breath_mm + fit.probe_mm
        trust = 1 / (4 + 0.2 * abs(whole_mm) ** 2)
        move_x = (sum_x + trust * whole_mm.real) / (total_x + trust)
        move_y = (sum_y + trust * whole_mm.imag) / (total_y + trust)
        variance_mm2 = 1 / (total_x + trust / 4) + 1 / (total_y + trust / 4)
        # Every window settles somewhere, so the move means little unless most of them agree.
        moves_x, moves_y = fit.flow.moves_mm
        agrees = np.hypot(moves_x - move_x, moves_y - move_y) < 1.5 + 0.2 * abs(whole_mm)
        found = float(near.dot(agrees & (fit.flow.likeness > MATCHED)) / (near.sum() + 1e-9))
        lost_mm = _LOST_MM * max(1 - found / _WELL_FOUND, 0) ** 2
        return complex(move_x, move_y), math.sqrt(variance_mm2 + lost_mm**2)

    def mobility_at(self, place_mm: complex) -> float:
        """Return the mobility of the tissue close round a place."""
        distances_mm = np.abs(self._places - place_mm)
        weights = 1 / (1 + (distances_mm / _BLIND_MM) ** 4)
        return float(weights @ self.mobility / weights.sum())

    def _terms_at(self, places_mm: Floats) -> Floats:
        """Return what each term does to each place, as (term, axis, place), at full mobility."""
        x, y = ((places_mm - self._centre_mm) / _LEVER_MM).T
        one, zero = np.ones_like(x), np.zeros_like(x)
        rigid = [(one, zero), (zero, one), (-y, x), (x, y)]
        return np.array([*rigid, *rigid, (x, -y), (y, x)])


def _typical_mm2(flow: Flow, mobility: Floats) -> float:
    """Return the mean square move of the mobile sites that match."""
    squares = flow.likeness * flow.likeness
    weights = mobility * squares * squares
    return float(np.vdot(weights * flow.moves_mm, flow.moves_mm) / (weights.sum() + 1e-9))
