"""Snapshots in files. They hold a patient's images, so only their owner may read them."""

import os
from pathlib import Path

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import check_writable, replacing
from sonolock.core.settings import SessionSettings
from sonolock.core.state import Snapshot
from sonolock.wire.sessions import decode_snapshot, encode_settings, parse_snapshot

MOST_BYTES = 256 << 20


def check_new(path: Path) -> None:
    """Refuse a path that cannot take a new snapshot, before the work that would fill it."""
    check_writable(path)
    if os.path.lexists(path):
        raise InvalidInputError(
            f"{path} exists, and a snapshot replaces nothing; choose another name"
        )


def write_snapshot(path: Path, data: bytes) -> str:
    """Write a new file, wholly or not at all. Return what to tell the user."""
    message = parse_snapshot(data)
    if not (message.seeds or message.library):
        raise InvalidInputError(f"{path} was not written: the session has nothing to track")
    with replacing(path) as scratch, scratch.open("wb") as file:
        scratch.chmod(0o600)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        check_new(path)
    if message.view.HasField("rest"):
        return f"saved the snapshot; use it with --snapshot {path}"
    return (
        f"saved the snapshot {path}, but before two like breaths had been tracked, "
        "so another day can be compared with it only roughly"
    )


def read_snapshot(path: Path) -> tuple[bytes, Snapshot]:
    """Return a file's bytes, for `restore`, and what they say."""
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    try:
        if not 0 < len(data) <= MOST_BYTES:
            raise InvalidInputError("it is empty" if not data else "it is too large for a snapshot")
        return data, decode_snapshot(parse_snapshot(data))
    except InvalidInputError as error:
        raise InvalidInputError(f"cannot open the snapshot {path}: {error}") from None


def refitted(data: bytes, settings: SessionSettings) -> bytes:
    """Return a snapshot for another stream, such as a live one where it was made from a file."""
    message = parse_snapshot(data)
    message.settings.CopyFrom(encode_settings(settings))
    return bytes(message.SerializeToString())
