"""Dense refinement: deformable registration of a template to a volume.

The fit takes Gauss-Newton steps. It uses the template's gradients and not the volume's, so the
Hessian is computed only once. Each step also fits the volume's gain, offset and slope of
brightness, and gives less weight to voxels that match badly.
"""

from dataclasses import dataclass

import numpy as np

from sonolock.core.frame import Floats, Frame
from sonolock.volume.block import Block, cut
from sonolock.volume.jit import kernel
from sonolock.volume.library import Template
from sonolock.volume.warp import TERMS, Warp, combine, nearest_rotation, terms

SPECKLE_MM3 = 20.0  # speckle is correlated over this volume, which counts as one sample
STRAIN_SD = 0.08  # the expected stretch of soft tissue in breathing
BEND_SD_PER_MM = 0.003
OUTLIER_SDS = 2.5
MAX_STEPS = 12
SETTLED_STEPS = 0.015  # the fit stops at a move under this share of the template's voxel


def sharp_block(frame: Frame, centre_mm: Floats, half_mm: float) -> Block:
    """Return a box as the fine template sees it.

    Speckle is strongest at low frequencies, and is new on another day. Damping those leaves the
    edges of real anatomy to decide the fit.
    """
    block = cut(frame, 0.7, 0.5, centre_mm, half_mm + 2)
    values = block.blurred(1.6).values
    values *= -0.6
    values += block.values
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
        self._terms = terms(template.points_mm)
        self._weights = template.weights.astype(np.float64)
        self._core = self._weights > 0.85  # weights fall with distance from the target
        self._gradients = np.ascontiguousarray(template.gradients.T, np.float64)
        self._shading = np.vstack([self._terms[:4], template.greys])
        self._settled_mm = SETTLED_STEPS * template.step_mm
        self._redundancy = max(SPECKLE_MM3 / template.step_mm**3, 1)
        jacobian = (self._gradients[:, None] * self._terms).reshape(3 * TERMS, -1)
        # Some small warps change the image just as a change of brightness would. They cannot be
        # told apart, so that part of the information is taken out of the Hessian.
        shared = _products(jacobian, self._shading, self._weights)
        shading = _products(self._shading, self._shading, self._weights)
        self._hessian = _products(jacobian, jacobian, self._weights)
        self._hessian -= shared @ np.linalg.pinv(shading) @ shared.T
        # The shift's prior only keeps the system solvable when a template has no edges.
        sds = np.repeat([1e3, STRAIN_SD, BEND_SD_PER_MM], [1, 3, TERMS - 4])
        self._stiffness = np.tile(sds**-2, 3)

    def fit(self, block: Block, warp: Warp) -> Fit:
        """Refine a warp that is right to within about the size of the target's features."""
        trust = np.ones_like(self._weights)
        for _ in range(MAX_STEPS):
            greys = block.sample(combine(warp.coefficients, self._terms).T).astype(np.float64)
            missing = np.isnan(greys)
            greys[missing] = 0
            weights = np.where(missing, 0, self._weights)
            seen = float(weights.sum() / self._weights.sum())
            if seen < 0.2:
                return Fit(warp)
            gain, residuals = self._shade(greys, weights * trust)
            if gain < 0.02:
                return Fit(warp)
            squares = residuals**2
            variance = (weights * trust * squares).sum() / (weights * trust).sum() + 1e-2
            trust = 1 / (1 + squares / (OUTLIER_SDS**2 * variance))
            pull = _products(self._gradients, self._terms, weights * trust * residuals) / gain
            noise = self._redundancy * variance / gain**2
            hessian = seen * self._hessian + np.diag(noise * self._stiffness)
            downhill = pull.ravel() + noise * self._stiffness * _deformation(warp).ravel()
            step = np.linalg.solve(hessian, downhill).reshape(3, TERMS)
            warp = Warp(warp.coefficients - warp.linear @ step)
            if not warp.strain < 0.7:
                return Fit(Warp.rigid(warp.shift_mm))
            if np.abs(step[:, :4] * (1, 5, 5, 5)).max() < self._settled_mm:
                break
        sd_mm = np.sqrt(noise * np.diag(np.linalg.inv(hessian))[::TERMS].sum())
        core = squares[self._core & ~missing]
        misfit = np.sqrt(core.mean() / variance) if 2 * len(core) > self._core.sum() else np.inf
        whole, context = (self._correlation(greys, w) for w in (weights, weights * ~self._core))
        return Fit(warp, whole, context, seen, float(sd_mm), float(misfit))

    def _shade(self, greys: Floats, weights: Floats) -> tuple[float, Floats]:
        """Fit the template's brightness to the volume's. Return the gain and the residuals."""
        gram = _products(self._shading, self._shading, weights) + 1e-6 * np.eye(5)
        fitted = np.linalg.solve(gram, _products(self._shading, greys[None], weights))
        return float(fitted[4, 0]), greys - combine(
            np.asarray(fitted.T, np.float64), self._shading
        )[0]

    def _correlation(self, greys: Floats, weights: Floats) -> float:
        """Correlate template and greys, with the mean and slope of each taken out."""
        rows = np.vstack([self._shading, greys])
        gram = _products(rows, rows, weights) + 1e-6 * np.eye(6)
        pair = gram[4:, 4:] - gram[4:, :4] @ np.linalg.solve(gram[:4, :4], gram[:4, 4:])
        return float(pair[0, 1] / np.sqrt(max(pair[0, 0] * pair[1, 1], 1.0)))


def _deformation(warp: Warp) -> Floats:
    """Return the coefficients, in the target's frame, that a rigid motion does not explain."""
    deformation = nearest_rotation(warp.linear).T @ warp.coefficients
    deformation[:, 0] = 0
    deformation[:, 1:4] -= np.eye(3)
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
