"""An offline session in this process or on a server, behind the same three verbs."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.core.frame import Frame, Vector
from sonolock.core.observation import SeedReport
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.session.session import Session

if TYPE_CHECKING:
    from sonolock.client import Client
    from sonolock.landmark.engine import Engine
    from sonolock.sources import Source

T = TypeVar("T")
_FAILURES = {HoldReason.BAD_FRAME, HoldReason.TRACKER_FAULT, HoldReason.SHUTDOWN}
_FAILURES |= {HoldReason.DISCONNECTED, HoldReason.GEOMETRY_CHANGED}


def settings_for(source: Source, horizon_ms: float = 0.0) -> SessionSettings:
    """Return the settings of an offline session on a file."""
    if not 0 <= horizon_ms <= 1000:
        raise InvalidInputError(f"--horizon-ms must be from 0 to 1000, not {horizon_ms:g}")
    period_s = min(max(1 / (source.info.fps or 1), 0.001), 60.0)
    return SessionSettings(Purpose.OFFLINE, period_s, horizon_s=horizon_ms / 1000)


class Run(Protocol):
    """Answers every frame, in order."""

    def seed(self, frame: Frame, points_px: Mapping[str, Vector]) -> dict[str, SeedReport]: ...
    def load_target(self, library: Path) -> None: ...
    def track(self, frame: Frame, with_mask: bool = False) -> Result: ...
    def close(self) -> None: ...


class LocalRun:
    """In this process. A 3D target needs no engine."""

    def __init__(self, settings: SessionSettings, engine: Engine | None) -> None:
        self._engine, tracker = engine, None
        if engine:
            from sonolock.landmark.tracker import LandmarkTracker

            tracker = LandmarkTracker(engine)
        self.session = Session(settings, tracker)

    def seed(self, frame: Frame, points_px: Mapping[str, Vector]) -> dict[str, SeedReport]:
        return {n: self._finish(self.session.seed(n, frame, p)) for n, p in points_px.items()}

    def load_target(self, library: Path) -> None:
        from sonolock.volume.library import Library

        self.session.set_target(Library.load(library))

    def track(self, frame: Frame, with_mask: bool = False) -> Result:
        measured = self._finish(self.session.measure(frame, with_mask=with_mask))
        return _checked(self.session.conclude(measured, frame.captured_at_s), frame)

    def close(self) -> None:
        self.session.close(0.0)

    def _finish(self, work: Generator[Any, Any, T]) -> T:
        if self._engine:
            return self._engine.run(work)
        try:
            next(work)
        except StopIteration as stop:
            result: T = stop.value
            return result
        raise RuntimeError("landmarks need an engine")


class RemoteRun:
    """On a server, through the SDK."""

    def __init__(self, settings: SessionSettings, client: Client) -> None:
        self._session = client.session(settings=settings)

    def seed(self, frame: Frame, points_px: Mapping[str, Vector]) -> dict[str, SeedReport]:
        return self._session.init_landmarks(frame, points_px)

    def load_target(self, library: Path) -> None:
        self._session.init_target(library)

    def track(self, frame: Frame, with_mask: bool = False) -> Result:
        return _checked(self._session.track(frame, with_mask=with_mask), frame)

    def close(self) -> None:
        self._session.close()


def _checked(result: Result, frame: Frame) -> Result:
    """A live stream goes on after a failure. In a file it would pass for a lost landmark."""
    failures = _FAILURES.intersection(result.reasons)
    if failures or result.captured_at_s is None:
        cause = result.detail or ", ".join(failures or result.reasons)
        raise SonolockError(f"the frame at {frame.captured_at_s:g} s was not tracked: {cause}")
    return result
