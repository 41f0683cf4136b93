"""Decides when the engine runs, and for whom.

The engine runs on the event loop itself. That spares each frame two thread hops, and keeps a
CUDA graph on the thread that captured it.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from sonolock.core.observation import Observation
from sonolock.core.tracker import Request, Tracker
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker, update_many

PAUSE_S = 0.001  # the event loop's shortest timer
SATURATED_S = 0.010  # after launching this long without a pause, frames may be queuing unread
MAX_READING_S = 0.030
MAX_LAUNCH_S = 0.020  # frames age while their launch runs, so under overload sessions take turns


class Scheduler:
    """Every session with a waiting frame shares the next launch. None waits for a batch to fill.

    A session awaits `turn`, takes its newest frame, and then awaits `update`.
    """

    def __init__(
        self,
        engine: Engine,
        clock: Callable[[], float],
        on_launch: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.engine = engine
        self._clock, self._on_launch = clock, on_launch
        self._loop = asyncio.get_running_loop()
        self._queue: deque[asyncio.Future[None]] = deque()  # sessions that wait for their turn
        self._batch: list[tuple[LandmarkTracker, Request]] = []
        self._answers: list[asyncio.Future[list[Observation]]] = []
        self._busy_since_s = self._rested_at_s = self._arrived_at_s = 0.0
        self._cost_s = 1e-4  # of one session's frame, on average
        self._is_catching_up = False
        self._editing = asyncio.Lock()

    def note_arrival(self, apart_s: float) -> None:
        """Say that a frame has been read, which was sent `apart_s` after its stream's last."""
        if apart_s > 2 * PAUSE_S:  # a faster stream never runs dry, and nobody should wait for it
            self._arrived_at_s = self._clock()

    async def turn(self) -> None:
        """Return when the next launch has room. Unless the server is overloaded, that is now."""
        now_s = self._clock()
        if now_s > self._rested_at_s:
            self._busy_since_s = now_s
        is_saturated = now_s - self._busy_since_s > SATURATED_S
        if self._queue or is_saturated or len(self._batch) >= self._room:
            if not self._queue:
                self._loop.call_later(PAUSE_S, self._admit, now_s)
            self._queue.append(self._loop.create_future())
            await self._queue[-1]

    async def update(self, tracker: Tracker, request: Request) -> list[Observation]:
        """Update 2D landmarks in the next launch, or a 3D target on another thread."""
        if not isinstance(tracker, LandmarkTracker):
            return await asyncio.to_thread(tracker.update, request)
        if not self._batch:
            self._loop.call_soon(self._launch)
        self._batch.append((tracker, request))
        self._answers.append(self._loop.create_future())
        return await self._answers[-1]

    async def gap_for_edit(self) -> None:
        """Wait until frames have had a chance, so that a run of seedings never blocks them."""
        async with self._editing:
            await asyncio.sleep(2 * PAUSE_S)

    @property
    def _room(self) -> int:
        """How many sessions fit into one launch."""
        return max(1, int(MAX_LAUNCH_S / self._cost_s))

    def _admit(self, since_s: float) -> None:
        """Read the streams dry, so that only their newest frames are left. Then start a launch."""
        now_s = self._clock()
        if now_s - self._arrived_at_s < PAUSE_S and now_s - since_s < MAX_READING_S:
            self._loop.call_later(PAUSE_S, self._admit, since_s)
            return
        self._busy_since_s = now_s
        for _ in range(min(self._room, len(self._queue))):
            if not (turn := self._queue.popleft()).done():
                turn.set_result(None)
        if self._queue:
            self._loop.call_later(PAUSE_S, self._admit, now_s)

    def _launch(self) -> None:
        batch, answers, started_s = self._batch, self._answers, self._clock()
        self._batch, self._answers = [], []
        try:
            outcomes = update_many(batch)
        except Exception as error:  # the device itself failed
            outcomes = [error] * len(batch)
        took_s = self._clock() - started_s
        self._cost_s = (self._cost_s + max(took_s / len(batch), 1e-5)) / 2
        # Sending a launch's results can take as long again. Only a gap beyond that is rest.
        self._rested_at_s = started_s + 2 * took_s
        for answer, outcome in zip(answers, outcomes, strict=True):
            if answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)
        self._on_launch(len(batch))
        self._catch_up_soon()

    def _catch_up_soon(self) -> None:
        if self.engine.has_deferred_updates and not self._is_catching_up:
            self._is_catching_up = True
            self._loop.call_later(PAUSE_S, self._catch_up)

    def _catch_up(self) -> None:
        """Update filters while no frame waits, which spares the next frames that time."""
        self._is_catching_up = False
        if not (self._batch or self._queue):
            with suppress(Exception):  # a launch will try again, and has sessions to tell
                self.engine.apply_deferred_updates()
                self._catch_up_soon()
