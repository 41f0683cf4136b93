"""A queue in which the newest wins, so that lag cannot build up."""

import asyncio
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class Mailbox(Generic[T]):
    """Holds the newest few items for one reader. Use it from one event loop."""

    def __init__(self, capacity: int = 1) -> None:
        self._items: deque[T] = deque(maxlen=capacity)
        self._changed = asyncio.Event()
        self.closed = False

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: T) -> T | None:
        """Add an item, and return the oldest if that had to make room."""
        displaced = self._items[0] if len(self._items) == self._items.maxlen else None
        self._items.append(item)
        self._changed.set()
        return displaced

    def take(self) -> T | None:
        """Return the oldest item, if there is one."""
        return self._items.popleft() if self._items else None

    def close(self) -> None:
        """Let the reader finish once it has taken what is left."""
        self.closed = True
        self._changed.set()

    async def wait(self) -> bool:
        """Wait for an item. False means that none is left and none will come."""
        while not (self._items or self.closed):
            self._changed.clear()
            await self._changed.wait()
        return bool(self._items)

    def __aiter__(self) -> "Mailbox[T]":
        return self

    async def __anext__(self) -> T:
        if not await self.wait():
            raise StopAsyncIteration
        return self._items.popleft()
