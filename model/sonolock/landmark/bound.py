"""The 95% error bound, from how much the landmark's look has changed and how the scene disagrees.

Both signs are averaged. One frame's are noisy, and a bound that jumped with them would hold the
beam for nothing, whereas errors come from changes in the tissue, which last.

The fit is made on the phantom, where a vessel's centre is exact. On a scan, nobody can say where a
landmark is to better than about a pixel, so one pixel is added in quadrature.
"""

import math
from operator import mul
from typing import NamedTuple

from sonolock.core.frame import Vector
from sonolock.core.tracker import Expectation
from sonolock.landmark.peaks import Peak

_CHANGE_AVERAGING_S = 0.7
_MISS_AVERAGING_S = 4.0  # a breath
_FIRST_CHANGE = 0.15  # what a typical frame shows, until this landmark has shown its own
_FIRST_MISS_MM = 0.7
_WILDEST_MISS_MM = 3.0  # beyond this, the miss is a matter for the landmark's identity
_SCENE_SIGMAS = 2.0


class Signs(NamedTuple):
    """The logarithm of the bound is a weighted sum of these. Training fits the weights."""

    constant: float
    change: float  # log of how far the narrow head's score has fallen since the seed frame
    miss: float  # log of the typical distance in mm to where the scene expected the landmark


class ErrorBound:
    """One landmark's bound."""

    def __init__(self, weights: Vector, pixel_mm: float) -> None:
        self._weights, self._pixel_mm = weights, pixel_mm
        self._miss_mm2 = _FIRST_MISS_MM**2
        self.signs = Signs(1.0, math.log(_FIRST_CHANGE), math.log(_FIRST_MISS_MM))

    def update(self, peak: Peak, miss: Expectation | None, gap_s: float) -> float:
        """Return the bound in mm. `miss` is the scene's latest disagreement, if it has a view."""
        change = math.log(max(1 - peak.core_score, 0) + 0.03)
        change += (self.signs.change - change) * math.exp(-gap_s / _CHANGE_AVERAGING_S)
        if miss and miss.sigma_mm < _WILDEST_MISS_MM:
            rate = min(gap_s / _MISS_AVERAGING_S, 0.2)
            self._miss_mm2 += rate * (min(abs(miss.mm), _WILDEST_MISS_MM) ** 2 - self._miss_mm2)
        self.signs = Signs(1.0, change, math.log(self._miss_mm2 + 0.01) / 2)
        fitted_mm = math.exp(min(sum(map(mul, self._weights, self.signs)), 5.0))
        return max(math.hypot(fitted_mm, self._pixel_mm), unexplained_mm(miss))


def unexplained_mm(miss: Expectation | None) -> float:
    """Return the part of a disagreement that the scene's own error cannot explain.

    That part may be the tracker's, as when it sticks to calipers, and so it counts at once.
    """
    return abs(miss.mm) - _SCENE_SIGMAS * miss.sigma_mm if miss else 0.0
