"""A session as the server runs it: one event at a time, with its timers and its listeners."""

import asyncio
import logging
import math
import time
from collections import Counter
from contextlib import nullcontext

from sonolock.core.errors import InvalidInputError, NotFoundError, SonolockError
from sonolock.core.frame import Frame, Vector
from sonolock.core.observation import SeedReport
from sonolock.core.result import HoldReason, Result
from sonolock.core.state import Snapshot
from sonolock.server import events
from sonolock.server.archive import Archive
from sonolock.server.audience import Audience
from sonolock.server.intake import Incoming
from sonolock.server.listener import Listener
from sonolock.server.logs import log
from sonolock.server.metrics import Metrics
from sonolock.server.scheduler import PAUSE_S, Scheduler
from sonolock.v1.recording_pb2 import Event, FrameEvent, Moment, RecordingHeader, RejectionEvent
from sonolock.wire.enums import REASONS
from sonolock.wire.info import SessionInfo
from sonolock.wire.mailbox import Mailbox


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
        self.session = events.open_session(header, scheduler.engine, archive.journal)
        self.audience = Audience(archive, metrics)
        self.renewed_at_s = header.opened_at_s
        self._archive, self._scheduler, self._metrics = archive, scheduler, metrics
        self._frames: Mailbox[Incoming] = Mailbox()
        self._counts: Counter[str] = Counter()
        self._sent_at_s = 0.0  # of the last frame, on the feeder's clock
        self._dropped = 0  # of which the session has not been told
        self.seeding = asyncio.Lock()  # held from counting the landmarks until they are added
        self._busy = asyncio.Lock()  # held for a frame or an edit
        self._editing = self._faulty = False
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
            has_feeder=self.audience.feeder is not None,
            watchers=len(self.audience.watchers),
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
        self._check_open()
        if self.audience.set_feeder(listener, name, feeder_id, self.id):
            self._drop(self._frames.take() is not None)
            await self.edit(Event(reconnect=Moment(), author=name))
            while len(listener.outbox) > 1:  # an answer to the stream before
                listener.outbox.take()

    def attach_watcher(self, listener: Listener) -> None:
        self._check_open()
        self.audience.add_watcher(listener)

    def detach(self, listener: Listener) -> None:
        self.audience.watchers.discard(listener)
        if listener is self.audience.feeder:
            self.audience.feeder = None
            self._drop(self._frames.take() is not None)

    # Frames

    def offer(self, incoming: Incoming, feeder: Listener) -> None:
        """Take a frame, in place of one that is still waiting."""
        if feeder is self.audience.feeder and not self._frames.closed:
            self.renew()
            before_s, self._sent_at_s = self._sent_at_s, incoming.sent_at_s or 0.0
            self._scheduler.note_arrival(self._sent_at_s - before_s)
            self._count("received", 1 + incoming.skipped)
            self._drop(incoming.skipped + (self._frames.put(incoming) is not None))

    async def _answer_frames(self) -> None:
        while await self._frames.wait():
            await self._scheduler.turn()
            async with self._busy:
                if incoming := self._frames.take():
                    event = Event(frame=self._describe(incoming))
                    try:
                        await self._answer(incoming, event)
                    except Exception as error:
                        self._reject(incoming, event, *self._explain(error))

    def _describe(self, incoming: Incoming) -> FrameEvent:
        dropped, self._dropped = self._dropped, 0
        return FrameEvent(
            received_at_s=incoming.received_at_s,
            age_s=incoming.age_s,
            pose_age_s=incoming.pose_age_s,
            dropped=dropped,
            with_mask=incoming.with_mask or any(w.with_frames for w in self.audience.watchers),
        )

    async def _answer(self, incoming: Incoming, event: Event) -> None:
        """A frame's path: screen it, update the tracker, decide."""
        if incoming.fault or incoming.frame is None:
            self._reject(incoming, event, incoming.fault or HoldReason.BAD_FRAME, incoming.detail)
            return
        started_s = time.monotonic()
        screening = events.screen(self.session, event.frame, incoming.frame)
        tracker = screening.tracker
        observations = await self._scheduler.update(tracker, screening.request) if tracker else []
        event.at_s = time.monotonic()
        result = self.session.decide(screening, observations, event.at_s)

        marks_s = incoming.received_at_s, incoming.complete_at_s, started_s, event.at_s
        self._publish(event, result, incoming, () if screening.refusal else marks_s)
        self._count("rejected" if screening.refusal else "tracked")
        self._faulty &= screening.refusal is not None
        self._loop.call_later(PAUSE_S, self._learn)

    def _learn(self) -> None:
        """Use the time after an answer has left, unless the next frame or edit is under way."""
        if not self._busy.locked():
            try:
                self.session.learn()
            except Exception as error:
                self._reject(Incoming(time.monotonic()), Event(), *self._explain(error))

    def _explain(self, error: Exception) -> tuple[HoldReason, str]:
        if isinstance(error, InvalidInputError):
            return HoldReason.BAD_FRAME, str(error)
        if not self._faulty:  # one traceback for a run of them
            log(logging.ERROR, "tracker failed", error, session=self.id)
        self._faulty = True
        detail = f"the tracker raised {type(error).__name__}; the server's log has the details"
        return HoldReason.TRACKER_FAULT, detail

    def _reject(self, incoming: Incoming, tried: Event, reason: HoldReason, detail: str) -> None:
        rejection = RejectionEvent(
            reason=REASONS.number[reason],
            detail=detail,
            captured_at_s=incoming.frame.captured_at_s if incoming.frame else None,
            frame=tried.frame,
        )
        event = Event(at_s=time.monotonic(), rejection=rejection)
        self._publish(event, events.reject(self.session, event), incoming)
        self._count("rejected")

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

    async def snapshot(self, most_seed_pixels: int) -> Snapshot:
        async with self._busy:
            self._check_open()
            return await asyncio.to_thread(self.session.snapshot, most_seed_pixels)

    async def close(self, why: str) -> None:
        """End the session, with a last result to every listener."""
        self._drop(self._frames.take() is not None)
        self._frames.close()
        await asyncio.wait([self._pump])
        async with self._busy:
            event = Event(at_s=time.monotonic(), close=why)
            self._publish(event, self.session.close(event.at_s, why))
        if self._timer:
            self._timer.cancel()
        self.audience.end()
        await asyncio.to_thread(self._archive.close)

    async def _edit(self, event: Event, frame: Frame | None) -> SeedReport | None:
        is_slow = event.HasField("library") or bool(event.restore.library)
        if is_slow:
            await self._compile_volume_kernels()
        elif frame or event.restore.seeds:
            await self._scheduler.gap_for_edit()
        # Disarm touches no tracker, so it need not wait for a volume that is being tracked.
        may_overtake = event.HasField("disarm") and not self._editing
        async with nullcontext() if may_overtake else self._busy:
            self._check_open()
            self._editing, event.at_s = True, time.monotonic()
            try:
                if is_slow:
                    return await asyncio.to_thread(events.edit, self.session, event, frame)
                return events.edit(self.session, event, frame)
            except Exception as error:
                event.refusal = str(error) if isinstance(error, SonolockError) else repr(error)
                raise
            finally:
                self._editing = False
                self._archive.step(event, frame)
                self.renew()
                self._tick()

    async def _compile_volume_kernels(self) -> None:
        from sonolock.volume.warmup import warm_up

        self.renewed_at_s = math.inf  # the first time, this can take longer than a lease
        try:
            await asyncio.to_thread(warm_up)
        finally:
            self.renew()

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
        self.audience.publish(event, result, self.session.duty_s, answers, marks_s)
        self._set_timer()
