"""A treatment room: a phantom on a real-looking screen, and an operator who sets up and arms."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from sonolock.core.settings import Purpose, SessionSettings, Window
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen
from sonolock.session.session import Session

FPS, SPACING_MM = 12, 0.5
ZERO, EVENT, FRAMES = 6 * FPS, 6 * FPS + 6, 10 * FPS
SETTINGS = SessionSettings(Purpose.LIVE, 1 / FPS, window=Window((-3, -3), (3, 3)))
PATIENT = as_on_screen(
    PhantomSettings(seed=3, size_px=(288, 256), spacing_mm=SPACING_MM, fps=FPS, landmarks=2)
)
engine = functools.cache(Engine)


def breath(time_s):
    """It rests at 0, 3, 6 and 9 s, and no two breaths are quite alike."""
    depth = math.sin(math.pi * time_s / 3) ** 4 * (1 + 0.02 * time_s)
    return 6 * depth, 6 * depth, 0.0


@functools.cache
def shots(motion=breath, **changes):
    return list(Phantom(replace(PATIENT, **changes), motion).play(FRAMES / FPS))


def shown(change, start=EVENT):
    """Return the usual shots, whose pixels from `start` on are `change(number)`."""
    return [
        replace(shot, frame=replace(shot.frame, pixels=change(n))) if n >= start else shot
        for n, shot in enumerate(shots())
    ]


def pixels(number):
    return shots()[number].frame.pixels


def noisy(image, sigma, rng=np.random.default_rng(0)):  # noqa: B008
    return (image + rng.normal(0, sigma, image.shape)).round().clip(0, 255).astype(np.uint8)


@dataclass
class Run:
    session: Session
    results: list
    journal: list

    def play(self, some, start_s=0.0):
        for shot in some:
            frame = replace(shot.frame, captured_at_s=shot.frame.captured_at_s + start_s)
            screening = self.session.screen(frame)
            self.results.append(
                self.session.decide(screening, screening.observe(), frame.captured_at_s)
            )
        return self.results[-1]

    def zero_and_arm(self):
        now_s = self.results[-1].captured_at_s
        self.session.zero_here(0, now_s)
        self.session.arm(self.session.status.revision, now_s)

    def reasons(self, start=ZERO + 1):
        return {reason for result in self.results[start:] for reason in result.reasons}

    def beam(self, start=EVENT + FPS // 2):
        return sum(result.beam_on for result in self.results[start:])


def opened(**changes):
    journal = []
    settings = replace(SETTINGS, **changes)
    session = Session(settings, lambda: LandmarkTracker(engine()), journal=journal.append)
    return Run(session, [], journal)


def treat(some, points_px=None, zero=ZERO, **changes):
    """Seed, watch two breaths, zero at rest, arm, and play the rest."""
    run = opened(**changes)
    for number, point_px in enumerate(some[0].truth_px if points_px is None else points_px):
        run.session.seed(f"L{number}", some[0].frame, tuple(point_px))
    run.play(some[: zero + 1])
    run.zero_and_arm()
    run.play(some[zero + 1 :])
    return run
