"""Files between the browser and a feed. They pass through a private folder, in pieces."""

import asyncio
import tempfile
from pathlib import Path
from typing import Literal

from aiohttp import web

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.viewer.commands import Load, Save
from sonolock.viewer.feed import Feed
from sonolock.wire.sessions import parse_snapshot
from sonolock.wire.snapshot_files import MOST_BYTES

_PIECE_BYTES = 1 << 18
_ROUGH = (
    "It was saved before two like breaths had been tracked, "
    "so another day can be compared with it only roughly."
)


async def download(
    feed: Feed, request: web.Request, what: Literal["snapshot", "tracks"]
) -> web.StreamResponse:
    with tempfile.TemporaryDirectory(prefix="sonolock-") as folder:
        path = Path(folder, "tracks.csv" if what == "tracks" else "snapshot")
        while not path.exists():
            if request.transport is None:  # The page has been closed.
                return web.Response()
            await feed.apply(Save(what, path), None)
        response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        if what == "snapshot" and not parse_snapshot(path.read_bytes()).view.HasField("rest"):
            response.headers["Caveat"] = _ROUGH
        response.content_length = path.stat().st_size  # so that a cut-off file is an error
        await response.prepare(request)
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                await response.write(piece)
        return response


async def upload(feed: Feed, request: web.Request) -> None:
    if (request.content_length or 0) > MOST_BYTES:
        raise LimitError(f"a snapshot has at most {MOST_BYTES >> 20} MB, so this file is not one")
    with tempfile.TemporaryDirectory(prefix="sonolock-") as folder:
        path, left = Path(folder, "snapshot"), request.content_length or 0
        with path.open("wb") as file:
            while left and (piece := await request.content.read(min(left, _PIECE_BYTES))):
                left -= file.write(piece)
        try:
            await asyncio.shield(feed.apply(Load(path, request.query.get("page", "")[:64]), None))
        except InvalidInputError as error:  # The copy's path would mean nothing to the user.
            raise InvalidInputError(str(error).replace(f" {path}", "")) from None
