"""What the page can ask for."""

import math
from collections.abc import Collection
from itertools import count
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from sonolock.core.errors import InvalidInputError, NotFoundError
from sonolock.core.settings import Window
from sonolock.core.state import check_name


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)


class Place(_Strict):
    """Add or re-seed a landmark, on the very picture that was clicked."""

    do: Literal["place", "reseed"]
    picture: int
    x_px: float
    y_px: float
    name: str = ""

    def name_among(self, names: Collection[str]) -> str:
        """Return the landmark's name. Placing never re-seeds, and re-seeding never adds."""
        if self.do == "reseed":
            return existing(self.name, names)
        name = self.name.strip() or next(f"L{n}" for n in count(1) if f"L{n}" not in names)
        check_name(name)
        if name in names:
            raise InvalidInputError(f"there is a landmark {name!r} already; re-seed it, or rename")
        return name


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
        return Window(
            tuple(-math.inf if mm is None else mm for mm in self.low_mm),
            tuple(math.inf if mm is None else mm for mm in self.high_mm),
        )


class Zero(_Strict):
    do: Literal["zero"]
    duration_s: float


class Arm(_Strict):
    do: Literal["arm"]
    epoch: str  # as text, since it may not fit a JavaScript number
    revision: int = Field(ge=0, lt=2**53)


class Disarm(_Strict):
    do: Literal["disarm"]


class Play(_Strict):
    do: Literal["play", "pause"]


class Seek(_Strict):
    do: Literal["seek"]
    index: int


class SetScale(_Strict):
    """None leaves a value to the file."""

    do: Literal["scale"]
    spacing_mm: tuple[float, ...] | None
    fps: float | None


Command = Place | Remove | SetWindow | Zero | Arm | Disarm | Play | Seek | SetScale
_COMMAND: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="do")])


def parse_command(body: bytes) -> Command:
    try:
        return _COMMAND.validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the command"
        raise InvalidInputError(f"{where}: {first['msg']}") from None


def existing(name: str, names: Collection[str]) -> str:
    if name not in names:
        raise NotFoundError(f"there is no landmark {name!r} any more")
    return name
