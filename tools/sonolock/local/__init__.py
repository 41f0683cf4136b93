"""Sonolock as a library: a session in this process, with the SDK's verbs, settings and results."""

from sonolock.local.files import suggest, track
from sonolock.local.session import Session

__all__ = ["Session", "suggest", "track"]
