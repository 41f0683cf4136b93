"""The errors that only a connection can have, and every error's status code."""

from grpc import StatusCode

from sonolock.core.errors import (
    InvalidInputError,
    LimitError,
    NotFoundError,
    PreconditionError,
    SonolockError,
)


class UnavailableError(SonolockError):
    """The server cannot be reached, does not answer in time, or is shutting down."""


class UnauthenticatedError(SonolockError):
    """The server does not know this client."""


class PermissionDeniedError(SonolockError):
    """The client lacks the right to do this."""


class ServerError(SonolockError):
    """The server failed at something that it should be able to do."""


_CODES: dict[type[SonolockError], StatusCode] = {
    InvalidInputError: StatusCode.INVALID_ARGUMENT,
    LimitError: StatusCode.RESOURCE_EXHAUSTED,
    NotFoundError: StatusCode.NOT_FOUND,
    PreconditionError: StatusCode.FAILED_PRECONDITION,
    UnauthenticatedError: StatusCode.UNAUTHENTICATED,
    PermissionDeniedError: StatusCode.PERMISSION_DENIED,
    UnavailableError: StatusCode.UNAVAILABLE,
}
_KINDS = {code: kind for kind, code in _CODES.items()} | {
    StatusCode.DEADLINE_EXCEEDED: UnavailableError,
    StatusCode.CANCELLED: UnavailableError,
}


def code_of(error: Exception) -> StatusCode:
    """Return the status code that reports an error."""
    return next((c for kind, c in _CODES.items() if isinstance(error, kind)), StatusCode.INTERNAL)


def kind_of(code: StatusCode) -> type[SonolockError]:
    """Return the error that a status code stands for."""
    return _KINDS.get(code, ServerError)


def check_limit(name: str, wanted: float, limit: float) -> None:
    if wanted > limit:
        raise LimitError(f"this would need {name} of {wanted}, and the server's is {limit}")
