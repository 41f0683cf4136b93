"""Playing, pausing and scrubbing a file or a recording."""

import asyncio
import time
from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from sonolock.core.errors import SonolockError
from sonolock.viewer.commands import Command, Place, Play, Seek
from sonolock.viewer.feed import Feed
from sonolock.viewer.history import MOST_SAMPLES, SPAN_S, Sample
from sonolock.viewer.scene import Playback, Scene, Still

LONGEST_GAP_S = 1.0  # a longer one between two frames is cut short


class Reel(Protocol):
    """A file or recording as numbered scenes. Its calls block, and are made one at a time."""

    @property
    def count(self) -> int: ...

    @property
    def loops_from(self) -> int | None:
        """Where playing goes on after the end, if it does."""

    def time_of(self, index: int) -> float: ...

    def scene(self, index: int) -> Scene:
        """Return soon, with `busy` set if another call is needed."""

    def samples(self, indices: range) -> list[Sample]:
        """Return the history that ends with the scene that was shown last."""

    def edit(self, command: Command, index: int, clicked: Still | None) -> None: ...


class Player(Feed):
    """Shows every frame: in real time if it can, and otherwise more slowly."""

    def __init__(self, reel: Reel, start: int = 0) -> None:
        super().__init__()
        self._reel, self._scene = reel, reel.scene(start)
        self._index = self._shown = start
        self._history_end: int | None = None  # None: it must be built again
        self._playing = False
        self._due_s = 0.0  # of the present frame
        self._failure = ""
        self._asked = asyncio.Event()
        self._turn = asyncio.Lock()

    def scene(self) -> Scene:
        reel, scene = self._reel, self._scene
        times_s = reel.time_of(self._shown), reel.time_of(reel.count - 1)
        playback = Playback(self._shown, reel.count, *times_s, self._playing)
        return replace(scene, playback=playback, notice=self._failure or scene.notice)

    async def run(self) -> None:
        while True:
            self._asked.clear()
            async with self._turn:
                await self._show(self._index)
            self.announce()
            if self._failure or not self._scene.busy:
                await self._wait()

    async def apply(self, command: Command, clicked: Still | None) -> None:
        if isinstance(command, Seek):
            self._index, self._playing = min(max(command.index, 0), self._reel.count - 1), False
        elif isinstance(command, Play):
            self._set_playing(command.do == "play")
        else:
            async with self._turn:
                is_first = isinstance(command, Place) and not self._scene.status.landmarks
                await asyncio.to_thread(self._reel.edit, command, self._shown, clicked)
                self._history_end = None
                if is_first:
                    self._set_playing(True)
        self._asked.set()

    def _set_playing(self, playing: bool) -> None:
        last = self._reel.count - 1
        self._playing, self._due_s = playing and last > 0, time.monotonic()
        if self._playing and self._index == last:
            self._index = self._reel.loops_from or 0

    async def _show(self, index: int) -> None:
        try:
            scene, samples, continues = await asyncio.to_thread(self._read, index)
        except (SonolockError, OSError) as error:
            self._failure, self._playing = str(error), False
            if self._index == index:
                self._index = self._shown
            return
        self._scene, self._shown, self._failure = scene, index, ""
        self._history_end = None if scene.busy else index
        if not continues:
            self.history.cut()
        for sample in samples:
            self.history.add(sample)

    def _read(self, index: int) -> tuple[Scene, list[Sample], bool]:
        reel, end = self._reel, self._history_end
        scene = reel.scene(index)
        if scene.busy:
            return scene, [], False
        if end is not None and index - 1 <= end <= index:
            return scene, reel.samples(range(end + 1, index + 1)), True
        first = bisect_left(range(index), reel.time_of(index) - SPAN_S, key=reel.time_of)
        return scene, reel.samples(range(max(first, index - MOST_SAMPLES), index + 1)), False

    async def _wait(self) -> None:
        """Return when a command has come, or when the next frame is due."""
        reel, index = self._reel, self._index
        following = index + 1 if index + 1 < reel.count else reel.loops_from
        if following is None or following == index:
            self._playing = False
            self.announce()
        if following is None or not self._playing:
            await self._asked.wait()
            return
        gap_s = reel.time_of(following) - reel.time_of(index)
        if following < index:
            gap_s = reel.time_of(index) / index  # round the loop in one mean period
        due_s = max(self._due_s + min(gap_s, LONGEST_GAP_S), time.monotonic())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._asked.wait(), due_s - time.monotonic())
        if not self._asked.is_set():
            self._index, self._due_s = following, due_s
