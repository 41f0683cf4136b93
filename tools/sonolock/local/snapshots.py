"""Restoring a snapshot on a file."""

from dataclasses import replace
from pathlib import Path

from sonolock.core.errors import InvalidInputError
from sonolock.core.settings import SessionSettings
from sonolock.core.state import Snapshot
from sonolock.wire.snapshot_files import read_snapshot, refitted


def fitting_snapshot(path: Path, ndim: int) -> tuple[bytes, Snapshot]:
    """Read a snapshot that has something to track in images of so many axes."""
    data, stored = read_snapshot(path)
    if not (stored.library if ndim == 3 else stored.seeds):
        lacking = (
            "volumes, and it has no 3D target"
            if ndim == 3
            else "2D frames, and it has no landmarks"
        )
        raise InvalidInputError(f"the snapshot {path} does not fit: the input holds {lacking}")
    return data, stored


def snapshot_for(path: Path, ndim: int, settings: SessionSettings) -> bytes:
    """Read a snapshot, and give it a file's settings.

    Its calibration is left behind, since nothing says where the file's probe was in the room.
    """
    data, stored = fitting_snapshot(path, ndim)
    return refitted(data, replace(settings, still_phantom=stored.settings.still_phantom))
