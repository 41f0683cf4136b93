"""What the session adds to the tracker, in CPU time."""

from dataclasses import replace

from benchmarks import load
from benchmarks.report import Row, named, show
from benchmarks.tracker import cpu_ms, tracker_ms
from sonolock.core.settings import SessionSettings, Window
from sonolock.landmark.engine import Engine
from sonolock.local import Session

FPS, LANDMARKS, FRAMES = load.FPS, 3, 960
GATING = SessionSettings(frame_period_s=1 / FPS, window=Window((-3, -3), (3, 3)))


def session_row(name, settings, shots, engine):
    frames = [shot.frame for shot in shots]
    with Session(settings=settings, engine=engine) as session:
        session.init_landmarks(frames[0], named(shots[0].truth_px[:LANDMARKS]))
        session.track(frames[0])
        if settings.window:
            session.arm(session.zero_here().revision)
        whole_ms = cpu_ms(session.track, frames[1:])
    alone_ms = tracker_ms(engine, shots, LANDMARKS)
    return Row(f"{name}, per frame", f"{whole_ms - alone_ms:.2f} ms", f"{alone_ms:.2f} ms tracking")


def measure() -> list[Row]:
    shots, engine = [load.shot_at((n + 0.5) / FPS) for n in range(FRAMES)], Engine()
    return [
        session_row("Offline session", SessionSettings(frame_period_s=1 / FPS), shots, engine),
        session_row("Gate", GATING, shots, engine),
        session_row("Gate and prediction", replace(GATING, horizon_s=0.2), shots, engine),
    ]


if __name__ == "__main__":
    show(measure())
