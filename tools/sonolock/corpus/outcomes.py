"""Fitting a tracker's judgement to how it really fares on clips with known truth."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from sonolock.core.observation import State
from sonolock.landmark.engine import Engine
from sonolock.landmark.weights import Weights
from sonolock.local import Session
from sonolock.training.calibration import Choice, Outcome, fit_bound, fit_identity
from sonolock.training.clips import Clip

ROUNDS = 3
_RIGHT_MM = 2.5


def calibrated(weights: Weights, clips: Callable[[], Iterable[Clip]]) -> Weights:
    """Return the weights with their identity and bound fitted.

    Which peaks a tracker comes to weigh depends on its earlier verdicts. So each round tracks with
    the last round's fit, and fits again to the peaks of that round and the one before.
    """
    earlier: list[Choice] = []
    for _ in range(ROUNDS):
        engine = Engine(weights=weights)
        choices: list[Choice] = []
        outcomes: list[Outcome] = []
        for clip in clips():
            _track(engine, clip, choices, outcomes)
        if not weights.preset.policy.redetect:
            break
        weights, earlier = replace(weights, identity=fit_identity(earlier + choices)), choices
    return replace(weights, bound=fit_bound(outcomes))


def _track(engine: Engine, clip: Clip, choices: list[Choice], outcomes: list[Outcome]) -> None:
    points_px = {str(n): p for n, p in enumerate(clip.points_px[0]) if np.isfinite(p).all()}
    with Session(engine=engine) as session:
        session.init_landmarks(clip.frames[0], points_px)
        for frame, truth_px in zip(clip.frames, clip.points_px, strict=True):
            for name, seen in session.track(frame).landmarks.items():
                truth_mm = complex(*truth_px[int(name)] * frame.geometry.spacing_mm)
                for peaks in filter(None, seen.evidence.weighed):
                    is_right = [abs(peak.position_mm - truth_mm) < _RIGHT_MM for peak in peaks]
                    choices.append(Choice([peak.clues for peak in peaks], is_right))
                if (
                    seen.state is State.TRACKING
                    and seen.position_mm
                    and frame is not clip.frames[0]
                ):
                    error_mm = abs(complex(*seen.position_mm) - truth_mm)
                    if error_mm < _RIGHT_MM:  # The bound is that of a right lock.
                        outcomes.append(Outcome(error_mm, seen.evidence.bound_terms))
