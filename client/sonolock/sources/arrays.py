"""NumPy's .npy files."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.sources.payload import Payload
from sonolock.sources.reader import Reader, Samples, reading, to_grey


class ArrayReader(Reader):
    """An array [y, x], [frame, y, x] or [frame, z, y, x]. A last axis of 3 or 4 is colour."""

    def __init__(self, path: Path) -> None:
        self.path = path
        array = np.lib.format.open_memmap(path, mode="r")
        self._colour = array.ndim > 2 and array.shape[-1] in (3, 4)
        axes = array.ndim - self._colour
        if array.dtype.kind not in "buif" or not 2 <= axes <= 4 - self._colour:
            raise InvalidInputError(
                f"{path} holds {array.dtype} of shape {array.shape}; expected real numbers "
                "ordered (frames, height, width) or (frames, depth, height, width)"
            )
        self._array = array[np.newaxis] if axes == 2 else array
        self._payload = Payload(path, array.dtype, offset=array.offset)
        self._payload.check_length(math.prod(array.shape))
        self.count = len(self._array)
        self.size_px = self._array.shape[1 : self._array.ndim - self._colour][::-1]

    def read(self, start: int) -> Iterator[Samples]:
        with reading(self.path):
            # What is read through the memory map stays in memory, so the map is used only for
            # Fortran order, in which a frame's samples are not contiguous.
            if self._array.flags.c_contiguous:
                frames = self._payload.arrays(self._array.shape[1:], self.count, start)
            else:
                frames = map(np.array, self._array[start:])
            yield from map(to_grey, frames) if self._colour else frames
