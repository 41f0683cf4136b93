"""A file's images by number, and the spacing and rate at which they are tracked."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Pixels, Vector
from sonolock.sources import Source, open_source
from sonolock.sources.reader import Box
from sonolock.viewer.commands import FieldError, SetScale
from sonolock.viewer.scene import Scale

PREVIEW_FPS = 10.0  # at which a file of unknown timing is played; it cannot be tracked
_SKIP_FRAMES = 8  # reading past these few is quicker than seeking


class Footage:
    """`given` overrides what the file says. The landmarks' points choose a DICOM region."""

    def __init__(self, path: Path, given: Scale, points_px: Sequence[Vector] = ()) -> None:
        self.path, self.given = path, given
        self.source = source = open_source(path, given.spacing_mm, given.fps, points_px)
        self.count, self.ndim = source.info.frames, len(source.info.size_px)
        self.scale = Scale(source.info.spacing_mm, source.info.fps)
        self._heads = [_Head(source), _Head(source)]

    def for_points(self, points_px: Sequence[Vector]) -> "Footage":
        """A DICOM image's spacing is that of the region in which the landmarks lie."""
        return Footage(self.path, self.given, points_px) if self.regions_px else self

    def rescaled(self, typed: SetScale, points_px: Sequence[Vector]) -> "Footage":
        if typed.fps is not None and typed.fps <= 0:
            raise FieldError("fps", f"it must be more than 0, not {typed.fps:g}")
        given = Scale(typed.spacing_mm or self.given.spacing_mm, typed.fps or self.given.fps)
        if given.spacing_mm and len(given.spacing_mm) not in (1, self.ndim):
            raise FieldError("spacing-0", "give one size for all axes, or one for each")
        try:
            return Footage(self.path, given, points_px)
        except InvalidInputError as error:
            raise FieldError("spacing-0", _without_options(error)) from None

    @property
    def regions_px(self) -> tuple[Box, ...]:
        """Where a landmark must lie for the file's own spacing to hold. Empty means anywhere."""
        return () if self.given.spacing_mm else self.source.calibrated_regions_px

    @property
    def lack(self) -> FieldError | None:
        """What must be given before the file can be tracked."""
        if not self.scale.spacing_mm:
            cause = _without_options(self.source.info.spacing_problem).replace(
                f" of {self.path}", ""
            )
            remedy = "click inside the region to track, or " if self.regions_px else ""
            return FieldError("spacing-0", f"{cause}; {remedy}type it under the image")
        if not self.scale.fps and self.count > 1:
            return FieldError("fps", "the file states no frame rate; type it under the image")
        return None

    def check_trackable(self) -> None:
        if lack := self.lack:
            raise lack

    def check_seed(self, index: int, point_px: Vector) -> None:
        if index in self.source.info.invalid_frames:
            raise InvalidInputError(f"frame {index} is marked invalid; choose another")
        (x, y), boxes = point_px, self.regions_px
        if boxes and not any(a <= x <= c and b <= y <= d for a, b, c, d in boxes):
            raise InvalidInputError(
                "that point is outside the calibrated region; click inside the dashed outline"
            )

    def time_of(self, index: int) -> float:
        return self.source.time_of(index) if self.scale.fps else index / PREVIEW_FPS

    def leading_to(self, index: int, span_s: float) -> range:
        """Return the frames of the seconds that end with one."""
        first = bisect_left(range(index), self.time_of(index) - span_s, key=self.time_of)
        return range(first, index + 1)

    def pixels(self, index: int) -> Pixels:
        """Read with one of two heads, since the screen and the tracker are often far apart."""
        head = min(reversed(self._heads), key=lambda head: head.frames_to(index))
        self._heads.sort(key=lambda other: other is not head)
        return head.read(index)

    def frame(self, index: int) -> Frame:
        return Frame(self.pixels(index), self.source.geometry, self.source.time_of(index))


def _without_options(problem: object) -> str:
    """Cut off a source's advice to give an option, which is of no use on a page."""
    return str(problem).partition("; give ")[0]


class _Head:
    """Reads a file's images by number, and seeks only when it has to."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._images: Iterator[Pixels] = iter(())
        self._latest: tuple[int, Pixels] | None = None

    def frames_to(self, index: int) -> float:
        """Return how many must be read to reach a frame, or infinity if it is quicker to seek."""
        ahead = index - self._latest[0] if self._latest else -1
        return ahead if 0 <= ahead <= _SKIP_FRAMES else math.inf

    def read(self, index: int) -> Pixels:
        latest = self._latest if self.frames_to(index) < math.inf else None
        self._latest = None  # a failure leaves the iterator unusable
        if latest is None:
            self._images = self._source.images(index)
            latest = index, self._next(index)
        while latest[0] < index:
            latest = latest[0] + 1, self._next(index)
        self._latest = latest
        return latest[1]

    def _next(self, index: int) -> Pixels:
        if (pixels := next(self._images, None)) is None:
            raise InvalidInputError(f"{self._source.path} ends before frame {index}")
        return pixels
