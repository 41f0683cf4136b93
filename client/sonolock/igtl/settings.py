"""What a bridge is told about its scanner, its clients and its session."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sonolock.core.frame import Vector
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.core.state import Reference
from sonolock.igtl.calibration import ProbeCalibration


@dataclass(frozen=True)
class BridgeSettings:
    scanner: str = "127.0.0.1:18944"
    image_name: str | None = None  # by default the first IMAGE device heard
    pose_name: str | None = None  # the TRANSFORM from the probe to the room
    calibration: ProbeCalibration | None = None  # becomes the session's once the grid is known
    spacing_mm: Vector | None = None  # one value or one per axis; overrides the scanner's
    fps: float | None = None  # by default measured on the first frames
    assume_lps: bool = False  # whatever the volumes' header says

    listen: str = "127.0.0.1:18945"
    listen_images: str | None = None
    allow_insecure: bool = False  # listen beyond loopback
    remote_control: bool = False  # take landmarks and commands from other computers

    session: SessionSettings = field(default_factory=lambda: SessionSettings(purpose=Purpose.LIVE))
    session_id: str | None = None
    landmarks_px: Mapping[str, Vector] = field(default_factory=dict)  # on the first frame
    chooses_landmarks: bool = False  # from the first breaths, in place of those
    library: bytes = b""
    snapshot: bytes = b""  # of another day, in place of landmarks and a reference
    save_snapshot: Path | None = None  # written when the bridge stops
    reference: Reference | None = None
    confirm_grid: bool = False  # the user vouches for the grid of a reference that names none
