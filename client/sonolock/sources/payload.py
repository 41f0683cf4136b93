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

from sonolock.sources.reader import DamagedError, Samples

Compression = Literal["raw", "zlib", "gzip", "bzip2"]


@dataclass(frozen=True)
class Payload:
    """Where a file's samples are. A negative offset means that they end the file."""

    path: Path
    dtype: np.dtype[Any]
    compression: Compression = "raw"
    offset: int = 0  # in the file
    skip: int = 0  # further bytes, after decompression

    def check_length(self, samples: int) -> None:
        """Refuse a short uncompressed file now, and not when its end is reached."""
        held = self.path.stat().st_size - max(self.offset, 0) - self.skip
        if self.compression == "raw" and held < samples * self.dtype.itemsize:
            raise DamagedError(
                f"it holds {held} of {samples * self.dtype.itemsize} bytes of pixels"
            )

    def arrays(self, shape: tuple[int, ...], count: int, start: int = 0) -> Iterator[Samples]:
        """Yield arrays `start` to `count - 1`, in this computer's byte order."""
        length = math.prod(shape) * self.dtype.itemsize
        with ExitStack() as stack:
            file = stack.enter_context(self.path.open("rb"))
            file.seek(*((-count * length, io.SEEK_END) if self.offset < 0 else (self.offset,)))
            stream = stack.enter_context(self._decompressed(file))
            stream.seek(self.skip + start * length, io.SEEK_CUR)
            for index in range(start, count):
                samples = np.empty(shape, self.dtype)
                if stream.readinto(samples.reshape(-1).view(np.uint8).data) < length:
                    raise DamagedError(f"its pixels end in frame {index} of {count}")
                if index == count - 1:
                    stream.read(1)  # reaching the end verifies the checksum
                yield samples.astype(self.dtype.newbyteorder("="), copy=False)

    def _decompressed(self, file: io.BufferedReader) -> io.BufferedIOBase:
        match self.compression:
            case "gzip":
                return gzip.GzipFile(fileobj=file)
            case "bzip2":
                return bz2.BZ2File(file)
            case "zlib":
                return inflated(file, zlib.MAX_WBITS | 32)  # with a zlib or gzip header
        return file


def inflated(file: BinaryIO, wbits: int) -> io.BufferedReader:
    """Open the zlib stream that starts here. The standard library has no file type for one."""
    return io.BufferedReader(_Inflater(file, wbits))


class _Inflater(io.RawIOBase):
    def __init__(self, file: BinaryIO, wbits: int) -> None:
        self._file, self._wbits, self._start = file, wbits, file.tell()
        self._rewind()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        data = b""
        while len(buffer) and not data and not self._stream.eof:
            compressed = self._stream.unconsumed_tail or self._file.read(1 << 16)
            data = self._stream.decompress(compressed, len(buffer))
            if not compressed and not data:
                raise DamagedError("its compressed data ends early")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Read up to the place, from the start again if it lies behind."""
        target = offset + (self._position if whence == io.SEEK_CUR else 0)
        if target < self._position:
            self._rewind()
        while self._position < target and self.read(min(target - self._position, 1 << 20)):
            pass
        return self._position

    def _rewind(self) -> None:
        self._file.seek(self._start)
        self._stream, self._position = zlib.decompressobj(self._wbits), 0
