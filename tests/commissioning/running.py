"""The command, in this process."""

from typer.testing import CliRunner

from sonolock.cli.main import build_app


def commission(server, folder, *options, out="qa.html"):
    """Run it against a server, with its report in a folder. Errors are raised."""
    words = "commission", "--server", server.address, "--out", folder / out, *options
    return CliRunner().invoke(
        build_app("commission"), list(map(str, words)), catch_exceptions=False
    )
