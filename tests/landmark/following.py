"""Runs a tracker over phantom shots."""

from dataclasses import dataclass

import numpy as np

from sonolock.core.observation import State
from sonolock.local import Session
from sonolock.phantom.liver import Phantom, PhantomSettings


def small_phantom(motion=None, **settings):
    return Phantom(PhantomSettings(**{"size_px": (256, 224), "spacing_mm": 0.5} | settings), motion)


@dataclass(frozen=True)
class Outcome:
    """Arrays of frame by landmark, without the first frame. NaN stands for no value."""

    times_s: np.ndarray
    positions_mm: np.ndarray
    errors_mm: np.ndarray
    bounds_mm: np.ndarray
    tracking: np.ndarray
    hidden: np.ndarray


def follow(engine, shots):
    shots, rows = iter(shots), []
    first = next(shots)
    with Session(engine=engine) as session:
        session.init_landmarks(first.frame, {str(n): p for n, p in enumerate(first.truth_px)})
        for shot in shots:
            seen = session.track(shot.frame).landmarks.values()
            found_mm = np.array([one.position_mm or (np.nan, np.nan) for one in seen])
            rows.append(
                (
                    shot.frame.captured_at_s,
                    found_mm,
                    np.hypot(*(found_mm - shot.frame.geometry.to_mm(shot.truth_px)).T),
                    [one.error_bound_mm or np.nan for one in seen],
                    [one.state is State.TRACKING for one in seen],
                    shot.hidden,
                )
            )
    return Outcome(*map(np.array, zip(*rows, strict=True)))
