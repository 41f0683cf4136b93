"""What the reader of each file format provides."""

import os
import threading
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from gzip import BadGzipFile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError, LimitError, SonolockError
from sonolock.core.frame import Vector

Samples = NDArray[Any]  # grey values, of the type that the file stores
Box = tuple[int, int, int, int]  # left, top, right and bottom pixel, inclusive

MAX_FRAME_SAMPLES = 1 << 29


class UnknownSpacingError(InvalidInputError):
    """The file states no spacing that can be trusted."""


class DamagedError(Exception):
    """The file ends early or contradicts its own format. `reading` adds the file's name."""


@dataclass(frozen=True)
class Placement:
    """Where a file says its pixels lie, before flags and checks are applied."""

    spacing_mm: Vector
    origin_mm: Vector = ()
    direction: Vector = ()


class Reader(ABC):
    """One file or folder of grey frames, all of one size."""

    path: Path
    count: int
    size_px: tuple[int, ...]
    times_s: Sequence[float] | None = None  # of every frame, from any starting point
    period_s: float | None = None  # where the file states a rate instead
    invalid: frozenset[int] = frozenset()
    pixel_aspect: float = 1.0  # a pixel's width over its height, where the file states it
    calibrated_regions_px: tuple[Box, ...] = ()
    flipped_axes: tuple[
        int, ...
    ] = ()  # array axes that are read in the reverse of their stored order

    @abstractmethod
    def read(self, start: int) -> Iterator[Samples]:
        """Yield the frames from `start` on, holding one at a time."""

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        """Return the grid that holds at these points, or raise UnknownSpacingError."""
        raise UnknownSpacingError("the format does not store it")

    def frame_of_reference(self, index: int) -> str:
        """Return the DICOM UID of the coordinates in which a volume is placed, or nothing."""
        return ""

    def as_2d_frames(self, insist: bool) -> "Reader":
        """Return a reader that takes a lone volume's slices for frames, if the file allows it.

        Unless the caller insists, it does not allow it when it states the slices' spacing.
        """
        return self

    def name_of(self, index: int) -> str:
        return f"{index:05d}.{'png' if len(self.size_px) == 2 else 'mha'}"


def check_size(path: Path, count: int, size_px: Sequence[int]) -> None:
    """Refuse an empty file, and a header that asks for more memory than any scan needs."""
    if count < 1 or min(size_px) < 1:
        raise InvalidInputError(f"{path} holds no frames")
    if np.prod(size_px, dtype=np.float64) > MAX_FRAME_SAMPLES:
        raise LimitError(
            f"{path} has frames of {format_size(size_px)} pixels; "
            f"the limit is {MAX_FRAME_SAMPLES:,} pixels a frame"
        )


def format_size(values: Sequence[float]) -> str:
    return "x".join(f"{value:g}" for value in values)


def to_grey(samples: Samples) -> Samples:
    """Return the luma of RGB or RGBA samples, in their own type."""
    if samples.dtype == np.uint8:
        import cv2

        return cv2.cvtColor(np.ascontiguousarray(samples), cv2.COLOR_RGB2GRAY)
    return np.asarray(samples[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises about a file into one line that names the file.

    Only a short file, a failed checksum or a DamagedError is called damage. Any other error may
    come from a sound file that uses something we do not support.
    """
    try:
        yield
    except SonolockError:
        raise
    except (DamagedError, EOFError, zlib.error, BadGzipFile) as error:
        raise InvalidInputError(f"{path} is truncated or damaged: {_cause(error)}") from error
    except Exception as error:
        raise InvalidInputError(f"cannot read {path}: {_cause(error)}") from error


@contextmanager
def damage_from(*kinds: type[Exception]) -> Iterator[None]:
    """Report these errors as damage, around a decoder that is known to support the format."""
    try:
        yield
    except kinds as error:
        raise DamagedError(_cause(error)) from error


def _cause(error: Exception) -> str:
    lines = str(getattr(error, "strerror", None) or error).strip().splitlines()
    return lines[-1].strip() if lines else type(error).__name__


_SILENCE = threading.RLock()


@contextmanager
def silenced(native: bool = True) -> Iterator[None]:
    """Discard what a library says beside the exception that it raises.

    `native` also shuts standard error, for every thread, against C code that prints to it.
    """
    with _SILENCE, warnings.catch_warnings(action="ignore"), ExitStack() as restore:
        if native:
            restore.callback(os.close, saved := os.dup(2))
            restore.callback(os.dup2, saved, 2)
            with Path(os.devnull).open("wb") as sink:
                os.dup2(sink.fileno(), 2)
        yield
