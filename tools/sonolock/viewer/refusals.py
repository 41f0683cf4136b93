"""Errors in the words of the page's user, who has neither a command line nor a gRPC manual."""

from sonolock.viewer.commands import FieldError


def plain(error: Exception) -> str:
    from sonolock.wire.errors import UnavailableError  # it loads gRPC, which a file never needs

    if isinstance(error, UnavailableError):
        return "the server does not answer"
    return str(error)


def describe_refusal(error: Exception) -> dict[str, str]:
    return {"refusal": plain(error), "field": error.field if isinstance(error, FieldError) else ""}
