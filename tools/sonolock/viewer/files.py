"""A file or folder, with the landmarks, reference and window that the user puts on it."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sonolock.core.errors import InvalidInputError, PreconditionError
from sonolock.core.frame import Frame, Vector
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import SessionSettings, Window
from sonolock.core.state import TARGET_NAME, Reference, Status, check_points
from sonolock.local import Session
from sonolock.local.files import settings_for
from sonolock.local.snapshots import snapshot_for
from sonolock.motion.recent import LONGEST_S
from sonolock.motion.rule import ADVICE, Freshness, SetUp, reasons_to_hold
from sonolock.session.estimator import Measurement, TargetEstimator
from sonolock.session.watch import Verdict
from sonolock.sources import Source, open_source
from sonolock.viewer.commands import Command, Place, Remove, SetScale, SetWindow, Zero, existing
from sonolock.viewer.history import Sample
from sonolock.viewer.plans import Restored, snapshot_of
from sonolock.viewer.scene import Mode, Scale, Scene, Still
from sonolock.viewer.tracks import Head, Track

if TYPE_CHECKING:
    from sonolock.landmark.engine import Engine

SLICE_S = 0.15  # of catching up, between two looks at what the user wants
PREVIEW_FPS = 10.0  # at which a file of unknown timing is played; it cannot be tracked


class FileReel:
    """The reference and the window apply to the whole file."""

    def __init__(
        self,
        path: Path,
        scale: Scale,
        library: Path | None,
        engine: Callable[[], Engine],
        snapshot: Path | None = None,
    ) -> None:
        self._path, self._scale, self._library, self._engine = path, scale, library, cache(engine)
        self._source = source = open_source(path, scale.spacing_mm, scale.fps)
        self._asks_scale = bool(_unknown(source))
        self._shown, self._ahead = Head(source), Head(source)
        self._tracks: dict[str, Track] = {}
        self._window: Window | None = None
        self._reference: Reference | None = None
        self.count, self.ndim = source.info.frames, len(source.info.size_px)
        self._snapshot = snapshot
        self._restored: Restored | None = None
        if (snapshot or (library and self.ndim == 3)) and not self._asks_scale:
            self._restart(source, {})

    @property
    def loops_from(self) -> int:
        return min((track.start for track in list(self._tracks.values())), default=0)

    @property
    def _settings(self) -> SessionSettings:
        return replace(settings_for(self._source), window=self._window)

    def time_of(self, index: int) -> float:
        return self._source.time_of(index) if self._source.info.fps else index / PREVIEW_FPS

    def scene(self, index: int) -> Scene:
        source, pixels = self._source, self._shown.read(index)
        reached = self._catch_up(index)
        busy, result = reached <= index, Result(reasons=(HoldReason.OFFLINE,))
        if self._tracks and not busy:
            result = self._result(self._estimator(), index, self._frame(self._shown, index))
            if self._restored and index < len(self._restored.results):
                result = replace(result, from_plan=self._restored.results[index].from_plan)
        geometry = source.geometry if source.info.spacing_mm else None
        return Scene(
            Mode.FILE,
            self._path.resolve().name,
            result,
            Status(self._settings, landmarks=tuple(self._tracks), reference=self._reference),
            self.time_of(index),
            Still(pixels, geometry, self.time_of(index), result.landmarks, index),
            {name: track.report for name, track in self._tracks.items() if track.report},
            scale=Scale(source.info.spacing_mm, source.info.fps) if self._asks_scale else None,
            notice=f"Tracking up to here: frame {reached} of {index}" if busy else self._notice(),
            busy=busy,
        )

    def samples(self, indices: range) -> list[Sample]:
        if not (self._tracks and indices):
            return []
        estimator, frame = self._estimator(), self._frame(self._shown, indices[-1])
        return [
            Sample.of(self.time_of(n), self._result(estimator, n, frame), self._cost_s(n))
            for n in indices
        ]

    def edit(self, command: Command, index: int, clicked: Still | None) -> None:
        match command:
            case Place() if clicked:
                name = command.name_among(self._tracks)
                self._place(name, clicked.index, (command.x_px, command.y_px))
            case Remove() if self.ndim == 2:
                self._tracks.pop(existing(command.name, self._tracks)).session.close()
                self._reference = None
            case SetWindow():
                window = command.window()
                if window and len(window.low_mm) != self.ndim:
                    raise InvalidInputError(f"this file's window needs {self.ndim} axes")
                self._window = window
            case Zero():
                self._zero(command.duration_s, index)
            case SetScale() if self._asks_scale:
                scale = Scale(command.spacing_mm, command.fps)
                self._restart(self._open(scale, self._points_px()), self._seeds())
                self._scale = scale
            case _:
                raise PreconditionError(f"{command.do!r} does not apply to this file")

    def snapshot(self) -> bytes:
        """Return a snapshot of the landmarks, the reference and the window as they are now."""
        engine = self._engine() if self.ndim == 2 else None
        with Session(settings=self._settings, engine=engine) as session:
            if self._library:
                session.init_target(self._library)
            return snapshot_of(session, self._source, self._tracks.values(), self._reference)

    # Landmarks

    def _place(self, name: str, index: int, point_px: Vector) -> None:
        if self.ndim == 3:
            raise InvalidInputError("a 3D target comes from --library, not from a click")
        if index in self._source.info.invalid_frames:
            raise InvalidInputError(f"frame {index} is marked invalid; choose another")
        self._check_apart(name, index, point_px)
        # A DICOM image's spacing is that of the region in which the landmarks lie.
        source = self._open(self._scale, self._points_px() | {name: point_px})
        seed = {name: (index, point_px)}
        if source.info.spacing_mm != self._source.info.spacing_mm:
            self._restart(source, self._seeds() | seed)
        else:
            self._adopt(self._tracks | {name: self._seed(source, name, index, point_px)})

    def _check_apart(self, name: str, index: int, point_px: Vector) -> None:
        """Each landmark has a session of its own here, so no session can see a double click."""
        there_px = {
            other: track.position_px(index)
            for other, track in self._tracks.items()
            if other != name
        }
        for other, other_px in there_px.items():
            if other_px:
                check_points({other: other_px, name: point_px}, self._source.geometry)

    def _restart(self, source: Source, seeds: Mapping[str, tuple[int, Vector]]) -> None:
        """Track afresh with another spacing or timing. If that fails, nothing has changed."""
        tracks = {name: self._seed(source, name, *seed) for name, seed in seeds.items()}
        if self._library and not _unknown(source):
            session = Session(settings=settings_for(source))
            session.init_target(self._library)
            tracks[TARGET_NAME] = Track(TARGET_NAME, 0, session)
        if self._snapshot and not _unknown(source):
            plan = snapshot_for(self._snapshot, self.ndim, settings_for(source))
            engine = self._engine() if self.ndim == 2 else None
            self._restored = Restored(Session.restore(plan, engine=engine))
            tracks = self._restored.tracks | tracks
        self._source = source
        self._adopt(tracks)

    def _seed(self, source: Source, name: str, index: int, point_px: Vector) -> Track:
        frame = Frame(self._shown.read(index), source.geometry, source.time_of(index))
        session = Session(settings=settings_for(source), engine=self._engine())
        report = session.init_landmarks(frame, {name: point_px})[name]
        return Track(name, index, session, point_px, report)

    def _adopt(self, tracks: dict[str, Track]) -> None:
        for name, track in self._tracks.items():
            if tracks.get(name) is not track:
                track.session.close()
        self._tracks, self._reference = tracks, None  # it named other points

    def _seeds(self) -> dict[str, tuple[int, Vector]]:
        return {n: (t.start, t.point_px) for n, t in self._tracks.items() if t.point_px}

    def _points_px(self) -> dict[str, Vector]:
        return {name: point_px for name, (_, point_px) in self._seeds().items()}

    def _open(self, scale: Scale, points_px: Mapping[str, Vector]) -> Source:
        return open_source(self._path, scale.spacing_mm, scale.fps, list(points_px.values()))

    # Results

    def _catch_up(self, index: int) -> int:
        """Track towards a frame for a moment. Return the first frame that is still to do."""
        tracks, until_s = self._tracks.values(), time.monotonic() + SLICE_S
        while (end := min((track.end for track in tracks), default=index + 1)) <= index:
            if time.monotonic() > until_s:
                break
            frame = self._frame(self._shown if end == index else self._ahead, end)
            for track in tracks:
                if track.end == end:
                    track.step(frame)
        return end

    def _frame(self, head: Head, index: int) -> Frame:
        return Frame(head.read(index), self._source.geometry, self._source.time_of(index))

    def _estimator(self) -> TargetEstimator:
        estimator = TargetEstimator(self._settings)
        if self._reference:
            estimator.set_reference(self._reference)
        return estimator

    def _result(self, estimator: TargetEstimator, index: int, any_frame: Frame) -> Result:
        """Judge kept positions as a session would. Only the frame's geometry is used."""
        time_s = self.time_of(index)
        seen = {n: t.seen[index - t.start] for n, t in self._tracks.items() if t.start <= index}
        warnings = {name: one.warnings for name, one in seen.items() if one.warnings}
        scene = Verdict(unconfirmed=set(warnings), warnings=warnings)
        measured = Measurement(replace(any_frame, captured_at_s=time_s), seen, scene=scene)
        estimate = estimator.estimate(measured, self._tracks)
        # The page itself shows whether a file has a reference and a window.
        set_up = SetUp(has_reference=True)
        findings = reasons_to_hold(self._settings, set_up, estimate.findings, Freshness())
        findings -= {HoldReason.NO_WINDOW}
        return Result(
            reasons=tuple(reason for reason in HoldReason if reason in findings),
            detail=next((words for reason, words in ADVICE.items() if reason in findings), ""),
            captured_at_s=time_s,
            landmarks={name: estimate.landmarks[name] for name in seen},
            target=estimate.findings.target,
        )

    def _cost_s(self, index: int) -> float | None:
        tracks = self._tracks.values()
        return sum(t.costs_s[index - t.start] for t in tracks if t.start <= index) or None

    def _zero(self, duration_s: float, index: int) -> None:
        if any(track.end <= index for track in self._tracks.values()):
            raise PreconditionError("cannot zero until tracking has reached this frame")
        estimator = self._estimator()
        if self._tracks:
            frame = self._frame(self._shown, index)
            first = bisect_left(range(index), self.time_of(index) - LONGEST_S, key=self.time_of)
            for earlier in range(first, index + 1):
                self._result(estimator, earlier, frame)
        self._reference = estimator.average(
            self._tracks, duration_s, frame.geometry if self._tracks else None
        )

    def _notice(self) -> str:
        if self.ndim == 3 and not (self._library or self._snapshot):
            return "To track a target in these volumes, give --library."
        unknown = _unknown(self._source)
        return unknown and f"{unknown[0].upper()}{unknown[1:]}, or type it below."


def _unknown(source: Source) -> str:
    """Say what must be given before the file can be tracked."""
    try:
        source.frames()
    except InvalidInputError as error:
        return str(error)
    return ""
