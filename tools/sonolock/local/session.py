"""A session that needs no server."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, Unpack

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Vector
from sonolock.core.images import FrameMaker, FrameOptions, Image, Spacing, as_spacing
from sonolock.core.observation import SeedReport, Suggestion
from sonolock.core.result import Result
from sonolock.core.settings import Purpose, SessionSettings, Settings, changed
from sonolock.core.state import Reference, Status, check_points
from sonolock.session import session as model
from sonolock.session.timeline import Arrival

if TYPE_CHECKING:  # each is slow to import, and a session needs at most one of them
    from sonolock.landmark.engine import Engine
    from sonolock.landmark.tracker import LandmarkTracker
    from sonolock.volume.library import Library

_AUTHOR = "local"


class Session:
    """The server's own session, in this process. Use it from one thread at a time.

    It is offline unless `purpose` or `settings` says otherwise: frames may come at any speed, and
    `beam_on` is never true. `spacing_mm` (x, y[, z]) is for arrays; a `Frame` brings its own.
    Keywords override `settings`. Sessions that are given one `engine` must share a thread.
    """

    def __init__(
        self,
        spacing_mm: Spacing = None,
        *,
        settings: SessionSettings | None = None,
        purpose: Purpose | Literal["live", "offline"] | None = None,
        engine: Engine | None = None,
        **changes: Unpack[Settings],
    ) -> None:
        chosen = changed(settings or SessionSettings(), changes)
        chosen = replace(chosen, purpose=purpose or chosen.purpose)  # type: ignore[arg-type]
        self._is_live = chosen.purpose is Purpose.LIVE
        self._frames = FrameMaker(as_spacing(spacing_mm), self._is_live)
        self._offline_now_s = 0.0
        self._given_engine = engine
        self._session = model.Session(
            chosen, self._open_tracker, now_s=self._now_s(), author=_AUTHOR
        )

    @classmethod
    def restore(
        cls, snapshot: bytes, spacing_mm: Spacing = None, *, engine: Engine | None = None
    ) -> Self:
        """Open a disarmed session from a snapshot. Arrays have its spacing by default."""
        from sonolock.wire.sessions import decode_snapshot, parse_snapshot

        stored = decode_snapshot(parse_snapshot(snapshot))
        if spacing_mm is None and stored.geometry:
            spacing_mm = stored.geometry.spacing_mm
        session = cls(spacing_mm, settings=stored.settings, engine=engine)
        try:
            session._session.restore(stored, session._now_s(), _AUTHOR)
        except BaseException:
            session.close()
            raise
        return session

    def track(self, image: Image, **options: Unpack[FrameOptions]) -> Result:
        """Return the result for the next frame or volume."""
        frame = self._frames.next(image, options, self._session.settings.frame_period_s)
        self._offline_now_s = max(self._offline_now_s, frame.captured_at_s)
        now_s = self._now_s()
        age_s = now_s - frame.captured_at_s if self._is_live else 0.0
        arrival = Arrival(now_s, age_s, options.get("pose_age_s", 0.0))
        screening = self._session.screen(frame, arrival, options.get("with_mask", False))
        if screening.refusal and not self._is_live:
            raise InvalidInputError(screening.detail)
        result = self._session.decide(screening, screening.observe(), self._now_s())
        self._session.learn()  # now, since the caller may reuse its buffer
        return result

    def init_landmark(self, name: str, image: Image, *, x_px: float, y_px: float) -> SeedReport:
        """Add a landmark, or re-seed the one of this name."""
        return self.init_landmarks(image, {name: (x_px, y_px)})[name]

    def init_landmarks(
        self, image: Image, points_px: Mapping[str, Vector]
    ) -> dict[str, SeedReport]:
        """Add or re-seed several landmarks, given as x and y by name, on one frame."""
        frame = self._frames.current(image)
        points = {name: tuple(map(float, point)) for name, point in points_px.items()}
        check_points(points, frame.geometry)
        return {
            name: self._session.seed(name, frame, point_px, self._now_s(), _AUTHOR)
            for name, point_px in points.items()
        }

    def suggest_landmarks(self, images: Iterable[Image]) -> list[Suggestion]:
        """Return good landmarks in the first of some seconds of frames, best first."""
        frames = self._frames.sample(images, self._session.settings.frame_period_s)
        return suggest_among(frames, self._engine())

    def init_target(self, library: Library | bytes | Path | str) -> Status:
        """Track the 3D target of a file from `sonolock library build`, or of its bytes."""
        from sonolock.volume.library import Library

        if isinstance(library, bytes):
            library = Library.from_bytes(library)
        elif not isinstance(library, Library):
            library = Library.load(Path(library))
        self._session.set_target(library, self._now_s(), _AUTHOR)
        return self.info()

    def remove_landmark(self, name: str) -> Status:
        """Forget a landmark."""
        self._session.remove(name, self._now_s(), _AUTHOR)
        return self.info()

    def update(self, **changes: Unpack[Settings]) -> Status:
        """Change some settings and keep the rest. A window or calibration of None is cleared."""
        self._session.update(changed(self._session.settings, changes), self._now_s(), _AUTHOR)
        return self.info()

    def set_reference(self, reference: Reference, *, confirm_grid: bool = False) -> Status:
        """Load a reference that was exported earlier, as `info().reference`."""
        self._session.set_reference(reference, self._now_s(), _AUTHOR, confirm_grid=confirm_grid)
        return self.info()

    def zero_here(self, duration_s: float = 0.0) -> Status:
        """Make the mean position over the past seconds the reference; 0 takes the latest frame."""
        self._session.zero_here(duration_s, self._now_s(), _AUTHOR)
        return self.info()

    def arm(self, revision: int) -> Status:
        """Let the gate allow the beam, if nothing has changed since the reviewed revision."""
        self._session.arm(revision, self._now_s(), _AUTHOR)
        return self.info()

    def disarm(self) -> Status:
        """Hold the beam until the next `arm`."""
        self._session.disarm(self._now_s(), _AUTHOR)
        return self.info()

    def info(self) -> Status:
        """Return the session's settings, revision, landmarks and reference."""
        self._session.tick(self._now_s())
        return self._session.status

    def snapshot(self) -> bytes:
        """Return what `restore` needs, here or on a server."""
        from sonolock.wire.sessions import encode_snapshot

        return bytes(encode_snapshot(self._session.snapshot()).SerializeToString())

    def load_snapshot(self, snapshot: bytes) -> Status:
        """Restore a snapshot into this session, which has no landmarks and keeps its settings."""
        from sonolock.wire.sessions import decode_snapshot, parse_snapshot

        stored = self._session.fitted(decode_snapshot(parse_snapshot(snapshot)))
        self._session.restore(stored, self._now_s(), _AUTHOR)
        return self.info()

    def close(self) -> None:
        """Free the landmarks' places in the engine."""
        self._session.close(self._now_s())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _now_s(self) -> float:
        """Offline, the frames' own times are the only clock."""
        return time.monotonic() if self._is_live else self._offline_now_s

    def _engine(self) -> Engine:
        from sonolock.landmark.engine import Engine

        self._given_engine = self._given_engine or Engine()
        return self._given_engine

    def _open_tracker(self) -> LandmarkTracker:
        from sonolock.landmark.tracker import LandmarkTracker

        return LandmarkTracker(self._engine())


def suggest_among(
    frames: Iterator[Frame], engine: Engine, allows: Callable[[Vector], bool] | None = None
) -> list[Suggestion]:
    """Run a `Suggester` over frames that `FrameMaker.sample` has chosen."""
    from sonolock.landmark.tracker import LandmarkTracker
    from sonolock.session.seed_images import grey_copy
    from sonolock.session.suggestions import Suggester

    with closing(LandmarkTracker(engine)) as tracker:
        suggester = Suggester(tracker, list(map(grey_copy, frames)), allows)
        while suggester.step():
            pass
        return suggester.finish()
