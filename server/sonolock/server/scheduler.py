"""Decides when the engine runs, and for whom.

The engine runs on the event loop itself. That spares each frame two thread hops, and keeps a
CUDA graph on the thread that captured it.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from sonolock.landmark.engine import Engine, Job, Work
from sonolock.landmark.readings import Reading

T = TypeVar("T")

PAUSE_S = 0.001  # the event loop's shortest timer
SATURATED_S = 0.010  # after launching this long without a pause, frames may be queuing unread
MAX_READING_S = 0.030
MAX_LAUNCH_S = 0.020  # frames age while their launch runs, so under overload sessions take turns
SLICE_S = 0.004  # long work, such as seeding or a wide search, then lets other sessions in
PIECE_JOBS = 16  # the most of one session's jobs that run without a look at the clock


@dataclass(slots=True)
class _Task:
    """One frame's work. A usual frame is done in one launch; a costly one takes several."""

    work: Work[Any]
    future: asyncio.Future[Any]
    jobs: list[Job] | None = None  # what it stopped at

    def advance(self, until_s: float) -> Work[None]:
        done = 0
        try:
            self.jobs = next(self.work) if self.jobs is None else self.jobs
            while done < PIECE_JOBS or time.monotonic() < until_s:
                done += len(self.jobs)
                self.jobs = self.work.send((yield self.jobs))
        except StopIteration as stop:
            if not self.future.cancelled():
                self.future.set_result(stop.value)


class Scheduler:
    """Every session with a waiting frame shares the next launch. None waits for a batch to fill."""

    def __init__(self, engine: Engine, on_launch: Callable[[int], None] = lambda _: None) -> None:
        self.engine = engine
        self._on_launch = on_launch
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Task] = []
        self._busy_since_s = self._rested_at_s = self._arrived_at_s = 0.0
        self._cost_s = 1e-4  # of one session's frame, on average
        self._editing_s = self._edits_resume_at_s = 0.0
        self._is_settling = False
        self._threads = ThreadPoolExecutor(thread_name_prefix="volume")

    def note_arrival(self, apart_s: float) -> None:
        """Say that a frame has been read, which was sent `apart_s` after its stream's last."""
        if apart_s > 2 * PAUSE_S:  # a faster stream never runs dry, and nobody should wait for it
            self._arrived_at_s = time.monotonic()

    def track(self, work: Work[T]) -> asyncio.Future[T]:
        """Run a frame's work in the next launch. It starts only then, so it can pick the newest."""
        if not self._waiting:
            self._loop.call_soon(self._plan)
        future: asyncio.Future[T] = self._loop.create_future()
        self._waiting.append(_Task(_in_pieces(work), future))
        return future

    async def edit(self, work: Work[T]) -> T:
        """Run work that can wait, such as seeding, in slices with launches between them."""
        with closing(_in_pieces(work)) as pieces:
            readings: Any = None
            while True:
                while (wait_s := self._edits_resume_at_s - time.monotonic()) > 0:
                    await asyncio.sleep(wait_s)
                started_s = time.monotonic()
                try:
                    readings = self.engine.run(_ask(pieces.send(readings)))
                except StopIteration as stop:
                    result: T = stop.value
                    return result
                finally:
                    self._editing_s += time.monotonic() - started_s
                    if self._editing_s > SLICE_S:
                        self._editing_s = 0.0
                        self._edits_resume_at_s = time.monotonic() + 2 * PAUSE_S

    def aside(self, work: Work[T]) -> asyncio.Future[T]:
        """Run a 3D target's work, which blocks and gives the engine no job, on another thread."""
        return self._loop.run_in_executor(self._threads, self.engine.run, work)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _plan(self) -> None:
        now_s = time.monotonic()
        if now_s > self._rested_at_s:
            self._busy_since_s = now_s
        if now_s - self._busy_since_s > SATURATED_S:
            self._loop.call_later(PAUSE_S, self._read_on, now_s)
        else:
            self._launch()

    def _read_on(self, since_s: float) -> None:
        """Under overload, read the streams dry, so that only their newest frames are left."""
        now_s = time.monotonic()
        if now_s - self._arrived_at_s < PAUSE_S and now_s - since_s < MAX_READING_S:
            self._loop.call_later(PAUSE_S, self._read_on, since_s)
        else:
            self._busy_since_s = now_s
            self._launch()

    def _launch(self) -> None:
        most = max(1, int(MAX_LAUNCH_S / self._cost_s))
        batch, self._waiting = self._waiting[:most], self._waiting[most:]
        started_s = time.monotonic()
        try:
            outcomes = self.engine.run_all([task.advance(started_s + SLICE_S) for task in batch])
        except Exception as error:  # the device itself failed
            outcomes = [error] * len(batch)
        took_s = time.monotonic() - started_s
        self._cost_s = (self._cost_s + max(took_s / len(batch), 1e-5)) / 2
        # Sending a launch's results can take as long again. Only a gap beyond that is rest.
        self._rested_at_s = started_s + 2 * took_s
        for task, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, Exception) and not task.future.done():
                task.work.close()
                task.future.set_exception(outcome)
            elif not task.future.done():
                self._waiting.append(task)
        self._on_launch(len(batch))
        if self._waiting:
            self._loop.call_later(PAUSE_S, self._plan)  # first, results leave and frames come in
        self._settle_soon()

    def _settle_soon(self) -> None:
        if self.engine.has_lessons and not self._is_settling:
            self._is_settling = True
            self._loop.call_later(PAUSE_S, self._settle)

    def _settle(self) -> None:
        """Learn while no frame waits, which spares the next frames that time."""
        self._is_settling = False
        if not self._waiting:
            with suppress(Exception):  # a launch will try again, and has sessions to tell
                self.engine.settle()
                self._settle_soon()


def _in_pieces(work: Work[T]) -> Work[T]:
    """Pass work on, with no more than PIECE_JOBS jobs in a round."""
    with closing(work):
        readings: Any = None
        while True:
            try:
                jobs = work.send(readings)
            except StopIteration as stop:
                result: T = stop.value
                return result
            if len(jobs) <= PIECE_JOBS:
                readings = yield jobs
                continue
            jobs, readings = sorted(jobs, key=lambda job: job.rates is None), []  # lessons first
            for start in range(0, len(jobs), PIECE_JOBS):
                readings += yield jobs[start : start + PIECE_JOBS]


def _ask(jobs: list[Job]) -> Work[list[Reading]]:
    return (yield jobs)
