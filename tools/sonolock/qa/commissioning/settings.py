"""What is tested, for how long, and what passes."""

import math
from dataclasses import asdict, dataclass, field

from sonolock.core.errors import InvalidInputError

TESTS = ("static", "latency", "dynamic", "margin", "interruption", "faults", "clinical")
QUICK_TRACE_S = 10.0


@dataclass(frozen=True)
class Tolerances:
    """The limits of the checks."""

    mean_mm: float = 1.0  # of each axis's signed error
    sd_mm: float = 1.0
    scale_percent: float = 5.0
    available_percent: float = 95.0
    latency_ms: float = 500.0  # the outside delay included
    hold_ms: float = 500.0
    recover_ms: float = 1500.0
    margin_mm: float = 3.0
    d98_percent: float = 95.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            most = {"mm": 100, "percent": 100, "ms": 5000}[name.rpartition("_")[2]]
            if not 0 < value <= most:
                raise InvalidInputError(
                    f"the tolerance {name} must be above 0 and at most {most}, not {value:g}"
                )


@dataclass(frozen=True)
class Protocol:
    """The site's scanner and gate, as far as the tests imitate them."""

    quick: bool = False
    size_px: tuple[int, int] = (640, 480)
    spacing_mm: float = 0.3
    fps: float = 20.0
    max_age_ms: float = 250.0
    outside_delay_ms: float = 200.0  # the scanner's and the beam's, which no test here can see
    trace_s: float = 60.0
    interrupt_mm: float = 3.0
    interrupt_s: float = 5.0
    target_mm: float = 30.0  # the diameter of the target whose dose is found
    tolerances: Tolerances = field(default_factory=Tolerances)

    def __post_init__(self) -> None:
        ranges = {
            "fps": (4, 120),
            "max_age_ms": (10, 10_000),
            "outside_delay_ms": (0, 1000),
            "trace_s": (4, 3600),
            "interrupt_mm": (2, 10),
            "interrupt_s": (0, 10),
            "target_mm": (5, 200),
        }
        for name, (low, high) in ranges.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise InvalidInputError(f"{name} must be from {low} to {high}, not {value:g}")
        if self.max_age_ms <= 1000 * self.period_s:
            raise InvalidInputError(f"max_age_ms must be longer than a frame at {self.fps:g} Hz")
        if not (min(self.extent_mm) >= 100 and math.prod(self.size_px) <= 1920 * 1080):
            raise InvalidInputError(
                "the phantom's image must span 100 mm or more each way, in at most 1920x1080 pixels"
            )

    @property
    def period_s(self) -> float:
        return 1 / self.fps

    @property
    def extent_mm(self) -> tuple[float, ...]:
        return tuple(px * self.spacing_mm for px in self.size_px)
