"""What the page shows at one instant, whatever it comes from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Frame, Geometry, Pixels, Vector
from sonolock.core.observation import SeedReport
from sonolock.core.result import Landmark, Result
from sonolock.core.state import Status

if TYPE_CHECKING:  # A recording needs neither file readers nor a tracker, which are slow to import.
    from sonolock.sources.reader import Box
    from sonolock.viewer.survey import Survey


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
    epoch: int = 0  # of a session
    suggested_px: Mapping[int, Vector] = field(default_factory=dict)  # by rank

    @classmethod
    def of(cls, frame: Frame, result: Result) -> Still:
        time_s, landmarks = frame.captured_at_s, result.landmarks
        return cls(frame.pixels, frame.geometry, time_s, landmarks, epoch=result.epoch)

    @property
    def frame(self) -> Frame:
        if self.geometry is None:
            raise PreconditionError("that picture had no pixel size yet; click again")
        return Frame(self.pixels, self.geometry, self.time_s)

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
class Placed:
    """Where and when a file's landmark was placed or re-seeded."""

    name: str
    index: int
    point_px: Vector


@dataclass(frozen=True)
class Listed:
    """One of a server's sessions."""

    id: str
    opened_by: str
    is_fed: bool
    is_armed: bool
    landmarks: int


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
    survey: Survey | None = None
    surveyed_s: float | None = None  # of breathing, while a live survey is under way
    # Of a file.
    placed: tuple[Placed, ...] = ()
    tracked: int = 0  # frames
    regions_px: tuple[Box, ...] = ()  # outside which no landmark can be placed
    # Of a server.
    session_id: str | None = None  # empty until one is chosen
    sessions: tuple[Listed, ...] = ()
    pages: Mapping[int, str] = field(default_factory=dict)  # that made changes, by revision
