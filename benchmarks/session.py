"""What the session adds to the tracker, in CPU time."""

import time
from dataclasses import replace

from benchmarks.report import Row, show
from sonolock.core.settings import Purpose, SessionSettings, Window
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.offline.runs import LocalRun
from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.session.session import Session

FPS, SPACING_MM, LANDMARKS, FRAMES = 30, 0.3, 3, 960
GATING = SessionSettings(Purpose.LIVE, 1 / FPS, window=Window((-3, -3), (3, 3)))


def there_and_back(shots, count):
    """Make a long sequence of a short one."""
    loop = shots + shots[-2:0:-1]
    for number in range(count):
        shot = loop[number % len(loop)]
        yield replace(shot, frame=replace(shot.frame, captured_at_s=number / FPS))


class TimedTracker(LandmarkTracker):
    """Notes its own share of a session's time."""

    spent_s = 0.0

    def track(self, frame):
        began_s = time.process_time()
        seen = yield from super().track(frame)
        self.spent_s += time.process_time() - began_s
        return seen


def session_row(name, settings, shots, engine):
    run, tracker = LocalRun(settings, engine), TimedTracker(engine)
    run.session = session = Session(settings, tracker)
    run.seed(shots[0].frame, {str(n): tuple(point) for n, point in enumerate(shots[0].truth_px)})
    frames = [shot.frame for shot in there_and_back(shots, FRAMES)]
    run.track(frames[0])
    if settings.window:
        session.zero_here(0, 0.0)
        session.arm(session.status.revision, 0.0)
    tracker.spent_s, began_s = 0.0, time.process_time()
    for frame in frames[1:]:
        run.track(frame)
    spent_s = time.process_time() - began_s
    run.close()
    to_us = 1e6 / (len(frames) - 1) / LANDMARKS
    own_us, tracker_us = (spent_s - tracker.spent_s) * to_us, tracker.spent_s * to_us
    return Row(f"{name}, per landmark", f"{own_us:.0f} µs", f"{tracker_us:.0f} µs tracking")


def measure() -> list[Row]:
    phantom = Phantom(PhantomSettings(spacing_mm=SPACING_MM, fps=FPS, landmarks=LANDMARKS))
    shots, engine = list(phantom.play(4)), Engine()
    return [
        session_row("Offline session", SessionSettings(frame_period_s=1 / FPS), shots, engine),
        session_row("Gate", GATING, shots, engine),
        session_row("Gate and prediction", replace(GATING, horizon_s=0.2), shots, engine),
    ]


if __name__ == "__main__":
    show(measure())
