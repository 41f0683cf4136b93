"""What a session needs of a tracker, whether of 2D landmarks or of a 3D target."""

from typing import NamedTuple, Protocol

from sonolock.core.frame import Frame
from sonolock.core.observation import Observation


class Request(NamedTuple):
    """A frame for a tracker."""

    frame: Frame
    with_mask: bool = False  # whether a 3D target's mask is wanted
    is_live: bool = False  # whether a quick answer matters more than a complete search


class Tracker(Protocol):
    """Reads no clock: the same frames give the same observations."""

    def update(self, request: Request) -> list[Observation]:
        """Return one observation for each thing that is tracked, in the order of their adding."""

    def close(self) -> None:
        """Free what the tracker holds."""
