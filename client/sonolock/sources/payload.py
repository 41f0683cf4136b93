"""Arrays that lie in a file back to back, read one at a time whether compressed or not."""

import bz2
import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from sonolock.sources.reader import Samples

Packing = Literal["raw", "zlib", "gzip", "bzip2"]


@dataclass(frozen=True)
class Payload:
    """Where a file's samples are. A negative offset means that they end the file."""

    path: Path
    dtype: np.dtype[Any]
    packing: Packing = "raw"
    offset: int = 0  # in the file
    skip: int = 0  # further bytes, after unpacking

    def check_length(self, samples: int) -> None:
        """Refuse a short uncompressed file now, and not when its end is reached."""
        held = self.path.stat().st_size - max(self.offset, 0) - self.skip
        if self.packing == "raw" and held < samples * self.dtype.itemsize:
            raise EOFError(f"it holds {held} of {samples * self.dtype.itemsize} bytes of pixels")

    def arrays(self, shape: tuple[int, ...], count: int, start: int = 0) -> Iterator[Samples]:
        """Yield arrays `start` to `count - 1`, in this computer's byte order."""
        length = math.prod(shape) * self.dtype.itemsize
        with ExitStack() as stack:
            file = stack.enter_context(self.path.open("rb"))
            file.seek(*((-count * length, io.SEEK_END) if self.offset < 0 else (self.offset,)))
            stream = stack.enter_context(self._unpacked(file))
            stream.seek(self.skip + start * length, io.SEEK_CUR)
            for index in range(start, count):
                samples = np.empty(shape, self.dtype)
                if stream.readinto(samples.reshape(-1).view(np.uint8).data) < length:
                    raise EOFError(f"its pixels end in frame {index} of {count}")
                if index == count - 1:
                    stream.read(1)  # reaching the end verifies the checksum
                yield samples.astype(self.dtype.newbyteorder("="), copy=False)

    def _unpacked(self, file: io.BufferedReader) -> io.BufferedIOBase:
        match self.packing:
            case "gzip":
                return gzip.GzipFile(fileobj=file)
            case "bzip2":
                return bz2.BZ2File(file)
            case "zlib":
                return _ZlibFile(file)
        return file


class _ZlibFile(io.BufferedIOBase):
    """A zlib stream, which MetaImage uses and the standard library has no file type for."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def read(self, size: int | None = -1, /) -> bytes:
        parts, wanted = [], size or 0
        while wanted > 0 and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(1 << 16)
            parts.append(self._inflater.decompress(packed, wanted))
            wanted -= len(parts[-1])
            if not packed and not parts[-1]:
                raise EOFError("its compressed pixels end early")
        return b"".join(parts)

    def seek(self, offset: int, whence: int = io.SEEK_CUR, /) -> int:
        """Skip forward, which is all that a stream can do."""
        while offset > 0 and (skipped := len(self.read(min(offset, 1 << 20)))):
            offset -= skipped
        return 0
