"""Writing files so that a failure loses nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sonolock.core.errors import InvalidInputError


def check_writable(path: Path) -> None:
    """Refuse a path that cannot take a file, before the work that would fill it."""
    if path.is_dir():
        raise InvalidInputError(f"{path} is a folder; give a file name")
    if not path.parent.is_dir():
        raise InvalidInputError(f"cannot write {path}: the folder {path.parent} does not exist")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path of the same name, which takes `path`'s place if the block succeeds."""
    check_writable(path)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sonolock-") as folder:
        scratch = Path(folder) / path.name
        yield scratch
        scratch.replace(path)
