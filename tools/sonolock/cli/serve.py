"""`sonolock serve`: every setting of the server is a flag."""

import inspect
import os
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from sonolock.server.installation import check_installation
from sonolock.server.settings import ServerSettings, load_settings

if TYPE_CHECKING:
    from sonolock.server.app import Server


def command(
    config: Annotated[
        str | None, typer.Option(metavar="FILE", help="A TOML file of these settings.")
    ] = None,
    until_eof: Annotated[bool, typer.Option("--until-eof", hidden=True)] = False,
    **flags: object,
) -> None:
    """Run the tracking service. Each flag is also a variable: --port is SONOLOCK_PORT."""
    check_installation()
    settings = load_settings(config, **flags)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines are not JSON
    from sonolock.server.main import run

    run(settings, _announce, until_eof)


def _announce(server: "Server") -> None:
    metrics = f", metrics on {server.metrics_address}" if server.metrics_address else ""
    print(f"Sonolock is ready on {server.address}{metrics}", flush=True)


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    """Return a flag that passes text on, so that the settings check all three sources alike."""
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    option = typer.Option(
        help=field.description,
        metavar="|".join(choices) or name.rpartition("_")[2].upper(),
        show_default=field.default is not None and str(field.default),
    )
    kind: Any = Annotated[bool | None if field.annotation is bool else str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)


_own = list(inspect.signature(command).parameters.values())[:-1]
_settings = [_flag(name, field) for name, field in ServerSettings.model_fields.items()]
command.__signature__ = inspect.Signature(_own + _settings)  # type: ignore[attr-defined]
command.__annotations__ = {flag.name: flag.annotation for flag in _own + _settings}
