"""A session's state, as it is shown, exported and restored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sonolock.core.errors import InvalidInputError, PreconditionError
from sonolock.core.frame import Frame, Geometry, Vector
from sonolock.core.plan import View
from sonolock.core.result import HoldReason
from sonolock.core.settings import SessionSettings
from sonolock.core.words import Word

TARGET_NAME = "target"  # a 3D target's name among a result's landmarks
MAX_NAME_LENGTH = 64
SAME_POINT_MM = 1.5  # two clicks on one vessel differ by no more than this


def check_name(name: str) -> None:
    """Refuse a landmark's name that could not be shown on one line."""
    if not (name.strip() and len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise InvalidInputError(
            f"a landmark's name is 1 to {MAX_NAME_LENGTH} printable characters, "
            f"not {name[: MAX_NAME_LENGTH + 1]!r}"
        )


def check_point(name: str, point_px: Vector, geometry: Geometry) -> None:
    """Refuse a landmark that has a bad name, or is not on a 2D frame."""
    check_name(name)
    if geometry.ndim != 2 or len(point_px) != 2:
        raise InvalidInputError("a landmark is a point x, y on a 2D frame; a volume needs a target")
    if not geometry.contains(point_px):
        width, height = geometry.size_px
        raise InvalidInputError(
            f"landmark {name!r} at {point_px[0]:g},{point_px[1]:g} "
            f"is outside the {width}x{height} image"
        )


def check_points(points_px: Mapping[str, Vector], geometry: Geometry) -> None:
    """Check the landmarks of one frame together, so that one bad point adds none."""
    earlier: dict[str, Vector] = {}
    for name, point_px in points_px.items():
        check_point(name, point_px, geometry)
        point_mm = geometry.point_to_mm(point_px)
        for other, other_mm in earlier.items():
            if math.dist(point_mm, other_mm) <= SAME_POINT_MM:
                raise same_point_error(name, other)
        earlier[name] = point_mm


def same_point_error(name: str, other: str) -> InvalidInputError:
    return InvalidInputError(
        f"landmark {name!r} is on the same point as {other!r}, which would count one vessel twice; "
        f"choose another vessel, or re-seed {other!r}"
    )


@dataclass(frozen=True)
class Reference:
    """Where each landmark is when the target's displacement is zero.

    Positions in the image's frame mean something only on the grid on which they were measured,
    because a change of depth or zoom moves that frame. Positions in the room need no grid.
    """

    positions_mm: Mapping[str, Vector]
    in_room: bool = False  # otherwise in the image's physical frame
    geometry: Geometry | None = None

    def __post_init__(self) -> None:
        lengths = {len(position) for position in self.positions_mm.values()}
        if lengths not in (({3},) if self.in_room else ({2}, {3})):
            raise InvalidInputError(
                "a reference needs one or more positions, all of 2 or all of 3 axes (3 in the room)"
            )
        for name, position in self.positions_mm.items():
            check_name(name)
            if not math.hypot(*position) < 1e6:
                raise InvalidInputError(f"the reference of {name!r} is not a position: {position}")


@dataclass(frozen=True)
class Seed:
    """A frame and the points that were chosen on it, by name."""

    frame: Frame
    points_px: Mapping[str, Vector]


@dataclass(frozen=True)
class Snapshot:
    """What another server needs to carry a session on."""

    settings: SessionSettings
    seeds: tuple[Seed, ...] = ()
    library: bytes = b""  # of a 3D target
    reference: Reference | None = None
    geometry: Geometry | None = None  # for which the reference and the calibration were made
    view: View | None = None  # what another day is compared with

    def with_settings(self, today: SessionSettings) -> "Snapshot":
        """Return it for loading into an open session, unless that would gate in another way."""
        if not (self.seeds or self.library):
            raise InvalidInputError("the snapshot has nothing to track")
        if self.settings.breath_hold and not today.breath_hold:
            raise PreconditionError(
                "the snapshot is a plan for breath-hold, and this session gates in free breathing: "
                "start the feeder in breath-hold mode first"
            )
        return replace(self, settings=today)

    def parts(self) -> list["Snapshot"]:
        """Split it into steps of one landmark each, between which a server can track frames."""
        bare = Snapshot(self.settings, geometry=self.geometry)
        parts = [
            replace(bare, seeds=(Seed(seed.frame, {name: point_px}),))
            for seed in self.seeds
            for name, point_px in seed.points_px.items()
        ]
        return [*parts, replace(self, seeds=())]


class Subject(Word):
    """The part of a session that a change is about."""

    ARMING = "arming"  # it was opened, closed or disarmed, and its set-up is as it was
    LANDMARKS = "landmarks"
    REFERENCE = "reference"
    WINDOW = "window"  # perhaps with other settings
    SETTINGS = "settings"


@dataclass(frozen=True)
class Change:
    """An edit, or the session's disarming itself."""

    revision: int  # that it led to
    subject: Subject
    what: str  # in words
    author: str = ""  # empty if the session did it
    reasons: tuple[HoldReason, ...] = ()  # why the beam was being held just before


@dataclass(frozen=True)
class Status:
    """A session between frames."""

    settings: SessionSettings
    epoch: int = 0
    revision: int = 0
    armed: bool = False
    landmarks: tuple[str, ...] = ()
    reference: Reference | None = None
    armed_s: float = 0.0  # time spent armed; the duty cycle is beam_on_s / armed_s
    beam_on_s: float = 0.0
    # Since the last Arm: the change that disarmed the session, and then the latest few.
    changes: tuple[Change, ...] = ()
