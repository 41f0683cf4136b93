"""The entry point: picks the subcommand and turns errors into one line."""

import importlib
import sys

import typer

from sonolock.core.errors import SonolockError

# Each has a module of its name here, holding `command`: a function, or a Typer of subcommands.
COMMANDS = {
    "demo": "Track the built-in phantom through a real server.",
    "serve": "Run the tracking service.",
    "track": "Track landmarks or a 3D target through a file or folder.",
    "analyse": "Study the motion in scans, or report recorded fractions.",
    "info": "Show the size, spacing and frame rate of a file or folder.",
    "view": "Watch a live session, a file or a recording in a browser.",
    "bridge": "Connect an OpenIGTLink scanner and its clients to the service.",
    "replay": "Run a recording again and explain its holds.",
    "library": "Build the feature library of a 3D target.",
    "train": "Train or fine-tune the landmark features.",
    "evaluate": "Score the tracker on annotated sequences.",
    "phantom": "Write a phantom sequence, or play one as a scanner.",
    "commission": "Run the QA protocol against a server and write a report.",
}


def build_app(chosen: str | None) -> typer.Typer:
    """Return the application. Only the chosen command is imported, which keeps start-up short."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help="Real-time ultrasound tracking for radiotherapy research.")(lambda: None)
    for name, summary in COMMANDS.items():
        if name != chosen:
            app.command(name, help=summary)(lambda: None)
            continue
        command = importlib.import_module(f"sonolock.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    """Run the command line."""
    chosen = next((word for word in sys.argv[1:] if not word.startswith("-")), None)
    try:
        build_app(chosen)(prog_name="sonolock")
    except (SonolockError, OSError) as error:
        sys.exit(f"error: {error}")
