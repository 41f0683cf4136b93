"""What is known of a frame before it is tracked."""

from dataclasses import dataclass

from sonolock.core.frame import Frame
from sonolock.core.observation import Observation
from sonolock.core.result import HoldReason
from sonolock.core.tracker import Request, Tracker
from sonolock.session.timeline import Arrival, Timing


@dataclass(slots=True)
class Screening:
    """Unless the frame was refused, update `tracker` with `request`. Then call `Session.decide`."""

    frame: Frame  # as it came; the request's frame has a time that never steps
    arrival: Arrival
    timing: Timing
    request: Request
    tracker: Tracker | None = None  # None if there is nothing to track, or the frame was refused
    refusal: HoldReason | None = None
    detail: str = ""

    def observe(self) -> list[Observation]:
        """Update the tracker here and now, for a caller that shares no launch."""
        return self.tracker.update(self.request) if self.tracker else []
