"""Twenty minutes of phantom at 20 Hz: error and memory, minute by minute."""

import numpy as np
import psutil

from benchmarks.report import Row, named, show
from sonolock.core.observation import State
from sonolock.local import Session
from sonolock.phantom.liver import Phantom, PhantomSettings

MINUTES, FPS = 20, 20


def measure():
    scene = PhantomSettings(
        seed=41,
        size_px=(224, 192),
        spacing_mm=0.5,
        lookalikes=1,
        rib_db=6.0,
        clutter_db=-12.0,
        coughs_s=tuple(range(20, 60 * MINUTES, 60)),
        lifts_s=tuple((start_s, start_s + 2) for start_s in range(40, 60 * MINUTES, 60)),
    )
    phantom, session, rows = Phantom(scene), Session(), []
    first = phantom.at(0)
    session.init_landmarks(first.frame, named(first.truth_px))
    for minute in range(MINUTES):
        errors_mm, visible = [], 0
        for shot in map(phantom.at, 60 * minute + np.arange(1, 60 * FPS + 1) / FPS):
            seen = session.track(shot.frame).landmarks.values()
            visible += (~shot.hidden).sum()
            for one, truth_px in zip(seen, shot.truth_px, strict=True):
                if one.state is State.TRACKING:
                    errors_mm.append(np.hypot(*(one.position_px - truth_px)) * scene.spacing_mm)
        error = f"mean {np.mean(errors_mm):.3f} mm, worst {max(errors_mm):.2f} mm"
        memory = f"{psutil.Process().memory_info().rss / 1e6:.1f} MB"
        rows.append(
            Row(
                f"Minute {minute + 1}",
                f"{error}, {len(errors_mm) / visible:.1%} available, {memory}",
            )
        )
    return rows


if __name__ == "__main__":
    show(measure())
