"""What is known of one frame before it is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sonolock.core.frame import Frame
from sonolock.core.observation import Observation
from sonolock.core.result import HoldReason
from sonolock.session.timeline import Arrival, Timing


@dataclass(slots=True)
class Measurement:
    """The trackers' word on a frame. `Session.conclude` turns it into a result."""

    frame: Frame
    arrival: Arrival
    timing: Timing
    time_s: float  # the capture time, continuous across steps of the feeder's clock
    faults: set[HoldReason]
    tracked: bool = False  # otherwise the frame was refused
    seen: Mapping[str, Observation] = field(default_factory=dict)
    old_points: Mapping[str, Observation] = field(default_factory=dict)  # of re-seeded landmarks
    detail: str = ""
