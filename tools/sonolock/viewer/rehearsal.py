"""A file's kept positions, judged against a reference and a window as a session would."""

from dataclasses import replace

import numpy as np

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Frame
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import SessionSettings, Window
from sonolock.core.state import Reference
from sonolock.local.files import settings_for
from sonolock.motion.recent import LONGEST_S
from sonolock.motion.rule import Freshness, SetUp, reasons_to_hold
from sonolock.session.estimator import Measurement, TargetEstimator
from sonolock.session.watch import Verdict
from sonolock.viewer.footage import Footage
from sonolock.viewer.tracks import Found, Tracks

_REPEATS = HoldReason.FROZEN_IMAGE, HoldReason.LOOPED_IMAGE, HoldReason.AVERAGED_IMAGE


class Rehearsal:
    """The reference and the window apply to the whole file."""

    def __init__(
        self,
        footage: Footage,
        tracks: Tracks,
        window: Window | None,
        reference: Reference | None,
        is_plans: bool,
    ) -> None:
        self._footage, self._tracks, self._is_plans = footage, tracks, is_plans
        self._settings = replace(settings_for(footage.source), window=window)
        self._estimator = TargetEstimator(self._settings)
        if reference:
            self._estimator.set_reference(reference)

    def frame(self, index: int) -> Frame:
        """Return a frame's grid and time. Judging needs no pixels, so none are read."""
        geometry = self._footage.source.geometry
        blank = np.broadcast_to(np.uint8(0), geometry.shape)
        return Frame(blank, geometry, self._footage.time_of(index))

    def result(self, index: int, found: Found) -> Result:
        seen, frame = found.landmarks, self.frame(index)
        warnings = {name: one.warnings for name, one in seen.items() if one.warnings}
        scene = Verdict(
            repeat=next(filter(found.has, _REPEATS), None),
            is_changed=found.has(HoldReason.SCENE_CHANGED),
            unconfirmed=set(warnings),
            warnings=warnings,
        )
        measured = Measurement(frame, seen, scene=scene)
        estimate = self._estimator.estimate(measured, self._tracks.seedings)
        findings = estimate.findings
        findings.is_view_unmatched = self._is_plans and found.has(HoldReason.VIEW_UNMATCHED)
        # The page itself shows whether a file has a reference and a window.
        reasons = reasons_to_hold(self._settings, SetUp(has_reference=True), findings, Freshness())
        return Result(
            reasons=tuple(r for r in HoldReason if r in reasons - {HoldReason.NO_WINDOW}),
            captured_at_s=frame.captured_at_s,
            landmarks={name: estimate.landmarks[name] for name in seen},
            target=findings.target,
            from_plan=next(filter(None, (result.from_plan for result in found.results)), None),
        )

    def zero(self, duration_s: float, index: int) -> Reference:
        """Return the mean position over the seconds up to a frame."""
        names = self._tracks.seedings
        if not names:
            raise PreconditionError("nothing to zero: track a landmark first")
        if self._tracks.end <= index:
            raise PreconditionError("cannot zero until tracking has reached this frame")
        for earlier in self._footage.leading_to(index, LONGEST_S):
            self.result(earlier, self._tracks.at(earlier))
        return self._estimator.average(names, duration_s, self._footage.source.geometry)


def watchful_settings(footage: Footage) -> SessionSettings:
    """Return a file's settings with some window, without which no session looks for a freeze."""
    any_window = Window((-1.0,) * footage.ndim, (1.0,) * footage.ndim)
    return replace(settings_for(footage.source), window=any_window)
