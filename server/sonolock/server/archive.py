"""What is kept of a session: always its journal, and its frames if the site asks."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from typing import BinaryIO

from sonolock.core.frame import Frame
from sonolock.core.journal import JournalEntry
from sonolock.server.logs import JOURNAL, iso, log
from sonolock.server.recorder import Recorder
from sonolock.server.settings import ServerSettings
from sonolock.server.spool import Spool
from sonolock.v1 import tracking_pb2 as pb
from sonolock.v1.recording_pb2 import Event, RecordingHeader

JOURNAL_VERSION = 1
CLOSE_TIMEOUT_S = 10.0
WAIT_S = 0.005  # for a result to reach its client, before compressing competes for a core
BEHIND_S = 0.25  # a recorder that is this late compresses less, until it has caught up


class Archive:
    """No call here waits for a disk, except `close`."""

    def __init__(
        self, header: RecordingHeader, settings: ServerSettings, on_failure: Callable[[], None]
    ) -> None:
        self._id = header.session_id
        opened = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(header.opened_utc_s))
        stem = f"{opened}-{self._id}-{header.epoch}"

        def fail(error: str) -> None:
            log(logging.ERROR, "storage failed", session=self._id, cause=error)
            on_failure()

        self._journal: Spool[BinaryIO] | None = None
        self._recording: Spool[Recorder] | None = None
        if settings.journal_dir:
            self._journal = Spool(settings.journal_dir / f"{stem}.jsonl", nullcontext, fail)
        if settings.record_dir:
            path = settings.record_dir / f"{stem}.mcap"
            self._recording = Spool(path, lambda file: Recorder(file, header), fail)
        self._spools = [spool for spool in (self._journal, self._recording) if spool]

    @property
    def recording(self) -> bool:
        return bool(self._recording and not self._recording.error)

    @property
    def error(self) -> str:
        return "; ".join(spool.error for spool in self._spools if spool.error)

    def journal(self, entry: JournalEntry) -> None:
        line = {"version": JOURNAL_VERSION, "session": self._id, "utc": iso(entry.utc_s)}
        line |= asdict(entry)
        JOURNAL.info("journal", extra={"fields": line})
        if self._journal:
            self._journal.put(lambda file: file.write(json.dumps(line).encode() + b"\n"))
        if self._recording:
            self._recording.put(lambda recorder: recorder.journal(entry))

    def step(
        self, event: Event, frame: Frame | None = None, result: pb.Result | None = None
    ) -> None:
        if self._recording:

            def write(recorder: Recorder) -> None:
                late_s = time.monotonic() - event.at_s
                if frame and late_s < WAIT_S:
                    time.sleep(WAIT_S - late_s)
                recorder.step(event, frame, result, hurry=late_s > BEHIND_S)

            self._recording.put(write, (frame.pixels.size if frame else 0) + event.ByteSize())

    def close(self) -> None:
        for spool in self._spools:
            spool.close(CLOSE_TIMEOUT_S)
