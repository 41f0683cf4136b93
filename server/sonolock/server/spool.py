"""A file that is written on a thread of its own, so that no disk can delay a frame."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, Generic, TypeVar

W = TypeVar("W")

MAX_BACKLOG_BYTES = 256 << 20
_ENTRY_BYTES = 4096  # what an entry without pixels is taken to hold while it waits


class Spool(Generic[W]):
    """A new file that only its owner can read. After any failure it stops, and `error` says why.

    Each entry reaches the operating system at once, so the file survives a killed process.
    """

    def __init__(
        self,
        path: Path,
        writer: Callable[[BinaryIO], AbstractContextManager[W]],
        on_failure: Callable[[str], None],
    ) -> None:
        self.path, self.error = path, ""
        self._writer, self._on_failure = writer, on_failure
        self._entries: SimpleQueue[tuple[Callable[[W], object], int] | None] = SimpleQueue()
        self._put_bytes = self._written_bytes = 0
        self._thread = threading.Thread(target=self._run, name="spool", daemon=True)
        self._thread.start()

    def put(self, write: Callable[[W], object], size_bytes: int = 0) -> None:
        """Have `write` called with the writer, after everything that was put before."""
        if self._put_bytes - self._written_bytes > MAX_BACKLOG_BYTES:
            self._fail("the disk is too slow")
        if not self.error:
            self._put_bytes += size_bytes + _ENTRY_BYTES
            self._entries.put((write, size_bytes + _ENTRY_BYTES))

    def close(self, timeout_s: float) -> None:
        """Finish the file. This blocks."""
        self._entries.put(None)
        self._thread.join(timeout_s)
        if self._thread.is_alive():  # what is left is lost if the process now ends
            self._fail("the disk is too slow")

    def _run(self) -> None:
        try:
            with _create(self.path) as file:
                with self._writer(file) as writer:
                    while entry := self._entries.get():
                        entry[0](writer)
                        file.flush()
                        self._written_bytes += entry[1]
                file.flush()
                os.fsync(file.fileno())
        except Exception as error:
            self._fail(getattr(error, "strerror", None) or repr(error))
            while not self._entries.empty():
                self._entries.get()

    def _fail(self, cause: str) -> None:
        if not self.error:
            self.error = f"{self.path.name} stopped: {cause}"
            self._on_failure(self.error)


def _create(path: Path) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))
