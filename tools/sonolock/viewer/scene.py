"""What the page shows at one instant, whatever it comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from sonolock.core.frame import Frame, Geometry, Pixels
from sonolock.core.observation import SeedReport
from sonolock.core.result import Landmark, Result
from sonolock.core.state import Status


class Mode(StrEnum):
    """Where the results come from. Only a live session can show "beam on"."""

    LIVE = "live"
    OFFLINE = "offline"  # a server's session that is working through a file
    FILE = "file"
    RECORDING = "recording"


@dataclass(frozen=True, eq=False)
class Still:
    """An image with what was found in it, so that marks are never drawn on another image."""

    pixels: Pixels
    geometry: Geometry | None  # None while a file's spacing is unknown
    time_s: float = 0.0
    landmarks: Mapping[str, Landmark] = field(default_factory=dict)
    index: int = 0  # in a file

    @classmethod
    def of(cls, frame: Frame, result: Result) -> "Still":
        return cls(frame.pixels, frame.geometry, frame.captured_at_s, result.landmarks)

    @property
    def is_volume(self) -> bool:
        return self.geometry.ndim == 3 if self.geometry else self.pixels.ndim == 3


@dataclass(frozen=True)
class Playback:
    """The position in a file or recording."""

    index: int
    count: int
    time_s: float
    duration_s: float
    playing: bool


@dataclass(frozen=True)
class Scale:
    """A file's spacing and frame rate, as far as they are known."""

    spacing_mm: tuple[float, ...] | None = None
    fps: float | None = None


@dataclass(frozen=True)
class Scene:
    """Everything but the history."""

    mode: Mode
    title: str
    result: Result
    status: Status
    time_s: float  # now, on the history's clock
    still: Still | None = None
    reports: Mapping[str, SeedReport] = field(default_factory=dict)
    playback: Playback | None = None
    utc_s: float | None = None  # of a recording
    early_end: str = ""  # where a recording stops, if that is before its session did
    scale: Scale | None = None  # if the file does not state its own
    notice: str = ""
    busy: bool = False  # a file has not been tracked as far as this yet
