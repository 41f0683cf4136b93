"""Building a library from contoured volumes, and testing it on them."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.frame import Frame
from sonolock.core.observation import State
from sonolock.volume import classes
from sonolock.volume.arrays import Ints
from sonolock.volume.atlas import Atlas, mean_shape, shape_step_mm
from sonolock.volume.features import Region
from sonolock.volume.library import Appearance, Library, Shapes
from sonolock.volume.presets import PRESETS, preset_named
from sonolock.volume.refining import Refining
from sonolock.volume.shelf import Shelf
from sonolock.volume.tracker import TargetTracker
from sonolock.volume.views import Example, View, contoured_view, neighbourhood
from sonolock.volume.voting import CLUSTER_MM, Matches, recognise
from sonolock.volume.warp import Warp

MAX_EXAMPLES = 200
ENOUGH_VIEWS = 16  # with fewer contours, uncontoured volumes make up the number
MAX_TRIALS = 24
# The least correlation of the surroundings with the fine template that is ever trusted. Wrong
# places reach about 0.1, and the target on another day 0.3 to 0.7.
LOWEST_CONTEXT = 0.2
# The paper preset's error when no volume could be left out, and the least that it ever claims.
# Volumes of one day share their speckle, so leave-one-out trials understate the error.
UNTESTED_ERROR_MM, LEAST_ERROR_MM = 5.0, 1.5


@dataclass(frozen=True)
class Trial:
    """A contoured volume, searched with a library that was built without it."""

    name: str
    error_mm: float | None  # None if the target was not found with confidence


@dataclass(frozen=True)
class Report:
    """What went into a library, and how it did."""

    contoured: int
    uncontoured: int
    features: int
    lookalike: float | None  # how well the surroundings match at the best wrong place; 0 if none
    trials: tuple[Trial, ...]

    @property
    def errors_mm(self) -> list[float]:
        return [trial.error_mm for trial in self.trials if trial.error_mm is not None]


def build_library(
    examples: Iterable[Example],
    preset: str = "fast",
    uncontoured: Iterable[Frame] = (),
    progress: Callable[[Sequence[int]], Iterable[int]] = iter,
) -> tuple[Library, Report]:
    """Build a library. Volumes are read once, and only the target's neighbourhood is kept.

    If there are few examples, the default preset tracks the target through `uncontoured` volumes
    and learns its appearance from those too. `progress` wraps the leave-one-out trials.
    """
    settings, shelf = preset_named(preset), Shelf()
    views: list[View] = []
    for example in examples:
        if not views:
            whole = example.frame
        if len(views) == MAX_EXAMPLES:
            raise LimitError(f"a library takes at most {MAX_EXAMPLES} masks; leave some out")
        views.append(contoured_view(example, settings, shelf))
    if not views:
        raise InvalidInputError("a library needs at least one contoured volume")
    contoured = len(views)
    builder = _Builder(views, preset, whole)
    if settings.dense and contoured < ENOUGH_VIEWS:
        followed = builder.follow(uncontoured, shelf)
        if found := list(itertools.islice(followed, ENOUGH_VIEWS - contoured)):
            builder = _Builder(builder.views + found, preset, whole)
    left_out = range(0, contoured, 1 + (contoured - 1) // MAX_TRIALS) if contoured > 1 else range(0)
    trials = tuple(builder.trial(n) for n in progress(left_out))
    report = Report(
        contoured, len(builder.views) - contoured, builder.features, builder.lookalike, trials
    )
    library = replace(builder.library, error_mm=_error_mm(report, settings.dense))
    # Through the file's own checks, so that what was built can also be loaded.
    return Library.from_bytes(library.to_bytes()), report


def _error_mm(report: Report, dense: bool) -> float:
    errors_mm = np.array(report.errors_mm)
    if not len(errors_mm):
        return 0.0 if dense else UNTESTED_ERROR_MM
    rms_mm = float(np.sqrt(np.mean(errors_mm**2)))
    # Each fit estimates its own noise, so only the error of the mean contour is stored here.
    return 1.6 * rms_mm / report.contoured**0.5 if dense else max(2.5 * rms_mm, LEAST_ERROR_MM)


class _Builder:
    """Does once the work that a library and its leave-one-out variants share."""

    def __init__(self, views: list[View], preset: str, whole: Frame) -> None:
        self._name, self._preset = preset, PRESETS[preset]
        self._radius_mm = max(view.contour.radius_mm for view in views if view.contour)
        self._atlas, self.views = None, views
        if self._preset.dense:
            self._atlas = Atlas(views, self._preset, self._radius_mm)
            self._atlas.align()
            self.views = self._atlas.views
        self._members = classes.collect(self.views, self._preset, self._radius_mm)
        self.features = len(self._members.views)
        self._min_context = LOWEST_CONTEXT
        self.library = self._assemble()
        self.lookalike = None
        if appearance := self.library.appearance:
            self.lookalike = self._best_wrong_place(whole, appearance)
            self._min_context = max(LOWEST_CONTEXT, 0.1 + 0.9 * self.lookalike)
            appearance = replace(appearance, min_context=self._min_context)
            self.library = replace(self.library, appearance=appearance)

    def follow(self, frames: Iterable[Frame], shelf: Shelf) -> Iterable[View]:
        """Yield a view of each volume in which the target is found with confidence."""
        tracker = TargetTracker(self.library)
        for frame in frames:
            if (found := tracker.locate(frame)) and found.state is State.TRACKING:
                read = neighbourhood(frame, found.centre_mm, self._radius_mm, self._preset, shelf)
                yield View(read, found.warp)

    def trial(self, n: int) -> Trial:
        view = self.views[n]
        try:
            found = TargetTracker(self._assemble(without=n)).locate(view.read())
        except InvalidInputError:  # the other volumes alone do not make a library
            found = None
        if found and found.state is State.TRACKING and view.contour:
            return Trial(view.name, float(np.linalg.norm(found.centre_mm - view.contour.centre_mm)))
        return Trial(view.name, None)

    def _assemble(self, without: int | None = None) -> Library:
        found, groups = classes.sort(self._members, self._preset, without)
        if self._atlas is None:
            shapes, appearance = self._mean_target_volumes(groups), None
        else:
            shapes, (coarse, fine) = self._atlas.mean(without)
            appearance = Appearance(coarse, fine, self._min_context)
        return Library(self._name, self._radius_mm, found, shapes, appearance, 0.0)

    def _mean_target_volumes(self, groups: list[Ints]) -> Shapes:
        """Average each class's contours, aligned on its features (the paper's Fig. 3)."""
        step_mm, cubes = 2 * shape_step_mm(self._radius_mm), []
        for group in groups:
            places_mm = self._members.points_mm[group]
            placed = [
                (view.contour, Warp.rigid(view.warp.shift_mm + offset_mm))
                for n, offset_mm in zip(
                    self._members.views[group], places_mm - places_mm.mean(axis=0), strict=True
                )
                if (view := self.views[n]).contour
            ]
            cubes.append(mean_shape(placed, self._radius_mm, step_mm))
        return Shapes(np.rint(255 * np.array(cubes)).astype(np.uint8), step_mm)

    def _best_wrong_place(self, whole: Frame, appearance: Appearance) -> float:
        """Return how well the surroundings match at the best place that is not the target."""
        region, centre_mm = Region(whole, self._preset), self.views[0].warp.shift_mm
        matches = recognise(self.library.classes, region.features(self._members.fast_threshold))
        far_mm = max(2 * CLUSTER_MM, self._radius_mm)
        wrong = ~matches.agreeing(self.views[0].warp, far_mm)
        others = Matches(matches.found_mm[wrong], matches.known_mm[wrong])
        fits = [
            c.fine for c in Refining(self.library, appearance).candidates(whole, region, others)
        ]
        elsewhere = (fit for fit in fits if np.linalg.norm(fit.warp.shift_mm - centre_mm) > far_mm)
        return max((fit.context for fit in elsewhere), default=0.0)
