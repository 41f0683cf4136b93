"""A session as the server runs it: one event at a time, with its timers and its listeners."""

import asyncio
import logging
import math
import time
from collections import Counter
from dataclasses import dataclass, field

from sonolock.core.errors import InvalidInputError, NotFoundError, PreconditionError, SonolockError
from sonolock.core.frame import Frame, Vector
from sonolock.core.observation import SeedReport
from sonolock.core.result import HoldReason, Result
from sonolock.core.state import Snapshot
from sonolock.landmark.engine import Work
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.server import events
from sonolock.server.archive import Archive
from sonolock.server.intake import Incoming
from sonolock.server.listener import Listener, Outgoing
from sonolock.server.logs import log
from sonolock.server.metrics import Metrics
from sonolock.server.scheduler import PAUSE_S, Scheduler
from sonolock.session.measurement import Measurement
from sonolock.v1.recording_pb2 import Event, Moment, RecordingHeader, RejectionEvent
from sonolock.wire.enums import REASONS
from sonolock.wire.info import SessionInfo
from sonolock.wire.mailbox import Mailbox
from sonolock.wire.results import encode_result


@dataclass(slots=True)
class _Attempt:
    """One turn of a session at the engine. Which frame it gets is settled only when that starts."""

    incoming: Incoming | None = None
    event: Event = field(default_factory=Event)
    started_s: float = 0.0


class HostedSession:
    """Stamps each event with the clock, applies it, records it, and tells the listeners."""

    def __init__(
        self,
        header: RecordingHeader,
        lease_s: float,
        archive: Archive,
        scheduler: Scheduler,
        metrics: Metrics,
    ) -> None:
        self.id, self.opened_by, self.lease_s = header.session_id, header.opened_by, lease_s
        self.session = events.open_session(
            header, LandmarkTracker(scheduler.engine), archive.journal
        )
        self.watchers: set[Listener] = set()
        self.renewed_at_s = header.opened_at_s
        self._archive, self._scheduler, self._metrics = archive, scheduler, metrics
        self._feeder: Listener | None = None
        self._feeder_id: tuple[str, str] | None = None
        self._frames: Mailbox[Incoming] = Mailbox()
        self._counts: Counter[str] = Counter()
        self._sent_at_s = 0.0  # of the last frame, on the feeder's clock
        self._dropped = 0  # of which the session has not been told
        self._armed_s = self._beam_on_s = 0.0  # as far as the metrics know
        self.seeding = asyncio.Lock()  # held from counting the landmarks until they are added
        self._turn = asyncio.Lock()
        self._editing = self._faulty = False
        self._latest: Outgoing | None = None
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Handle | None = None
        self._wakes_at_s = math.inf
        self._pump = asyncio.create_task(self._answer_frames())
        self._tick()

    @property
    def info(self) -> SessionInfo:
        return SessionInfo(
            **vars(self.session.status),
            id=self.id,
            lease_s=self.lease_s,
            opened_by=self.opened_by,
            has_feeder=self._feeder is not None,
            watchers=len(self.watchers),
            frames_received=self._counts["received"],
            frames_tracked=self._counts["tracked"],
            frames_dropped=self._counts["dropped"],
            frames_rejected=self._counts["rejected"],
            recording=self._archive.recording,
            storage_error=self._archive.error,
        )

    def renew(self) -> None:
        self.renewed_at_s = time.monotonic()

    # Streams

    async def attach_feeder(self, listener: Listener, name: str, feeder_id: str) -> None:
        """Make a stream the feeder. Only the same feeder can replace one that is still open."""
        self._check_open()
        if self._feeder:
            if not feeder_id or self._feeder_id != (name, feeder_id):
                raise PreconditionError(
                    f"session {self.id} has a feeder already; watch it, or stop that feeder first"
                )
            self._feeder.end(PreconditionError("the feeder has opened another stream"))
            self.detach(self._feeder)
        reconnects = self._feeder_id is not None
        self._feeder, self._feeder_id = listener, (name, feeder_id)
        if reconnects:
            await self.edit(Event(reconnect=Moment(), author=name))
            while len(listener.outbox) > 1:  # an answer to the stream before
                listener.outbox.take()

    def attach_watcher(self, listener: Listener) -> None:
        self._check_open()
        self.watchers.add(listener)
        if self._latest:
            listener.outbox.put(self._latest)

    def detach(self, listener: Listener) -> None:
        self.watchers.discard(listener)
        if listener is self._feeder:
            self._feeder = None
            self._drop(self._frames.take() is not None)

    # Frames

    def offer(self, incoming: Incoming, feeder: Listener) -> None:
        """Take a frame, in place of one that is still waiting."""
        if feeder is self._feeder and not self._frames.closed:
            self.renew()
            before_s, self._sent_at_s = self._sent_at_s, incoming.sent_at_s or 0.0
            self._scheduler.note_arrival(self._sent_at_s - before_s)
            self._count("received", 1 + incoming.skipped)
            self._drop(incoming.skipped + (self._frames.put(incoming) is not None))

    async def _answer_frames(self) -> None:
        while await self._frames.wait():
            async with self._turn:
                attempt = _Attempt()
                try:
                    if self.session.has_target:
                        self._take_newest(attempt)
                        measured = await self._scheduler.aside(self._measure(attempt))
                    else:
                        measured = await self._scheduler.track(self._measure_newest(attempt))
                    if attempt.incoming:
                        self._conclude(attempt, attempt.incoming, measured)
                except Exception as error:
                    self._fail(attempt, error)

    def _take_newest(self, attempt: _Attempt) -> None:
        attempt.incoming = incoming = self._frames.take()
        if incoming:
            event = attempt.event.frame
            event.received_at_s, event.age_s = incoming.received_at_s, incoming.age_s
            event.pose_age_s, event.dropped = incoming.pose_age_s, self._dropped
            event.with_mask = incoming.with_mask or any(w.with_frames for w in self.watchers)
            self._dropped = 0

    def _measure_newest(self, attempt: _Attempt) -> Work[Measurement | None]:
        self._take_newest(attempt)
        return (yield from self._measure(attempt))

    def _measure(self, attempt: _Attempt) -> Work[Measurement | None]:
        incoming, attempt.started_s = attempt.incoming, time.monotonic()
        if incoming is None or incoming.fault or incoming.frame is None:
            return None
        return (yield from events.measure(self.session, attempt.event.frame, incoming.frame))

    def _conclude(
        self, attempt: _Attempt, incoming: Incoming, measured: Measurement | None
    ) -> None:
        if measured is None:
            self._reject(attempt, incoming.fault or HoldReason.BAD_FRAME, incoming.detail)
            return
        attempt.event.at_s = now_s = time.monotonic()
        result = self.session.conclude(measured, now_s)
        arrival_s = incoming.received_at_s, incoming.complete_at_s
        marks_s = (*arrival_s, attempt.started_s, now_s) if measured.tracked else ()
        self._publish(attempt.event, result, incoming, marks_s)
        self._count("tracked" if measured.tracked else "rejected")
        if measured.tracked:
            self._faulty = False

    def _fail(self, attempt: _Attempt, error: Exception) -> None:
        if isinstance(error, InvalidInputError):
            self._reject(attempt, HoldReason.BAD_FRAME, str(error))
            return
        if not self._faulty:  # one traceback for a run of them
            log(logging.ERROR, "tracker failed", error, session=self.id)
        self._faulty = True
        detail = f"the tracker raised {type(error).__name__}; the server's log has the details"
        self._reject(attempt, HoldReason.TRACKER_FAULT, detail)

    def _reject(self, attempt: _Attempt, reason: HoldReason, detail: str) -> None:
        incoming = attempt.incoming
        rejection = RejectionEvent(
            reason=REASONS.number[reason],
            detail=detail,
            captured_at_s=incoming.frame.captured_at_s if incoming and incoming.frame else None,
            frame=attempt.event.frame,
        )
        event = Event(at_s=time.monotonic(), rejection=rejection)
        self._publish(event, events.reject(self.session, event), incoming)
        self._count("rejected", incoming is not None)

    def _drop(self, frames: int) -> None:
        if frames:
            self._dropped += frames
            self._count("dropped", frames)

    def _count(self, what: str, frames: int = 1) -> None:
        self._counts[what] += frames
        self._metrics.frames[what].inc(frames)

    # Control calls

    async def edit(self, event: Event, frame: Frame | None = None) -> SeedReport | None:
        """Apply a control call between two frames: wholly, even if the caller hangs up."""
        return await asyncio.shield(self._edit(event, frame))

    async def snapshot(self) -> Snapshot:
        async with self._turn:
            self._check_open()
            if self.session.has_target:
                return await asyncio.to_thread(self.session.snapshot)
            return self.session.snapshot()

    async def close(self, why: str) -> None:
        """End the session, with a last result to every listener."""
        self._drop(self._frames.take() is not None)
        self._frames.close()
        await asyncio.wait([self._pump])
        async with self._turn:
            event = Event(at_s=time.monotonic(), close=why)
            self._publish(event, self.session.close(event.at_s, why))
        if self._timer:
            self._timer.cancel()
        for listener in filter(None, (self._feeder, *self.watchers)):
            listener.end()
        await asyncio.to_thread(self._archive.close)

    async def _edit(self, event: Event, frame: Frame | None) -> SeedReport | None:
        blocks = event.HasField("library") or bool(event.restore.library)
        if blocks:
            from sonolock.volume.warmup import warm_up

            self.renewed_at_s = math.inf  # the first time, this can take longer than a lease
            try:
                await asyncio.to_thread(warm_up)
            finally:
                self.renew()
        async with self._turn:
            self._check_open()
            self._editing, event.at_s = True, time.monotonic()
            work = events.edit(self.session, event, frame)
            try:
                if blocks:
                    return await self._scheduler.aside(work)
                if frame or event.HasField("restore"):
                    return await self._scheduler.edit(work)
                return self._scheduler.engine.run(work)  # quick, and Disarm must not queue
            except Exception as error:
                event.refusal = str(error) if isinstance(error, SonolockError) else repr(error)
                raise
            finally:
                self._editing = False
                self._archive.step(event, frame)
                self.renew()
                self._tick()

    def _check_open(self) -> None:
        if self._frames.closed:
            raise NotFoundError(f"session {self.id} has been closed")

    # Results

    def _tick(self) -> None:
        if self._editing or self._frames.closed:
            return  # both end with a result of their own
        event = Event(at_s=time.monotonic(), tick=Moment())
        if result := self.session.tick(event.at_s):
            self._publish(event, result)
        else:
            self._set_timer()

    def _on_timer(self) -> None:
        self._wakes_at_s = math.inf
        self._tick()

    def _set_timer(self) -> None:
        """Wake no later than the deadline. Frames push it back, and waking early is harmless."""
        deadline_s = self.session.deadline_s
        if deadline_s < self._wakes_at_s:
            if self._timer:
                self._timer.cancel()
            self._wakes_at_s = deadline_s
            self._timer = self._loop.call_at(deadline_s, self._on_timer)

    def _publish(
        self, event: Event, result: Result, answers: Incoming | None = None, marks_s: Vector = ()
    ) -> None:
        """`marks_s` are when each stage began, for a frame that was tracked."""
        self._latest = outgoing = Outgoing(encode_result(result), event.at_s, answers)
        if self._feeder:
            self._feeder.outbox.put(outgoing)
        for watcher in self.watchers:
            watcher.outbox.put(outgoing)
        frame = answers.frame if answers and not answers.fault else None
        self._archive.step(event, frame, outgoing.result)
        self._set_timer()
        # Counting can wait until the result has left, and the client has had the CPU to read it.
        self._loop.call_later(PAUSE_S, self._observe, result, frame, (*marks_s, time.monotonic()))

    def _observe(self, result: Result, frame: Frame | None, marks_s: Vector) -> None:
        (armed_s, beam_on_s), metrics = self.session.duty_s, self._metrics
        metrics.observe_result(result)
        if frame and len(marks_s) > 1:
            metrics.observe_frame(result, frame.geometry.ndim, marks_s)
        metrics.armed_seconds.inc(armed_s - self._armed_s)
        metrics.beam_on_seconds.inc(beam_on_s - self._beam_on_s)
        self._armed_s, self._beam_on_s = armed_s, beam_on_s
