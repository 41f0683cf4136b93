"""Fits the error bound to how the whole tracker really errs on clips with known truth."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import torch

from sonolock.core.errors import SonolockError
from sonolock.core.observation import State
from sonolock.landmark.bound import evidence
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.landmark.weights import Weights
from sonolock.training.clips import Clip

# Above the promised 95%: real scans are harder, and one landmark's errors can all lie in the tail.
COVERAGE = 0.98


def calibrate(weights: Weights, clips: Iterable[Clip]) -> tuple[float, ...]:
    """Return the bound's coefficients: a quantile regression of log error on the evidence."""
    engine = Engine(EngineSettings(), weights)
    rows = [row for clip in clips for row in _outcomes(engine, clip)]
    if not rows:
        raise SonolockError("these weights track nothing in the phantom; train for more steps")
    table = torch.tensor(rows)
    log_errors, terms = table[:, 0], table[:, 1:]
    coefficients = torch.zeros(terms.shape[1], requires_grad=True)
    optimiser = torch.optim.Adam([coefficients])
    for rate in np.geomspace(0.05, 1e-4, 1500):
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        excess = log_errors - terms @ coefficients
        (COVERAGE * excess + (-excess).relu()).mean().backward()  # type: ignore[no-untyped-call]
        optimiser.step()
    return tuple(coefficients.tolist())


def _outcomes(engine: Engine, clip: Clip) -> Iterator[tuple[float, ...]]:
    """Yield the log error and the evidence of every position that the tracker vouches for."""
    with closing(LandmarkTracker(engine)) as tracker:
        for index, start_px in enumerate(clip.points_px[0]):
            if np.isfinite(start_px).all():
                engine.run(tracker.seed(str(index), clip.frames[0], tuple(start_px.tolist())))
        for frame, truth_px in zip(clip.frames[1:], clip.points_px[1:], strict=True):
            for name, seen in engine.run(tracker.track(frame)).items():
                reading, truth_mm = (
                    tracker.followers[name].reading,
                    frame.geometry.to_mm(truth_px[int(name)]),
                )
                is_judged = seen.state is State.TRACKING and np.isfinite(truth_mm).all()
                if is_judged and reading and seen.position_mm:
                    yield math.log(math.dist(seen.position_mm, truth_mm) + 1e-3), *evidence(reading)
