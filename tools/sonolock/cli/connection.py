"""The options of every command that talks to a server."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonolock.core.errors import InvalidInputError

if TYPE_CHECKING:
    from sonolock.client import Client, Credentials

TOKEN_VARIABLE = "SONOLOCK_TOKEN"  # never a flag, which other users could read in the process list


def _file(text: str) -> Any:
    return typer.Option(help=text, exists=True, dir_okay=False, rich_help_panel="Connection")


ServerOption = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="The server's address.", rich_help_panel="Connection"),
]
CaOption = Annotated[Path | None, _file("Use TLS, and trust this authority (PEM).")]
CertOption = Annotated[Path | None, _file("This client's certificate, for mutual TLS (PEM).")]
KeyOption = Annotated[Path | None, _file("That certificate's private key (PEM).")]
TokenFileOption = Annotated[Path | None, _file(f"A bearer token; or set {TOKEN_VARIABLE}.")]


def credentials(
    ca: Path | None = None,
    cert: Path | None = None,
    key: Path | None = None,
    token_file: Path | None = None,
) -> "Credentials":
    """Return the credentials that the options name."""
    from sonolock.client import Credentials

    try:
        token = token_file.read_text("utf-8-sig") if token_file else os.getenv(TOKEN_VARIABLE, "")
    except UnicodeError:
        raise InvalidInputError(f"{token_file} is not text in UTF-8") from None
    return Credentials(token.strip() or None, ca, cert, key)


def connect(
    server: str | None,
    ca: Path | None = None,
    cert: Path | None = None,
    key: Path | None = None,
    token_file: Path | None = None,
) -> "Client":
    """Return a client. gRPC is imported only now, so that commands which need none start sooner."""
    from sonolock.client import Client
    from sonolock.client.client import DEFAULT_ADDRESS

    return Client(server or DEFAULT_ADDRESS, credentials(ca, cert, key, token_file))
