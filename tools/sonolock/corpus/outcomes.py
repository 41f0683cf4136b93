"""How the whole tracker really errs on clips with known truth, for calibrating its bound."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from sonolock.core.observation import State
from sonolock.landmark.engine import Engine
from sonolock.landmark.weights import Weights
from sonolock.local import Session
from sonolock.training.calibration import Outcome
from sonolock.training.clips import Clip


def outcomes(weights: Weights, clips: Iterable[Clip]) -> Iterator[Outcome]:
    """Yield the error and the evidence of every position that is `tracking`."""
    engine = Engine(weights=weights)
    for clip in clips:
        points_px = {str(n): p for n, p in enumerate(clip.points_px[0]) if np.isfinite(p).all()}
        with Session(engine=engine) as session:
            session.init_landmarks(clip.frames[0], points_px)
            for frame, truth_px in zip(clip.frames[1:], clip.points_px[1:], strict=True):
                for name, seen in session.track(frame).landmarks.items():
                    truth_mm = frame.geometry.to_mm(truth_px[int(name)])
                    is_judged = seen.state is State.TRACKING and np.isfinite(truth_mm).all()
                    if is_judged and seen.position_mm:
                        yield Outcome(math.dist(seen.position_mm, truth_mm), seen.evidence)
