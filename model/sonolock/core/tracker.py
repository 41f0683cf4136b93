"""What a session needs of a tracker, whether of 2D landmarks or of a 3D target."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from sonolock.core.frame import Frame
from sonolock.core.observation import Observation


class Expectation(NamedTuple):
    """A point, as x + iy in mm along the image's axes, and its standard deviation."""

    mm: complex
    sigma_mm: float


class Surroundings(Protocol):
    """What the rest of the image says about a landmark, if anything. A key stands for a track."""

    def expect(self, key: Hashable) -> Expectation | None:
        """Return where it should be in this frame, from the first pixel. This takes some time."""

    def last_miss(self, key: Hashable) -> Expectation | None:
        """Return the way from where it was tracked to where it should have been, when last seen."""


class Request(NamedTuple):
    """A frame for a tracker."""

    frame: Frame
    with_mask: bool = False  # whether a 3D target's mask is wanted
    is_live: bool = False  # whether a quick answer matters more than a complete search
    surroundings: Surroundings | None = None


class Tracker(Protocol):
    """Reads no clock: the same frames give the same observations."""

    def update(self, request: Request) -> list[Observation]:
        """Return one observation for each thing that is tracked, in the order of their adding."""

    def close(self) -> None:
        """Free what the tracker holds."""
