"""What a session is told about its stream, its geometry in the room and its gate."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.core.words import Word

SILENT_PERIODS = 3  # this many frame periods without a frame are silence


class Purpose(Word):
    """What a session is for. Only a live one can allow the beam."""

    OFFLINE = "offline"  # files: lockstep, nothing dropped, no frame is ever late
    LIVE = "live"


@dataclass(frozen=True)
class Window:
    """Signed limits of the target's displacement. An infinite limit leaves that side open.

    The axes are the room's three if the session has a calibration, and otherwise the image's.
    """

    low_mm: Vector
    high_mm: Vector

    def __post_init__(self) -> None:
        if len(self.low_mm) not in (2, 3) or len(self.low_mm) != len(self.high_mm):
            raise InvalidInputError("a window needs a low and a high limit on each of 2 or 3 axes")
        if not all(low < high for low, high in zip(self.low_mm, self.high_mm, strict=True)):
            raise InvalidInputError(
                f"each low limit {self.low_mm} must be below its high limit {self.high_mm}"
            )
        if np.isinf([self.low_mm, self.high_mm]).all():
            raise InvalidInputError("a window needs at least one finite limit")


@dataclass(frozen=True)
class Calibration:
    """Rigid 4x4 transforms in mm, each as 16 values row by row. Room axes are IEC 61217."""

    image_to_probe: Vector  # from the image's millimetres; a 2D image lies at z = 0
    probe_to_room: Vector = ()  # empty: each frame must bring its own pose
    max_pose_age_s: float = 0.1

    def __post_init__(self) -> None:
        for name in ("image_to_probe", "probe_to_room"):
            values = tuple(np.asarray(getattr(self, name), np.float64).ravel().tolist())
            object.__setattr__(self, name, values)
            if (values or name == "image_to_probe") and not is_rigid(values):
                raise InvalidInputError(
                    f"{name} must be a rigid 4x4 transform in mm, row by row: "
                    "no scale or shear, and a last row of 0 0 0 1"
                )
        _check_range(self, max_pose_age_s=(0.001, 10))


def is_rigid(transform: ArrayLike) -> bool:
    """Whether 16 values are a 4x4 transform that keeps distances."""
    values = np.asarray(transform, np.float64)
    if values.size != 16 or not np.abs(values).max() < 1e5:
        return False
    matrix = values.reshape(4, 4)
    skew = np.abs(matrix[:3, :3] @ matrix[:3, :3].T - np.eye(3)).max()
    return bool(skew < 0.01 and np.abs(matrix[3] - (0, 0, 0, 1)).max() < 1e-6)


@dataclass(frozen=True)
class SessionSettings:
    """Everything that a session's owner chooses. With the defaults the beam is held."""

    purpose: Purpose = Purpose.OFFLINE
    frame_period_s: float = 0.05
    max_age_s: float = 0.25  # of a result, the scanner's delay included
    scanner_delay_s: float = 0.0  # from the echo to the frame's capture time
    horizon_s: float = 0.0  # from the capture time; 0 turns prediction off
    calibration: Calibration | None = None
    window: Window | None = None
    quorum: int = 0  # landmarks that must be tracking and agree; 0 means all
    agreement_mm: float = 3.0  # how far two landmarks' displacements may differ
    dwell_s: float = 0.2  # how long all must be well before the beam comes back
    out_of_tolerance_s: float = 0.0  # how long the beam may stay on outside the window
    frozen_after_s: float = 0.25
    latch_after_s: float = 3.0  # a fault that lasts longer disarms the session
    still_phantom: bool = False  # gate without a breath; never for a patient
    breath_hold: bool = False  # the beam needs a steady target as well as one in the window
    steady_s: float = 4.0  # how long a breath-hold must have lasted; longer than a rest at exhale
    steady_mm: float = 1.0  # how far the target may stray from where its breath-hold began

    def __post_init__(self) -> None:
        if self.purpose not in tuple(Purpose):
            raise InvalidInputError(f"purpose must be 'offline' or 'live', not {self.purpose!r}")
        object.__setattr__(self, "purpose", Purpose(self.purpose))
        _check_range(
            self,
            frame_period_s=(0.001, 60),
            max_age_s=(0.001, 10),
            scanner_delay_s=(0, 1),
            horizon_s=(0, 1),
            quorum=(0, 1000),
            agreement_mm=(0.1, 50),
            dwell_s=(0, 60),
            out_of_tolerance_s=(0, 10),
            frozen_after_s=(0.001, 10),
            latch_after_s=(0.001, 60),
            steady_s=(0.5, 20),
            steady_mm=(0.1, 10),
        )
        gates = self.purpose is Purpose.LIVE and self.window
        if gates and self.max_age_s <= self.scanner_delay_s + self.frame_period_s:
            raise InvalidInputError(
                "max_age_s must exceed scanner_delay_s plus frame_period_s, "
                "or every result would expire before the next"
            )
        if self.calibration and self.window and len(self.window.low_mm) != 3:
            raise InvalidInputError("with a calibration the window needs the room's three axes")

    @property
    def probe_may_move(self) -> bool:
        """Whether the whole picture may shift, as with a tracked probe or a moved phantom."""
        return self.still_phantom or bool(self.calibration and not self.calibration.probe_to_room)


class Settings(TypedDict, total=False):
    """The fields of `SessionSettings` that can change, as keyword arguments."""

    frame_period_s: float
    max_age_s: float
    scanner_delay_s: float
    horizon_s: float
    calibration: Calibration | None
    window: Window | None
    quorum: int
    agreement_mm: float
    dwell_s: float
    out_of_tolerance_s: float
    frozen_after_s: float
    latch_after_s: float
    still_phantom: bool
    breath_hold: bool
    steady_s: float
    steady_mm: float


def changed(settings: SessionSettings, changes: Settings) -> SessionSettings:
    """Return the settings with some of them replaced, and checked."""
    if unknown := changes.keys() - Settings.__annotations__.keys():
        raise TypeError(f"{min(unknown)!r} is not a setting that can be changed")
    return replace(settings, **changes)


def _check_range(settings: object, **ranges: tuple[float, float]) -> None:
    for name, (low, high) in ranges.items():
        value = getattr(settings, name)
        if not low <= value <= high:
            raise InvalidInputError(f"{name} must be from {low} to {high}, not {value}")
