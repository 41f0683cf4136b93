"""What a test finds, as plain values: the JSON and the HTML page both show exactly these."""

import math
from dataclasses import dataclass

from sonolock.core.frame import Floats


@dataclass(frozen=True)
class Check:
    """A measurement and its limits. NaN stands for one that could not be made, and fails."""

    name: str
    value: float
    unit: str  # "yes" for a condition, whose value is 1 or 0
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def that(cls, name: str, condition: bool) -> "Check":
        return cls(name, float(condition), "yes", 1, 1)

    @classmethod
    def within(cls, name: str, value: float, unit: str, limit: float) -> "Check":
        return cls(name, value, unit, -limit, limit)

    @property
    def passed(self) -> bool | None:
        """None for a figure that has no limit and is only reported."""
        if math.isinf(self.low) and math.isinf(self.high):
            return None
        return bool(self.low <= self.value <= self.high)


@dataclass(frozen=True)
class FrameCount:
    """How many of the frames that were due at some rate were really there."""

    delivered: int
    due: int
    fps: float

    def percent(self, count: int) -> float:
        """Return a number of frames as a share of those that were due."""
        return 100 * count / self.due if self.due else math.nan

    def check(self, least_percent: float) -> Check:
        name = f"Frames delivered, {self.delivered} of {self.due} due at {self.fps:.3g} Hz"
        return Check(name, self.percent(self.delivered), "%", low=least_percent)


@dataclass(frozen=True, eq=False)
class Line:
    """A series over time."""

    label: str
    times_s: Floats
    values: Floats


@dataclass(frozen=True)
class Panel:
    """One plot."""

    label: str
    lines: tuple[Line, ...]
    limits: tuple[float, ...] = ()  # levels to mark
    spans_s: tuple[tuple[float, float], ...] = ()  # when a fault was present


@dataclass(frozen=True)
class Outcome:
    """One test."""

    method: str = ""
    checks: tuple[Check, ...] = ()
    panels: tuple[Panel, ...] = ()
    notes: tuple[str, ...] = ()
    frames: FrameCount | None = None  # if the test had frames of its own
    error: str = ""  # why it could not be finished
    test: str = ""  # the protocol fills in these two
    title: str = ""

    @property
    def passed(self) -> bool:
        verdicts = {check.passed for check in self.checks}
        return not self.error and True in verdicts and False not in verdicts
