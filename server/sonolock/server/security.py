"""Who is calling, and what they may do."""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

import grpc
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator

from sonolock.core.errors import InvalidInputError
from sonolock.server.settings import AnyCase, ServerSettings, explain, read_toml
from sonolock.wire.errors import (
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
    code_of,
)
from sonolock.wire.transport import AUTHORIZATION_KEY

Context = grpc.aio.ServicerContext[Any, Any]

_MIN_TOKEN_LENGTH = 16


class Right(StrEnum):
    """What a client may do to sessions."""

    FEED = "feed"
    WATCH = "watch"
    OPERATE = "operate"  # landmarks, reference, settings, arming and snapshots


@dataclass(frozen=True)
class Caller:
    """An authenticated client. Its name is the author of its edits in the journal."""

    name: str
    rights: frozenset[Right] = frozenset(Right)

    def require(self, *any_of: Right) -> None:
        """Raise unless the caller has at least one of these rights."""
        if self.rights.isdisjoint(any_of):
            raise PermissionDeniedError(
                f"{self.name!r} lacks the right to {' or '.join(any_of)}; "
                "rights are granted in the server's access file"
            )


class _Client(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    name: str = Field(min_length=1)
    rights: frozenset[Annotated[Right, AnyCase]] = Field(min_length=1)
    token: SecretStr | None = Field(None, min_length=_MIN_TOKEN_LENGTH)
    common_name: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _has_one_proof(self) -> Self:
        if (self.token is None) == (self.common_name is None):
            raise ValueError("give either token or common_name")
        return self


class _AccessFile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    clients: list[_Client] = Field(min_length=1)


Proof = bytes | str  # a token's hash, or a certificate's common name
Callers = dict[Proof, Caller]


def read_callers(settings: ServerSettings) -> Callers | None:
    """Return the callers of the access file, or None if there is no file and anyone may call."""
    if settings.access_file is None:
        return None
    callers: Callers = {}
    for client in _read_clients(settings.access_file):
        if client.common_name and not settings.client_ca:
            raise InvalidInputError(f"{client.name!r} has a common_name, which needs client_ca")
        proof = _digest(client.token.get_secret_value()) if client.token else client.common_name
        assert proof
        if proof in callers:
            raise InvalidInputError(
                f"{callers[proof].name!r} and {client.name!r} in {settings.access_file} "
                "have the same token or common_name"
            )
        callers[proof] = Caller(client.name, client.rights)
    return callers


class Access:
    """Maps a call's token or certificate to a caller, and ends the call if that is revoked."""

    def __init__(self, callers: Callers | None) -> None:
        self._callers = callers
        self._calls: dict[asyncio.Task[Any], tuple[Context, Proof, Caller]] = {}
        self._endings: set[asyncio.Task[None]] = set()  # asyncio itself keeps no task alive

    def identify(self, context: Context) -> Caller:
        """Return the caller of this task's call. A token counts before a certificate."""
        names = context.auth_context().get("x509_common_name", ())
        common_name = next((name.decode(errors="replace") for name in names), "")
        if self._callers is None:
            return Caller(common_name or f"anonymous@{context.peer().rpartition(':')[0]}")
        scheme, _, token = metadata_of(context, AUTHORIZATION_KEY).partition(" ")
        proof = _digest(token) if scheme.lower() == "bearer" else common_name
        if proof not in self._callers:
            raise UnauthenticatedError(
                "the token or certificate is missing, or is not in the server's access file"
            )
        task = asyncio.current_task()
        assert task
        self._calls[task] = context, proof, self._callers[proof]
        task.add_done_callback(lambda done: self._calls.pop(done, None))
        return self._callers[proof]

    def replace(self, callers: Callers | None) -> int:
        """Take up a new access file. End the calls of all who lose a right, and count them.

        Rights are checked when a call begins, and a stream can last for hours.
        """
        self._callers, count = callers, len(self._calls)
        if callers is None:
            return 0
        for task, (_, proof, before) in list(self._calls.items()):
            if proof not in callers:
                self._end(task, UnauthenticatedError("the token or certificate has been revoked"))
            elif before.rights - callers[proof].rights:
                # A client calls again after this error, and is then judged by its new rights.
                self._end(task, UnavailableError("this client's rights have changed"))
        return count - len(self._calls)

    def _end(self, task: asyncio.Task[Any], error: Exception) -> None:
        context = self._calls.pop(task)[0]

        async def end() -> None:
            # The handler stops as soon as the status is queued, even if the client reads nothing.
            task.cancel()
            with suppress(grpc.aio.BaseError):
                await context.abort(code_of(error), str(error))

        self._endings.add(ending := asyncio.create_task(end()))
        ending.add_done_callback(self._endings.discard)


def metadata_of(context: Context, key: str) -> str:
    """Return a call's metadata under a key, or an empty string."""
    return next((str(v) for k, v in context.invocation_metadata() or () if k == key), "")


def _read_clients(path: Path) -> list[_Client]:
    try:
        return _AccessFile.model_validate(read_toml(path)).clients
    except ValidationError as error:
        raise InvalidInputError(f"{path}: {explain(error)}") from None


def _digest(token: str) -> bytes:
    """Tokens are looked up by hash, so that the time taken says nothing about them."""
    return hashlib.sha256(token.strip().encode()).digest()
