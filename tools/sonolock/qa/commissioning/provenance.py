"""What identifies the recording that a report scores. A file's name alone can be anyone's."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sonolock.server.recording import Recording


@dataclass(frozen=True)
class RecordedSession:
    """The session in a server's recording, and how far the recording follows it."""

    id: str
    epoch: str  # as text, since JSON readers round a number of 64 bits
    opened_at: datetime
    recorded_s: float
    is_complete: bool
    ending: str  # in words


@dataclass(frozen=True)
class Provenance:
    """A recording from a server or from a scanner."""

    name: str
    sha256: str  # for a folder, of its files joined in the order of their names
    session: RecordedSession | None = None  # a scanner's file has none

    @classmethod
    def of_recording(cls, recording: Recording) -> "Provenance":
        header, coverage = recording.header, recording.coverage
        session = RecordedSession(
            header.session_id,
            str(header.epoch),
            datetime.fromtimestamp(coverage.start_utc_s).astimezone(),
            coverage.end_utc_s - coverage.start_utc_s,
            coverage.is_complete,
            coverage.describe_end(),
        )
        return cls(recording.path.name, recording.sha256(), session)

    @classmethod
    def of_scan(cls, path: Path) -> "Provenance":
        digest = hashlib.sha256()
        for part in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            with part.open("rb") as file:
                while data := file.read(1 << 20):
                    digest.update(data)
        return cls(path.name, digest.hexdigest())

    @property
    def early_end(self) -> str:
        """Where the recording stops, if that is before its session did."""
        return self.session.ending if self.session and not self.session.is_complete else ""
