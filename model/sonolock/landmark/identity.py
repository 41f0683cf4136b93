"""The probability that a peak is the landmark.

Each peak gets a weighted sum of its evidence. The sums compete with each other, and with a zero
that stands for "none of these", in a softmax. Training fits the weights to phantom scenes with
known truth, so that the result is a calibrated probability.
"""

import math
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from sonolock.core.frame import Vector
from sonolock.core.tracker import Expectation

_SEARCH_AREA_MM2 = 50.0**2  # a peak about which nothing is known could be anywhere in this
_VAGUEST_MM = 12.0  # a vaguer expectation is no opinion at all
_MISLEADING = 0.01  # how often an expectation is quite wrong, as the path's is after a cough


class Clues(NamedTuple):
    """The evidence about one peak. Those of place are zero if their source has no opinion."""

    constant: float
    score: float
    presence: float  # the narrow head's score: whether the vessel itself is there
    lead: float  # of its score over that of any other structure that was found
    rivalry: float  # by how much a known look-alike could outscore it
    surveyed: float  # 1 if everything round about has been searched too
    # How much likelier its place is than any other, as logarithms, according to:
    path: float  # the landmark's last position and velocity
    travel: float  # everywhere that it has been
    scene: float  # the tissue round it
    others: float  # the other landmarks
    objection: float  # the scene's again, if negative: it rules places out better than in


def support(position_mm: complex, expected: Expectation) -> float:
    """Return the log likelihood ratio of a peak's position, against its being anywhere.

    The errors follow Student's t with four degrees of freedom, since tissue is seldom Gaussian.
    """
    if expected.sigma_mm >= _VAGUEST_MM:
        return 0.0
    variance_mm2 = expected.sigma_mm**2
    density = (1 + abs(position_mm - expected.mm) ** 2 / (4 * variance_mm2)) ** -3 / (
        2 * math.pi * variance_mm2
    )
    return math.log(_MISLEADING + density * _SEARCH_AREA_MM2)


def probabilities(candidates: Sequence[Clues], weights: Vector) -> list[float]:
    odds = [math.exp(min(sum(map(mul, clues, weights)), 50.0)) for clues in candidates]
    total = 1 + sum(odds)
    return [one / total for one in odds]
