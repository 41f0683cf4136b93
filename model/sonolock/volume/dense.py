"""Dense refinement: deformable registration of a template to a volume.

The fit takes Gauss-Newton steps. It uses the template's gradients and not the volume's, so the
Hessian is computed only once. Each step also fits the volume's gain, offset and slope of
brightness, and gives less weight to voxels that match badly.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from sonolock.core.frame import Floats, Frame
from sonolock.volume.arrays import Singles
from sonolock.volume.block import Block, cut, interpolate
from sonolock.volume.jit import inlined, kernel
from sonolock.volume.library import Template
from sonolock.volume.matrices import inverse, nearest_rotation, solve
from sonolock.volume.warp import TERMS, UPRIGHT, Warp, quadratic, terms

SPECKLE_MM3 = 20.0  # speckle is correlated over this volume, which counts as one sample
STRAIN_SD = 0.08  # the expected stretch of soft tissue in breathing
BEND_SD_PER_MM = 0.003
OUTLIER_SDS = 2.5
MAX_STEPS = 12
SETTLED_STEPS = 0.04  # the fit stops at a move under this share of the template's voxel
_RIDGE = 1e-6 * np.eye(6)  # keeps a flat template's brightness solvable
_LEVERS_MM = np.array([1, 5, 5, 5])  # at which a step's shift and strain are compared


def sharp_block(frame: Frame, centre_mm: Floats, half_mm: float) -> Block:
    """Return a box as the fine template sees it.

    Speckle is strongest at low frequencies, and is new on another day. Damping those leaves the
    edges of real anatomy to decide the fit.
    """
    block = cut(frame, 0.7, 0.5, centre_mm, half_mm + 2)
    values = block.blurred(1.6).values
    rows = values.reshape(len(values), -1)
    cv2.scaleAdd(rows, -0.6, block.values.reshape(rows.shape), rows)
    return Block(values, block.axes_mm, block.origin_mm)


@dataclass(frozen=True)
class Fit:
    """The warp that a fit ended with, and how well the template matches there."""

    warp: Warp
    correlation: float = 0.0
    context: float = 0.0  # the correlation of the surroundings alone, which a look-alike lacks
    seen: float = 0.0  # the share of the template that lies on data
    sd_mm: float = np.inf  # the standard error of the target's centre
    misfit: float = np.inf  # the RMS residual in the target, divided by the whole fit's


class Aligner:
    """Fits one template to volumes."""

    def __init__(self, template: Template) -> None:
        self.reach_mm = float(np.linalg.norm(template.points_mm, axis=1).max())
        self._points_mm = np.ascontiguousarray(template.points_mm.T, np.float32)
        self._gradients = np.ascontiguousarray(template.gradients.T)
        self._weights = weights = template.weights
        # Without their mean, grey levels can be summed in single precision.
        self._greys = template.greys - template.greys.mean()
        self._core = (weights > 0.85).astype(np.float32)  # weights fall away from the target
        self._context = 1 - self._core
        self._total_weight, self._core_points = float(weights.sum()), float(self._core.sum())
        self._settled_mm = SETTLED_STEPS * template.step_mm
        self._redundancy = max(SPECKLE_MM3 / template.step_mm**3, 1)
        monomials, doubles = terms(template.points_mm), weights.astype(np.float64)
        shading = np.vstack([monomials[:4], self._greys])
        jacobian = (self._gradients[:, None] * monomials).reshape(3 * TERMS, -1)
        # Some small warps change the image just as a change of brightness would. They cannot be
        # told apart, so that part of the information is taken out of the Hessian.
        shared = _products(jacobian, shading, doubles)
        self._hessian = _products(jacobian, jacobian, doubles)
        self._hessian -= shared @ np.linalg.pinv(_products(shading, shading, doubles)) @ shared.T
        # The shift's prior only keeps the system solvable when a template has no edges.
        sds = np.repeat([1e3, STRAIN_SD, BEND_SD_PER_MM], [1, 3, TERMS - 4])
        self._stiffness = np.tile(sds**-2, 3)

    def fit(self, block: Block, warp: Warp) -> Fit:
        """Refine a warp that is right to within about the size of the target's features."""
        points_mm, template, trust = self._points_mm, self._greys, np.ones_like(self._weights)
        for _ in range(MAX_STEPS):
            to_index = block.steps_per_mm @ warp.coefficients
            to_index[:, 0] -= block.steps_per_mm @ block.origin_mm
            greys = interpolate(block.values, quadratic(to_index.astype(np.float32), points_mm))
            weights, total_weight = _keep_data(greys, self._weights)
            if (seen := total_weight / self._total_weight) < 0.2:
                return Fit(warp)
            # The volume's offset, slopes and gain of brightness.
            gram = _gram(points_mm, template, greys, weights, trust) + _RIDGE
            shading = solve(gram[:5, :5], gram[:5, 5])
            if (gain := shading[4]) < 0.02:
                return Fit(warp)
            variance = max(gram[5, 5] - shading @ gram[:5, 5], 0) / gram[0, 0] + 1e-2
            residuals = _residuals(points_mm, template, greys, shading.astype(np.float32))
            pull = _pull(points_mm, self._gradients, residuals, weights, variance, trust) / gain
            noise = self._redundancy * variance / gain**2
            prior, hessian = noise * self._stiffness, seen * self._hessian
            hessian.flat[:: len(prior) + 1] += prior
            step = solve(hessian, pull.ravel() + prior * _deformation(warp).ravel())
            step = step.reshape(3, TERMS)
            warp = Warp(warp.coefficients - warp.linear @ step)
            if not warp.strain < 0.7:
                return Fit(Warp.rigid(warp.shift_mm))
            if np.abs(step[:, :4] * _LEVERS_MM).max() < self._settled_mm:
                break
        sd_mm = math.sqrt(noise * inverse(hessian).diagonal()[::TERMS].sum())
        core = self._core * (weights > 0)
        core_points, squares = float(core.sum()), float((core * residuals**2).sum())
        is_in_view = 2 * core_points > self._core_points
        misfit = math.sqrt(squares / core_points / variance) if is_in_view else math.inf
        whole, context = (
            _correlation(_gram(points_mm, template, greys, weights, share) + _RIDGE)
            for share in (np.ones_like(weights), self._context)
        )
        return Fit(warp, whole, context, seen, sd_mm, misfit)


def _correlation(gram: Floats) -> float:
    """Correlate template and greys, with the mean and slope of each taken out."""
    pair = gram[4:, 4:] - gram[4:, :4] @ solve(gram[:4, :4], gram[:4, 4:])
    return float(pair[0, 1] / math.sqrt(max(pair[0, 0] * pair[1, 1], 1.0)))


def _deformation(warp: Warp) -> Floats:
    """Return the coefficients, in the target's frame, that a rigid motion does not explain."""
    deformation = nearest_rotation(warp.linear).T @ warp.coefficients
    deformation[:, 0] = 0
    deformation[:, 1:4] -= UPRIGHT
    return deformation


@kernel("f8[:, ::1](f8[:, ::1], f8[:, ::1], f8[::1])")
def _products(left: Floats, right: Floats, weights: Floats) -> Floats:
    """Return `(left * weights) @ right.T`."""
    out = np.zeros((len(left), len(right)))
    for start in range(0, len(weights), 256):  # a piece that stays in the cache
        piece = weights[start : start + 256]
        for i in range(len(left)):
            a = left[i, start : start + 256]
            for j in range(len(right)):
                b, total = right[j, start : start + 256], 0.0
                for n in range(len(piece)):
                    total += piece[n] * a[n] * b[n]
                out[i, j] += total
    return out


@kernel("Tuple((f4[::1], f8))(f4[::1], f4[::1])")
def _keep_data(greys: Singles, weights: Singles) -> tuple[Singles, float]:
    """Return weights that are 0 where a grey is NaN, and their sum. Take the greys' mean away."""
    kept = np.empty_like(weights)
    zero = total = mean = np.float32(0)
    for n in range(len(greys)):
        is_missing = np.isnan(greys[n])
        kept[n], greys[n] = (zero, zero) if is_missing else (weights[n], greys[n])
        total += kept[n]
        mean += kept[n] * greys[n]
    greys -= mean / total
    return kept, float(total)


@inlined
def _moments(points: Singles, values: Singles) -> tuple[np.float32, ...]:
    """Return `terms(points.T) @ values`."""
    c = cx = cy = cz = xx = yy = zz = xy = xz = yz = np.float32(0)
    for n in range(len(values)):
        x, y, z, v = points[0, n], points[1, n], points[2, n], values[n]
        vx, vy, vz = v * x, v * y, v * z
        c, cx, cy, cz = c + v, cx + vx, cy + vy, cz + vz
        xx, yy, zz = xx + vx * x, yy + vy * y, zz + vz * z
        xy, xz, yz = xy + vx * y, xz + vx * z, yz + vy * z
    return c, cx, cy, cz, xx, yy, zz, xy, xz, yz


@kernel("f8[:, ::1](f4[:, ::1], f4[::1], f4[::1], f4[::1], f4[::1])")
def _gram(
    points: Singles, template: Singles, greys: Singles, weights: Singles, shares: Singles
) -> Floats:
    """Sum the products of 1, x, y, z, template and greys, weighted by `weights * shares`."""
    w, wt, wg = np.empty((3, len(weights)), np.float32)
    tt = tg = gg = np.float32(0)
    for n in range(len(weights)):
        w[n] = weight = weights[n] * shares[n]
        wt[n], wg[n] = weight * template[n], weight * greys[n]
        tt, tg, gg = tt + wt[n] * template[n], tg + wt[n] * greys[n], gg + wg[n] * greys[n]
    c, x, y, z, xx, yy, zz, xy, xz, yz = _moments(points, w)
    t, tx, ty, tz = _moments(points, wt)[:4]
    g, gx, gy, gz = _moments(points, wg)[:4]
    rows = (
        (c, x, y, z, t, g),
        (x, xx, xy, xz, tx, gx),
        (y, xy, yy, yz, ty, gy),
        (z, xz, yz, zz, tz, gz),
        (t, tx, ty, tz, tt, tg),
        (g, gx, gy, gz, tg, gg),
    )
    return np.array(rows, np.float64)


@kernel("f4[::1](f4[:, ::1], f4[::1], f4[::1], f4[::1])")
def _residuals(points: Singles, template: Singles, greys: Singles, shading: Singles) -> Singles:
    offset, along_x, along_y, along_z, gain = shading
    out = np.empty_like(greys)
    for n in range(len(out)):
        slope = along_x * points[0, n] + along_y * points[1, n] + along_z * points[2, n]
        out[n] = greys[n] - (offset + slope + gain * template[n])
    return out


@kernel("f8[:, ::1](f4[:, ::1], f4[:, ::1], f4[::1], f4[::1], f8, f4[::1])")
def _pull(
    points: Singles,
    gradients: Singles,
    residuals: Singles,
    weights: Singles,
    variance: float,
    trust: Singles,
) -> Floats:
    """Set each point's `trust` by its residual, and return how they pull on each coefficient."""
    limit = np.float32(OUTLIER_SDS**2 * variance)
    pulls, out = np.empty_like(gradients), np.empty((3, TERMS))
    for n in range(len(trust)):
        trust[n] = limit / (limit + residuals[n] * residuals[n])
        pull = weights[n] * trust[n] * residuals[n]
        for axis in range(3):
            pulls[axis, n] = pull * gradients[axis, n]
    for axis in range(3):
        for term, moment in enumerate(_moments(points, pulls[axis])):
            out[axis, term] = moment
    return out
