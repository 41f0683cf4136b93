"""A file or folder, with the landmarks, reference and window that the user puts on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sonolock.core.errors import InvalidInputError, PreconditionError
from sonolock.core.frame import Vector
from sonolock.core.images import SAMPLE_S
from sonolock.core.observation import State
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import SessionSettings, Window
from sonolock.core.state import TARGET_NAME, Reference, Status, check_points
from sonolock.local import Session, suggest
from sonolock.local.files import settings_for
from sonolock.local.snapshots import fitting_snapshot
from sonolock.offline.table import writing_table
from sonolock.viewer import commands
from sonolock.viewer.commands import Command, existing, typed_in
from sonolock.viewer.footage import Footage
from sonolock.viewer.history import Sample
from sonolock.viewer.plans import Plan, follow_again, window_of
from sonolock.viewer.rehearsal import Rehearsal, watchful_settings
from sonolock.viewer.scene import Mode, Placed, Scale, Scene, Still
from sonolock.viewer.survey import Survey, sampled, untaken
from sonolock.viewer.targets import library_for
from sonolock.viewer.tracks import Run, Seeding, Tracks
from sonolock.wire.snapshot_files import refitted

if TYPE_CHECKING:
    from sonolock.landmark.engine import Engine

SLICE_S = 0.15  # of catching up, between two looks at what the user wants
EXPORT_SLICE_S = 0.6  # longer, since the charts are built again after each


class FileReel:
    """An edit that fails changes nothing."""

    def __init__(
        self,
        path: Path,
        scale: Scale,
        library: Path | None,
        engine: Callable[[], Engine],
        snapshot: Path | None = None,
    ) -> None:
        self._engine, self._tracks = cache(engine), Tracks()
        self._footage = footage = Footage(path, scale)
        self.count, self.ndim = footage.count, footage.ndim
        self._asks_scale = bool(footage.lack)
        self._window: Window | None = None
        self._reference: Reference | None = None
        self._library: Path | bytes | None = None
        self._plan: Plan | None = None
        self._removed: set[str] = set()  # since the plan was loaded, which still holds them
        self._survey: Survey | None = None
        plan = fitting_snapshot(snapshot, self.ndim) if snapshot else None
        self._restart(footage, (), library if self.ndim == 3 else None, plan)

    @property
    def loops_from(self) -> int:
        return self._tracks.start

    @property
    def _settings(self) -> SessionSettings:
        return replace(settings_for(self._footage.source), window=self._window)

    def time_of(self, index: int) -> float:
        return self._footage.time_of(index)

    def scene(self, index: int) -> Scene:
        footage, tracks, survey = self._footage, self._tracks, self._survey
        pixels, result = footage.pixels(index), Result(reasons=(HoldReason.OFFLINE,))
        busy = not tracks.catch_up(index, footage.frame, SLICE_S)
        if tracks.seedings and not busy:
            result = self._rehearsal().result(index, tracks.at(index))
        grid = footage.source.geometry if footage.scale.spacing_mm else None
        still = Still(pixels, grid, self.time_of(index), result.landmarks, index)
        if survey and grid and survey.index == index:
            still = replace(still, suggested_px=untaken(survey.points_px, still.landmarks, grid))
        lack = str(footage.lack or "")
        notice = f"Tracking up to here: frame {tracks.end} of {index}" if busy else lack
        return Scene(
            Mode.FILE,
            footage.path.resolve().name,
            result,
            Status(self._settings, landmarks=tuple(tracks.seedings), reference=self._reference),
            self.time_of(index),
            still,
            {name: one.report for name, one in tracks.in_force(index) if one.report},
            scale=footage.scale if self._asks_scale else None,
            notice=notice[:1].upper() + notice[1:],
            busy=busy,
            survey=survey,
            placed=tracks.placed(),
            tracked=int(min(tracks.end, self.count)),
            regions_px=footage.regions_px,
        )

    def samples(self, indices: range) -> list[Sample]:
        if not self._tracks.seedings:
            return []
        rehearsal = self._rehearsal()
        return [
            Sample.of(self.time_of(index), rehearsal.result(index, found), found.cost_s or None)
            for index, found in zip(indices, map(self._tracks.at, indices), strict=True)
        ]

    def edit(self, command: Command, index: int, clicked: Still | None) -> None:
        match command:
            case commands.Place() | commands.Accept() if clicked and self.ndim == 2:
                self._place(clicked.index, command.points_among(self._tracks.seedings))
            case commands.PickTarget() if clicked and self.ndim == 3:
                self._footage.check_trackable()
                self._restart(self._footage, (), library_for(command, clicked), None)
            case commands.Suggest() if self.ndim == 2:
                self._suggest(index)
            case commands.Remove():
                self._tracks.remove(existing(command.name, self._tracks.seedings))
                self._reference = None
                self._removed.add(command.name)
                if not self._tracks.seedings:
                    self._library = self._plan = None
            case commands.SetWindow():
                window = command.window()
                if window and len(window.low_mm) != self.ndim:
                    raise InvalidInputError(f"this file's window needs {self.ndim} axes")
                self._window = window
            case commands.Zero():
                self._zero(command.duration_s, index)
            case commands.SetScale() if self._asks_scale:
                placed = self._tracks.placed()
                footage = self._footage.rescaled(command, [one.point_px for one in placed])
                self._restart(footage, placed, self._library, self._plan)
            case commands.Load():
                self._footage.check_trackable()
                self._restart(self._footage, (), None, fitting_snapshot(command.path, self.ndim))
            case commands.Save(do="snapshot"):
                command.path.write_bytes(self.snapshot())
            case commands.Save():
                self._export(command.path)
            case _:
                raise PreconditionError(f"{command.do!r} does not apply to this file")

    def snapshot(self) -> bytes:
        """Return a snapshot of the landmarks, the reference and the window as they are now."""
        if not self._tracks.seedings:
            raise PreconditionError("no snapshot was saved, because no landmark was placed")
        with self._open_session(self._settings) as session:
            if library := self._library or (self._plan and self._plan[1].library):
                session.init_target(library)
            follow_again(session, self._footage.source, self._tracks)
            if self._reference and not self._has_plans_reference:  # That belongs to another view.
                session.set_reference(self._reference)
            return session.snapshot()

    # Landmarks

    def _place(self, index: int, points_px: Mapping[str, Vector]) -> None:
        before, placed = self._footage, self._tracks.placed()
        for point_px in points_px.values():
            before.check_seed(index, point_px)
        kept = [one for one in placed if one.name not in points_px or one.index < index]
        footage = before.for_points([*(one.point_px for one in kept), *points_px.values()])
        footage.check_trackable()
        # Each landmark has a session of its own here, so no session can see a double click.
        there_px = {n: seen.position_px for n, seen in self._tracks.at(index).landmarks.items()}
        there_px |= {one.name: one.point_px for one in placed if one.index == index}
        for other, other_px in there_px.items():
            if other_px and other not in points_px:
                check_points({other: other_px, **points_px}, footage.source.geometry)
        new = [Placed(name, index, point_px) for name, point_px in points_px.items()]
        if footage.scale != before.scale:
            self._restart(footage, [*kept, *new], None, self._plan)
        else:
            self._tracks.seed({one.name: self._seed(before, one) for one in new})
            self._reference = None  # It named other points.

    def _restart(
        self,
        footage: Footage,
        placed: Iterable[Placed],
        library: Path | bytes | None,
        plan: Plan | None,
    ) -> None:
        """Track afresh. A library or a plan waits for as long as the file's scale is unknown."""
        tracks, settings = Tracks(), watchful_settings(footage)
        if library and not footage.lack:
            session = self._open_session(settings)
            session.init_target(library)
            tracks.seed({TARGET_NAME: Seeding(Run(session, 0))})
        reference, removed = None, self._removed if plan is self._plan else set()
        if plan and not footage.lack:
            data, stored = plan
            settings = replace(settings, still_phantom=stored.settings.still_phantom)
            engine = self._engine() if self.ndim == 2 else None
            run = Run(Session.restore(refitted(data, settings), engine=engine), 0)
            names = run.session.info().landmarks
            tracks.seed({name: Seeding(run) for name in names if name not in removed})
            reference = None if removed else stored.reference
        for one in placed:
            tracks.seed({one.name: self._seed(footage, one)})
            reference = None
        if plan and plan is not self._plan:
            self._window = window_of(plan[1], settings)
        self._tracks.close()
        self._survey = self._survey if footage is self._footage else None
        self._footage, self._tracks, self._library, self._plan = footage, tracks, library, plan
        self._reference = reference if reference and not reference.in_room else None
        self._removed = removed

    def _seed(self, footage: Footage, one: Placed) -> Seeding:
        session = self._open_session(watchful_settings(footage))
        reports = session.init_landmarks(footage.frame(one.index), {one.name: one.point_px})
        return Seeding(Run(session, one.index), one.point_px, reports[one.name])

    def _open_session(self, settings: SessionSettings) -> Session:
        return Session(settings=settings, engine=self._engine() if self.ndim == 2 else None)

    def _suggest(self, index: int) -> None:
        self._footage.check_trackable()
        source = self._footage.source
        suggestions = suggest(source, start=index, engine=self._engine())
        self._survey = Survey.of(sampled(source.frames(index)), suggestions, index)

    # Results

    @property
    def _has_plans_reference(self) -> bool:
        return self._plan is not None and self._reference is self._plan[1].reference

    def _rehearsal(self) -> Rehearsal:
        self._footage.check_trackable()
        return Rehearsal(
            self._footage, self._tracks, self._window, self._reference, self._has_plans_reference
        )

    def _zero(self, duration_s: float, index: int) -> None:
        rehearsal = self._rehearsal()
        with typed_in("duration"):
            self._reference = rehearsal.zero(duration_s, index)
        if self.ndim == 2:  # A 3D target's own session takes a standard by itself.
            self._tracks.set_witness(self._witness(self._footage.leading_to(index, SAMPLE_S)))

    def _witness(self, frames: range) -> Run | None:
        """Return a session that is zeroed on the last of some frames, as a live one would be.

        Only a scene that has a standard can report that the probe has slipped or the zoom changed.
        """
        for index in frames:
            points_px = {
                name: seen.position_px
                for name, seen in self._tracks.at(index).landmarks.items()
                if seen.state is State.TRACKING and seen.position_px
            }
            if len(points_px) == len(self._tracks.seedings):
                session = self._open_session(watchful_settings(self._footage))
                name = next(iter(points_px))  # The scene is that of the whole picture, so one does.
                session.init_landmarks(self._footage.frame(index), {name: points_px[name]})
                return Run(session, index, zero_at=frames[-1])
        return None

    def _export(self, path: Path) -> None:
        """Track on for a moment. At the file's end, write what the page shows as `track` would."""
        tracks = self._tracks
        if not tracks.seedings:
            raise PreconditionError("there are no tracks to export; place a landmark first")
        if tracks.catch_up(self.count - 1, self._footage.frame, EXPORT_SLICE_S):
            rehearsal = self._rehearsal()
            with writing_table(path, self.ndim, predicted=False) as write:
                for index in range(tracks.start, self.count):
                    write(index, rehearsal.frame(index), rehearsal.result(index, tracks.at(index)))
