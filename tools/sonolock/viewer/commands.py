"""What the page can ask for."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from sonolock.core.errors import InvalidInputError, NotFoundError
from sonolock.core.frame import Vector
from sonolock.core.settings import Window
from sonolock.core.state import check_name


class FieldError(InvalidInputError):
    """A typed value cannot be used. `field` is the id of its input, which the page names."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(problem)
        self.field = field


@contextmanager
def typed_in(field: str) -> Iterator[None]:
    """Blame a field for any bad input that the block finds."""
    try:
        yield
    except InvalidInputError as error:
        raise FieldError(field, str(error)) from None


class _Strict(BaseModel):
    # The validators are built at the first command, so that the first picture comes sooner.
    model_config = ConfigDict(
        frozen=True, strict=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    page: str = Field("", max_length=64)  # that asks, so that it can tell its edits from others'


class OnPicture(_Strict):
    """A command about the very picture that was clicked."""

    picture: int


class Place(OnPicture):
    """Add or re-seed a landmark."""

    do: Literal["place", "reseed"]
    x_px: float
    y_px: float
    name: str = ""

    def points_among(self, names: Collection[str]) -> dict[str, Vector]:
        """Return the point by its name. Placing never re-seeds, and re-seeding never adds."""
        if self.do == "reseed":
            return {existing(self.name, names): (self.x_px, self.y_px)}
        name = self.name.strip() or next(_free_names(names))
        with typed_in("name"):
            check_name(name)
        if name in names:
            raise FieldError("name", f"there is a landmark {name!r} already; re-seed it, or rename")
        return {name: (self.x_px, self.y_px)}


class Accept(OnPicture):
    """Add suggested landmarks."""

    do: Literal["accept"]
    points_px: tuple[tuple[float, float], ...] = Field(min_length=1, max_length=5)

    def points_among(self, names: Collection[str]) -> dict[str, Vector]:
        return dict(zip(_free_names(names), self.points_px, strict=False))


class PickTarget(OnPicture):
    """Make a ball in a volume the 3D target."""

    do: Literal["target"]
    centre_px: tuple[float, float, float]
    radius_mm: float


class Suggest(_Strict):
    do: Literal["suggest"]


class Remove(_Strict):
    do: Literal["remove"]
    name: str


class SetWindow(_Strict):
    """A limit of None leaves that side open. With no limit at all the window is cleared."""

    do: Literal["window"]
    low_mm: tuple[float | None, ...]
    high_mm: tuple[float | None, ...]

    def window(self) -> Window | None:
        if all(mm is None for mm in (*self.low_mm, *self.high_mm)):
            return None
        lows_mm = tuple(-math.inf if mm is None else mm for mm in self.low_mm)
        highs_mm = tuple(math.inf if mm is None else mm for mm in self.high_mm)
        for axis, (low_mm, high_mm) in enumerate(zip(lows_mm, highs_mm, strict=False)):
            if low_mm >= high_mm:
                problem = f"{low_mm:g} mm must be below the high limit, {high_mm:g} mm"
                raise FieldError(f"low-{axis}", problem)
        return Window(lows_mm, highs_mm)


class Zero(_Strict):
    do: Literal["zero"]
    duration_s: float


class Arm(_Strict):
    do: Literal["arm"]
    epoch: str  # as text, since it may not fit a JavaScript number
    revision: int = Field(ge=0, lt=2**53)


class Disarm(_Strict):
    do: Literal["disarm"]


class Choose(_Strict):
    """Watch another session of the server."""

    do: Literal["choose"]
    session: str


class Play(_Strict):
    do: Literal["play", "pause"]


class Seek(_Strict):
    do: Literal["seek"]
    index: int


class SetScale(_Strict):
    """None keeps the value that is in force. One spacing stands for every axis."""

    do: Literal["scale"]
    spacing_mm: tuple[float, ...] | None
    fps: float | None


# The web server makes these two, so that no page ever names a path.
@dataclass(frozen=True)
class Save:
    """Write a file for the page to download. It is applied again until the file is there."""

    do: Literal["snapshot", "tracks"]
    path: Path


@dataclass(frozen=True)
class Load:
    """Restore the snapshot that the page has sent."""

    path: Path
    page: str = ""
    do: Literal["load"] = "load"


_Edit = Place | Accept | PickTarget | Suggest | Remove | SetWindow | Zero | SetScale
_Sent = _Edit | Arm | Disarm | Choose | Play | Seek
Command = _Sent | Save | Load
_SENT: TypeAdapter[_Sent] = TypeAdapter(
    Annotated[_Sent, Field(discriminator="do")], config=ConfigDict(defer_build=True)
)


def parse_command(body: bytes | str) -> Command:
    try:
        return _SENT.validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the command"
        raise InvalidInputError(f"{where}: {first['msg']}") from None


def existing(name: str, names: Collection[str]) -> str:
    if name not in names:
        raise NotFoundError(f"there is no landmark {name!r} any more")
    return name


def _free_names(names: Collection[str]) -> Iterator[str]:
    return (f"L{n}" for n in count(1) if f"L{n}" not in names)
