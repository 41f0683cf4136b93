"""Folders with one file per frame."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.sources.reader import Placement, Reader, Samples


class FolderReader(Reader):
    """Files of one frame each, in the given order and on one grid."""

    def __init__(
        self, folder: Path, files: Sequence[Path], open_file: Callable[[Path], Reader]
    ) -> None:
        self.path, self.count = folder, len(files)
        self._files, self._open_file = files, open_file
        self._first = self._open(files[0])
        self.size_px = self._first.size_px
        self.pixel_aspect, self.flipped_axes = self._first.pixel_aspect, self._first.flipped_axes
        self.calibrated_regions_px = self._first.calibrated_regions_px

    def placement(self, landmarks_px: Sequence[Vector]) -> Placement:
        return self._first.placement(landmarks_px)

    def frame_of_reference(self, index: int) -> str:
        return self._open(self._files[index]).frame_of_reference(0)

    def name_of(self, index: int) -> str:
        return self._files[index].name

    def read(self, start: int) -> Iterator[Samples]:
        for file in self._files[start:]:
            reader = self._open(file)
            if len(reader.size_px) == 3 == len(self.size_px):
                self._check_grid(reader)
            yield from reader.read(0)

    def _open(self, file: Path) -> Reader:
        reader = self._open_file(file)
        if reader.count != 1:
            raise InvalidInputError(
                f"{file} holds {reader.count} frames of its own, so its folder is not one "
                "sequence; name the file to read"
            )
        return reader

    def _check_grid(self, reader: Reader) -> None:
        if reader.path.suffix.lower() == ".npy":
            return
        first, this = (vars(r.placement(())) for r in (self._first, reader))
        for field in first:
            if not np.allclose(first[field], this[field], atol=1e-3):
                raise InvalidInputError(
                    f"{reader.path} lies on another grid than {self._first.path.name}: "
                    f"its {field} is {this[field]}, not {first[field]}"
                )


def one_series(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Return a folder's frames in natural order, without strays such as `preview.png`."""
    patterns: dict[str, list[Path]] = {}
    for file in files:
        patterns.setdefault(re.sub(r"\d+", "#", _stem(file)), []).append(file)
    main, *others = sorted(patterns.values(), key=len, reverse=True)
    if len(main) == 1 or 4 * len(main) < len(files):  # the names follow no pattern
        main = list(files)
    elif others and len(others[0]) > 1 and 4 * len(others[0]) > len(main):
        raise two_series(folder, main[0], others[0][0])
    ordered = natsorted(main, key=_stem, alg=ns.INT)
    for before, after in pairwise(ordered):
        if _stem(before) == _stem(after):
            raise two_series(folder, before, after)
    return ordered


def _stem(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).stem


def two_series(folder: Path, one: Path, other: Path) -> InvalidInputError:
    return InvalidInputError(
        f"{folder} holds more than one series, such as {one.name} and {other.name}; "
        "put the frames to read in a folder of their own"
    )
