"""Arrays kept on disk, so that a library's memory does not grow with its number of masks."""

import os
import tempfile
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Shelf:
    """A file with no name, which nobody else can open. It goes with the last of its arrays."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def put(self, array: NDArray[Any]) -> "Shelved":
        offset = self.file.seek(0, os.SEEK_END)
        np.save(self.file, array)
        return Shelved(self, offset)


@dataclass(frozen=True)
class Shelved:
    """Where an array lies."""

    shelf: Shelf
    offset: int

    def read(self) -> NDArray[Any]:
        self.shelf.file.seek(self.offset)
        return np.asarray(np.load(self.shelf.file))
