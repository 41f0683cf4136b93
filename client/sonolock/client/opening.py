"""Lets a call that opens something be awaited, or used directly in `async with`."""

from collections.abc import Coroutine, Generator
from typing import Any, Generic, TypeVar

from sonolock.client.connection import Resource

R = TypeVar("R", bound=Resource)


class Opening(Generic[R]):
    """A session or watcher that is being opened."""

    def __init__(self, opening: Coroutine[Any, Any, R]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, R]:
        return self._opening.__await__()

    async def __aenter__(self) -> R:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.close()
