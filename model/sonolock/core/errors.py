"""Errors that users can act on. Each message names the cause and, where there is one, the fix."""


class SonolockError(Exception):
    """The base of every error that Sonolock raises on purpose."""


class InvalidInputError(SonolockError, ValueError):
    """A value, frame or file cannot be used as it is."""


class LimitError(SonolockError):
    """A stated limit of size, number or rate would be passed."""


class NotFoundError(SonolockError):
    """No session or landmark has this name."""


class PreconditionError(SonolockError):
    """The request is well formed, but the present state does not allow it."""


class DeviceError(SonolockError):
    """The requested device or runtime is missing, or does not compute correctly."""
