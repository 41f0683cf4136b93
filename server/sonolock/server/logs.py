"""Structured logs: one JSON object a line, written off the event loop."""

import json
import logging
import queue
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener

LOG = logging.getLogger("sonolock.server")
JOURNAL = logging.getLogger("sonolock.journal")

_BACKLOG_LINES = 10_000


def log(level: int, event: str, error: BaseException | None = None, **fields: object) -> None:
    """Log an event. Its fields never hold pixels or tokens."""
    LOG.log(level, event, exc_info=error, extra={"fields": fields})


def iso(utc_s: float) -> str:
    return datetime.fromtimestamp(utc_s, UTC).isoformat(timespec="milliseconds")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": iso(record.created), "level": record.levelname.lower()}
        line |= {"event": record.getMessage(), **getattr(record, "fields", {})}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _LossyHandler(QueueHandler):
    """A reader of the log that stalls costs lines, and never delays a frame."""

    lost = 0

    def enqueue(self, record: logging.LogRecord) -> None:
        assert isinstance(self.queue, queue.Queue)
        if self.queue.qsize() >= _BACKLOG_LINES:
            self.lost += 1
            return
        self.queue.put_nowait(record)
        lost, self.lost = self.lost, 0
        if lost:
            log(logging.ERROR, "log lines lost", lines=lost)


@contextmanager
def json_logs(level: str) -> Iterator[None]:
    """Send this process's logs to standard error. The journal is logged at every level."""
    lines: queue.Queue[logging.LogRecord] = queue.Queue()
    handler, listener = _LossyHandler(lines), QueueListener(lines, logging.StreamHandler())
    handler.setFormatter(_JsonFormatter())
    logging.getLogger().addHandler(handler)
    LOG.setLevel(level.upper())
    JOURNAL.setLevel(logging.INFO)
    listener.start()
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        listener.stop()
