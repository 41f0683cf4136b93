"""Sending scenes to pages.

A page asks for each message. So nothing queues up for a slow one, and the page can date each
answer on its own clock: it was made no sooner than `waited_s` after the page asked.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Vector
from sonolock.viewer.feed import Feed
from sonolock.viewer.history import Cursor
from sonolock.viewer.messages import describe_picture, describe_sample, describe_scene, encode
from sonolock.viewer.pictures import Plane, planes_of
from sonolock.viewer.scene import Still

HEARTBEAT_S = 0.2
# A click can be on any of the last few pictures that were sent.
KEPT_PICTURES, KEPT_BYTES = 64, 96 << 20


class Gallery:
    """Numbers and encodes the pictures that pages ask for, each once."""

    def __init__(self) -> None:
        self._numbers = count(1)
        self._clickable: dict[int, Still] = {}
        self._held: dict[int, Still] = {}  # the one volume in which a target is being picked
        self._latest: tuple[Still, int, list[Plane]] | None = None
        self._centre_px: Vector | None = None  # slices stay where a lost target was last seen
        self._turn = asyncio.Lock()

    async def show(self, still: Still) -> tuple[int, list[Plane]]:
        async with self._turn:
            if self._latest is None or self._latest[0] is not still:
                number = next(self._numbers)
                if still.is_volume:
                    for seen in still.landmarks.values():
                        self._centre_px = seen.position_px or self._centre_px
                self._clickable[number] = still
                kept = min(max(KEPT_BYTES // still.pixels.nbytes, 3), KEPT_PICTURES)
                self._clickable = dict(list(self._clickable.items())[-kept:])
                planes = await asyncio.to_thread(planes_of, still, self._centre_px)
                self._latest = still, number, planes
            return self._latest[1:]

    def clicked(self, number: int) -> Still:
        if still := self._clickable.get(number) or self._held.get(number):
            return still
        raise PreconditionError("that picture is too old to place a landmark on; click again")

    async def slices(self, number: int, centre_px: Vector) -> bytes:
        """Hold on to a volume, and cut it through a point."""
        self._held = {number: (still := self.clicked(number))}
        bare = replace(still, landmarks={})
        planes = await asyncio.to_thread(planes_of, bare, centre_px)
        return encode(describe_picture(number, bare, planes), planes)


class Page:
    """What one page has been sent."""

    def __init__(self, feed: Feed, gallery: Gallery) -> None:
        self._feed, self._gallery = feed, gallery
        self._news: asyncio.Event | None = None
        self._still: Still | None = None
        self._cursor = Cursor()

    async def answer(self) -> bytes:
        """Return the newest scene: when it changes, or else as a heartbeat."""
        feed, asked_s = self._feed, time.monotonic()
        if self._news:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), HEARTBEAT_S)
        # The clock is read before the scene, so the page may expire it early, but never late.
        waited_s = time.monotonic() - asked_s
        self._news, scene = feed.news, feed.scene()
        cut, samples = feed.history.since(self._cursor)
        self._cursor = feed.history.cursor
        message = describe_scene(scene) | {"waited_s": waited_s, "cut": cut}
        message["samples"] = [describe_sample(sample) for sample in samples]
        planes: list[Plane] = []
        if scene.still is None:
            message["picture"] = None
        elif scene.still is not self._still:
            number, planes = await self._gallery.show(scene.still)
            message["picture"] = describe_picture(number, scene.still, planes)
        self._still = scene.still
        return encode(message, planes)
