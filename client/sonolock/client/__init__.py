"""The SDK. `Client` blocks; `AsyncClient` has the same calls for asyncio."""

from sonolock.client.blocking import Client, Session, Watcher
from sonolock.client.client import AsyncClient
from sonolock.client.connection import Credentials
from sonolock.client.session import AsyncSession
from sonolock.client.watcher import AsyncWatcher, Update
from sonolock.core.errors import (
    InvalidInputError,
    LimitError,
    NotFoundError,
    PreconditionError,
    SonolockError,
)
from sonolock.core.frame import Frame, Geometry
from sonolock.core.observation import SeedReport, SeedWarning, State, Suggestion
from sonolock.core.plan import Move, PlanComparison
from sonolock.core.result import HoldReason, Landmark, Result
from sonolock.core.settings import Calibration, Purpose, SessionSettings, Window
from sonolock.core.state import Change, Reference, Subject
from sonolock.wire.errors import (
    PermissionDeniedError,
    ServerError,
    UnauthenticatedError,
    UnavailableError,
)
from sonolock.wire.info import ServerInfo, SessionInfo

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "AsyncWatcher",
    "Calibration",
    "Change",
    "Client",
    "Credentials",
    "Frame",
    "Geometry",
    "HoldReason",
    "InvalidInputError",
    "Landmark",
    "LimitError",
    "Move",
    "NotFoundError",
    "PermissionDeniedError",
    "PlanComparison",
    "PreconditionError",
    "Purpose",
    "Reference",
    "Result",
    "SeedReport",
    "SeedWarning",
    "ServerError",
    "ServerInfo",
    "Session",
    "SessionInfo",
    "SessionSettings",
    "SonolockError",
    "State",
    "Subject",
    "Suggestion",
    "UnauthenticatedError",
    "UnavailableError",
    "Update",
    "Watcher",
    "Window",
]
