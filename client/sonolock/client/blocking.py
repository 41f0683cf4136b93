"""The blocking SDK: the asyncio one, run on a background thread that the process shares.

That thread also renews leases and receives results while the caller is busy elsewhere.
"""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Iterator
from queue import SimpleQueue
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from typing_extensions import Self

from sonolock.client.client import DEFAULT_ADDRESS, AsyncClient
from sonolock.client.connection import Credentials, Resource
from sonolock.client.session import AsyncSession
from sonolock.client.watcher import AsyncWatcher, Update
from sonolock.core.result import Result

A = TypeVar("A", bound=Resource)
P = ParamSpec("P")
R = TypeVar("R")
W = TypeVar("W")

_starting = threading.Lock()


@functools.cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sonolock-client", daemon=True).start()
    return loop


def _run(awaitable: Awaitable[R]) -> R:
    """Like run_coroutine_threadsafe, which wakes the caller later: by 3% of a round trip."""
    outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    tasks: list[asyncio.Task[None]] = []

    async def run() -> None:
        try:
            outcome.put((await awaitable, None))
        except BaseException as error:
            outcome.put((None, error))

    with _starting:
        loop = _background_loop()
    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run())))
    try:
        value, error = outcome.get()
    except BaseException:  # Ctrl-C
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        raise
    if error:
        raise error
    result: R = value
    return result


class _Blocking(Generic[A]):
    def __init__(self, inner: A) -> None:
        self._inner = inner

    def close(self) -> None:
        """Do what leaving the `with` block does."""
        _run(self._inner.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _opening(
    method: Callable[Concatenate[A, P], Awaitable[R]], wrap: Callable[[R], W]
) -> Callable[Concatenate[_Blocking[A], P], W]:
    """Return the blocking form of a method, with its signature and its docstring."""

    @functools.wraps(method)
    def call(self: _Blocking[A], /, *args: P.args, **kwargs: P.kwargs) -> W:
        return wrap(_run(method(self._inner, *args, **kwargs)))

    return call


def _blocking(
    method: Callable[Concatenate[A, P], Awaitable[R]],
) -> Callable[Concatenate[_Blocking[A], P], R]:
    return _opening(method, lambda value: value)


class Watcher(_Blocking[AsyncWatcher]):
    """The blocking form of `AsyncWatcher`."""

    next = _blocking(AsyncWatcher.next)

    @property
    def latest(self) -> Result:
        """The newest result as it stands now. Reading it never waits."""
        return self._inner.latest

    def __iter__(self) -> Iterator[Update]:
        while update := _run(anext(self._inner, None)):
            yield update


class Session(_Blocking[AsyncSession]):
    """The blocking form of `AsyncSession`. Any thread may call it."""

    track = _blocking(AsyncSession.track)
    submit = _blocking(AsyncSession.submit)
    init_landmark = _blocking(AsyncSession.init_landmark)
    init_landmarks = _blocking(AsyncSession.init_landmarks)
    suggest_landmarks = _blocking(AsyncSession.suggest_landmarks)
    init_target = _blocking(AsyncSession.init_target)
    remove_landmark = _blocking(AsyncSession.remove_landmark)
    update = _blocking(AsyncSession.update)
    set_reference = _blocking(AsyncSession.set_reference)
    zero_here = _blocking(AsyncSession.zero_here)
    arm = _blocking(AsyncSession.arm)
    disarm = _blocking(AsyncSession.disarm)
    info = _blocking(AsyncSession.info)
    snapshot = _blocking(AsyncSession.snapshot)
    load_snapshot = _blocking(AsyncSession.load_snapshot)
    detach = _blocking(AsyncSession.detach)
    end = _blocking(AsyncSession.end)
    watch = _opening(AsyncSession.watch, Watcher)

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def latest(self) -> Result:
        """The newest result for this handle's frames, as it stands now. Reading it never waits."""
        return self._inner.latest


class Client(_Blocking[AsyncClient]):
    """The blocking form of `AsyncClient`. Closing it closes its sessions and watchers."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        credentials: Credentials | None = None,
        *,
        timeout_s: float = 10.0,
    ) -> None:
        super().__init__(AsyncClient(address, credentials, timeout_s=timeout_s))

    info = _blocking(AsyncClient.info)
    sessions = _blocking(AsyncClient.sessions)
    session = _opening(AsyncClient.session, Session)
    restore = _opening(AsyncClient.restore, Session)
    attach = _opening(AsyncClient.attach, Session)
