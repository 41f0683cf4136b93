"""The progress bar of long commands."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def with_progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Pass items through, with a bar on standard error when that is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    # A copy of the terminal, since a thread that decodes TIFF shuts standard error meanwhile.
    with os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding) as terminal:
        yield from track(items, description, total, console=Console(file=terminal), transient=True)
