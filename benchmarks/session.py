"""What the session adds to the tracker, in CPU time."""

from dataclasses import replace

from benchmarks.report import Row, named, show
from benchmarks.tracker import cpu_ms, tracker_ms
from sonolock.core.settings import SessionSettings, Window
from sonolock.landmark.engine import Engine
from sonolock.local import Session
from sonolock.phantom.liver import Phantom, PhantomSettings

FPS, SPACING_MM, LANDMARKS, FRAMES = 30, 0.3, 3, 960
GATING = SessionSettings(frame_period_s=1 / FPS, window=Window((-3, -3), (3, 3)))


def there_and_back(shots, count):
    """Make a long sequence of a short one."""
    loop = shots + shots[-2:0:-1]
    for number in range(count):
        shot = loop[number % len(loop)]
        yield replace(shot, frame=replace(shot.frame, captured_at_s=number / FPS))


def session_row(name, settings, shots, engine):
    frames = [shot.frame for shot in there_and_back(shots, FRAMES)]
    with Session(settings=settings, engine=engine) as session:
        session.init_landmarks(frames[0], named(shots[0].truth_px))
        session.track(frames[0])
        if settings.window:
            session.arm(session.zero_here().revision)
        whole_ms = cpu_ms(session.track, frames[1:])
    alone_ms = tracker_ms(engine, list(there_and_back(shots, FRAMES)), LANDMARKS)
    return Row(f"{name}, per frame", f"{whole_ms - alone_ms:.2f} ms", f"{alone_ms:.2f} ms tracking")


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
