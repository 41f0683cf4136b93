"""Who is calling, and what they may do."""

import hashlib
import ssl
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

import grpc
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator

from sonolock.core.errors import InvalidInputError
from sonolock.server.settings import AnyCase, ServerSettings, explain, read_toml
from sonolock.wire.errors import PermissionDeniedError, UnauthenticatedError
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
    model_config = ConfigDict(frozen=True, extra="forbid")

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


class Access:
    """Maps a call's token or certificate to a caller."""

    def __init__(self, settings: ServerSettings) -> None:
        self._open = settings.access_file is None
        self._callers: dict[bytes | str, Caller] = {}
        if settings.access_file is None:
            return
        for client in _read_clients(settings.access_file):
            if client.common_name and not settings.client_ca:
                raise InvalidInputError(f"{client.name!r} has a common_name, which needs client_ca")
            proof = client.token and _digest(client.token.get_secret_value())
            key = proof or str(client.common_name)
            if key in self._callers:
                raise InvalidInputError(
                    f"{self._callers[key].name!r} and {client.name!r} in {settings.access_file} "
                    "have the same token or common_name"
                )
            self._callers[key] = Caller(client.name, client.rights)

    def identify(self, context: Context) -> Caller:
        """Return the caller. A token, when there is one, counts before a certificate."""
        names = context.auth_context().get("x509_common_name", ())
        common_name = next((name.decode(errors="replace") for name in names), "")
        if self._open:
            return Caller(common_name or f"anonymous@{context.peer().rpartition(':')[0]}")
        scheme, _, token = metadata_of(context, AUTHORIZATION_KEY).partition(" ")
        key = _digest(token.strip()) if scheme.lower() == "bearer" else common_name
        if key not in self._callers:
            raise UnauthenticatedError(
                "the token or certificate is missing, or is not in the server's access file"
            )
        return self._callers[key]


def metadata_of(context: Context, key: str) -> str:
    """Return a call's metadata under a key, or an empty string."""
    return next((str(v) for k, v in context.invocation_metadata() or () if k == key), "")


def server_credentials(settings: ServerSettings) -> grpc.ServerCredentials | None:
    """Return the TLS credentials, if the settings ask for TLS."""
    if settings.tls_cert is None or settings.tls_key is None:
        return None
    # gRPC reports a bad file only as a failure to bind the port.
    try:
        check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        check.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.client_ca:
            check.load_verify_locations(settings.client_ca)
    except ssl.SSLError as error:
        raise InvalidInputError(
            "tls_cert, tls_key and client_ca must be PEM files, with a key that matches the "
            f"certificate and has no password: {error}"
        ) from None
    return grpc.ssl_server_credentials(
        [(settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())],
        root_certificates=settings.client_ca.read_bytes() if settings.client_ca else None,
        require_client_auth=settings.client_ca is not None,
    )


def _read_clients(path: Path) -> list[_Client]:
    try:
        return _AccessFile.model_validate(read_toml(path)).clients
    except ValidationError as error:
        raise InvalidInputError(f"{path}: {explain(error)}") from None


def _digest(token: str) -> bytes:
    """Tokens are looked up by hash, so that the time taken says nothing about them."""
    return hashlib.sha256(token.encode()).digest()
