"""Sonolock as a library: a session in this process, with the SDK's verbs, settings and results."""

from sonolock.local.files import track
from sonolock.local.session import Session

__all__ = ["Session", "track"]
