"""Choosing the target among the structures that a file holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sonolock.core.errors import InvalidInputError

EVERY_SEGMENT = "all"
_MOST_LISTED = 60


class ContourError(InvalidInputError):
    """A contour that cannot be used as it is, but can with an option of `library build`."""

    def __init__(self, cause: str, options: str) -> None:
        super().__init__(f"{cause}; {options}")
        self.cause = cause  # for a command without those options


@dataclass(frozen=True)
class Segment:
    """One structure in a file."""

    name: str
    label: float | None  # its value or number; None where every non-zero voxel of the layer is it
    layer: int = 0  # segments that overlap are stored in separate volumes


def choose_segments(path: Path, segments: list[Segment], names: Sequence[str]) -> list[Segment]:
    """Return the segments with these names or label values.

    A file that holds several is refused without names, since their union is seldom what was meant.
    """
    listed = ", ".join(repr(segment.name) for segment in segments[:_MOST_LISTED])
    listed += ", ..." * (len(segments) > _MOST_LISTED)
    if len(segments) > 1 and not names:
        raise InvalidInputError(
            f"the mask {path} holds {len(segments)} segments: {listed}; choose the target "
            f"with --segment NAME, or join them with --segment {EVERY_SEGMENT}"
        )
    chosen: list[Segment] = []
    for wanted in map(str.strip, names):
        found = [s for s in segments if s.name == wanted]
        found = found or [s for s in segments if s.name.casefold() == wanted.casefold()]
        found = found or [s for s in segments if s.label and f"{s.label:.0f}" == wanted]
        if len(found) > 1:
            raise InvalidInputError(f"{path} has two segments {wanted!r}; rename one")
        if segments and not found and wanted != EVERY_SEGMENT:
            raise InvalidInputError(f"{path} has no segment {wanted!r}, only {listed}")
        chosen += found or segments
    return chosen or segments
