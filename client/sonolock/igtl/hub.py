"""A listening socket that sends the same messages to every client, and waits for none."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

from sonolock.core.errors import InvalidInputError
from sonolock.igtl.messages import Message, ProtocolError, encode, read_message
from sonolock.wire.transport import is_loopback

MAX_CLIENTS = 16
MAX_REQUEST_BYTES = 1 << 16
MAX_BACKLOG_BYTES = 1 << 16
_REQUEST_GAP_S = 0.002

Handler = Callable[[Message, bool], Awaitable[None]]  # a request, and whether it came from here

log = logging.getLogger(__name__)


def split_address(address: str) -> tuple[str, int]:
    """Split HOST:PORT. A port alone is on this computer."""
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) <= 0xFFFF):
        raise InvalidInputError(f"an address is HOST:PORT or PORT, not {address!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


class Hub:
    """Serves OpenIGTLink clients within `async with`."""

    def __init__(
        self, address: str, handler: Handler | None = None, allow_insecure: bool = False
    ) -> None:
        self.host, self.port = split_address(address)
        if not (is_loopback(self.host) or allow_insecure):
            raise InvalidInputError(
                f"OpenIGTLink has no authentication or encryption, so anyone who can reach "
                f"{self.host} could connect; to listen there anyway, add --allow-insecure"
            )
        self.joined = asyncio.Event()  # set by the first client
        self._handler = handler
        self._clients: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}
        # Older clients lose their place in the stream at a version 2 header. So, as with Plus,
        # a client gets such headers only after it has sent one, which 3D Slicer does at once.
        self._reads_version_2: set[asyncio.StreamWriter] = set()

    def __len__(self) -> int:
        return len(self._clients)

    async def __aenter__(self) -> Self:
        try:
            self._server = await asyncio.start_server(self._admit, self.host, self.port)
        except OSError as error:
            raise InvalidInputError(f"cannot listen on {self.host}:{self.port}: {error}") from None
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        tasks = list(self._clients.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def send(self, *messages: Message) -> None:
        """Send small messages that must not be missed. A client that falls behind is cut off."""
        data = {version: b"".join(encode(m, version) for m in messages) for version in (1, 2)}
        for writer in self._open_writers():
            if writer.transport.get_write_buffer_size() > MAX_BACKLOG_BYTES:
                log.warning("closed a client that had stopped reading")
                writer.transport.abort()
            else:
                writer.write(data[2 if writer in self._reads_version_2 else 1])

    def offer(self, *messages: Message) -> None:
        """Send images. A client that is still taking the last ones goes without."""
        if ready := [w for w in self._open_writers() if not w.transport.get_write_buffer_size()]:
            data = b"".join(map(encode, messages))
            for writer in ready:
                writer.write(data)

    def _open_writers(self) -> list[asyncio.StreamWriter]:
        return [writer for writer in self._clients if not writer.is_closing()]

    def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._clients) >= MAX_CLIENTS:
            writer.transport.abort()
            return
        if self._handler:
            # The default buffer would queue minutes of old answers for a client that has stalled.
            link = writer.get_extra_info("socket")
            link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MAX_BACKLOG_BYTES // 4)
        self._clients[writer] = asyncio.create_task(self._listen(reader, writer))
        self.joined.set()

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, EOFError):
                is_local = is_loopback((writer.get_extra_info("peername") or ("?",))[0])
                while True:
                    request = await read_message(reader, MAX_REQUEST_BYTES)
                    if request.header_version == 2:
                        self._reads_version_2.add(writer)
                    if self._handler:
                        await self._handler(request, is_local)
                    await asyncio.sleep(_REQUEST_GAP_S)  # a flood must not delay the frames
        except ProtocolError as error:
            log.warning("closed a client: %s", error)
        finally:
            del self._clients[writer]
            self._reads_version_2.discard(writer)
            writer.transport.abort()
