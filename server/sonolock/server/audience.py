"""Where a session's results go: to its feeder and watchers, its archive, and the metrics."""

import asyncio
import time

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Frame, Vector
from sonolock.core.result import Result
from sonolock.server.archive import Archive
from sonolock.server.intake import Incoming
from sonolock.server.listener import Listener, Outgoing
from sonolock.server.metrics import Metrics
from sonolock.server.scheduler import PAUSE_S
from sonolock.v1.recording_pb2 import Event
from sonolock.wire.results import encode_result


class Audience:
    """No call here waits for a listener or a disk."""

    def __init__(self, archive: Archive, metrics: Metrics) -> None:
        self.feeder: Listener | None = None
        self.watchers: set[Listener] = set()
        self._archive, self._metrics = archive, metrics
        self._feeder_id: tuple[str, str] | None = None
        self._latest: Outgoing | None = None
        self._duty_s = 0.0, 0.0  # as far as the metrics know
        self._loop = asyncio.get_running_loop()

    def set_feeder(self, listener: Listener, name: str, feeder_id: str, session_id: str) -> bool:
        """Make a stream the feeder, and return whether there has been one before.

        Only the same feeder can replace a stream that is still open.
        """
        if self.feeder:
            if not feeder_id or self._feeder_id != (name, feeder_id):
                raise PreconditionError(
                    f"session {session_id} has a feeder already; "
                    "watch it, or stop that feeder first"
                )
            self.feeder.end(PreconditionError("the feeder has opened another stream"))
        reconnects = self._feeder_id is not None
        self.feeder, self._feeder_id = listener, (name, feeder_id)
        return reconnects

    def add_watcher(self, listener: Listener) -> None:
        self.watchers.add(listener)
        if self._latest:
            listener.outbox.put(self._latest)

    def publish(
        self,
        event: Event,
        result: Result,
        duty_s: tuple[float, float],
        answers: Incoming | None = None,
        marks_s: Vector = (),
    ) -> None:
        """`marks_s` are when each stage began, for a frame that was tracked."""
        self._latest = outgoing = Outgoing(encode_result(result), event.at_s, answers)
        if self.feeder:
            self.feeder.outbox.put(outgoing)
        for watcher in self.watchers:
            watcher.outbox.put(outgoing)
        frame = answers.frame if answers and not answers.fault else None
        self._archive.step(event, frame, outgoing.result)
        # Counting can wait until the result has left, and the client has had the CPU to read it.
        marks_s = (*marks_s, time.monotonic())
        self._loop.call_later(PAUSE_S, self._count, result, frame, duty_s, marks_s)

    def end(self) -> None:
        for listener in filter(None, (self.feeder, *self.watchers)):
            listener.end()

    def _count(
        self, result: Result, frame: Frame | None, duty_s: tuple[float, float], marks_s: Vector
    ) -> None:
        metrics, (armed_s, beam_on_s) = self._metrics, self._duty_s
        metrics.observe_result(result)
        if frame and len(marks_s) > 1:
            metrics.observe_frame(result, frame.geometry.ndim, marks_s)
        # Timers that are due together may fire in any order, and a counter must never fall.
        self._duty_s = max(armed_s, duty_s[0]), max(beam_on_s, duty_s[1])
        metrics.armed_seconds.inc(self._duty_s[0] - armed_s)
        metrics.beam_on_seconds.inc(self._duty_s[1] - beam_on_s)
