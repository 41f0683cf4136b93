"""What the session and `sonolock track` add to the tracker, in CPU time."""

import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.report import Row, show
from sonolock.cli.track import command as track
from sonolock.core.settings import Purpose, SessionSettings, Window
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.offline.runs import LocalRun
from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.phantom.writing import Layout, write_sequence
from sonolock.session.session import Session
from sonolock.sources import open_source

FPS, SPACING_MM, LANDMARKS, FRAMES = 30, 0.3, 3, 240
GATING = SessionSettings(Purpose.LIVE, 1 / FPS, window=Window((-3, -3), (3, 3)))
# The child reports its own peak: getrusage would count the parent that it was forked from.
PEAK_MEMORY = """
from sonolock.cli.main import build_app
build_app("track")(standalone_mode=False)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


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
    frames = [shot.frame for shot in there_and_back(shots, 4 * FRAMES)]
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


def write_dicom(path, shots):
    from pydicom import Dataset, uid

    cine = Dataset()
    cine.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
    cine.set_pixel_data(np.array([shot.frame.pixels for shot in shots]), "MONOCHROME2", 8)
    cine.save_as(path, enforce_file_format=True)
    return path


def write_video(path, shots):
    shots = list(shots)
    write_sequence(path, shots, shots[0].frame.geometry, FPS, Layout.VIDEO)
    return path / "Data.mp4"


def bare_s(path, point_px):
    began_s, engine = time.process_time(), Engine()
    tracker = LandmarkTracker(engine)
    for number, frame in enumerate(open_source(path, SPACING_MM, FPS).frames()):
        if number == 0:
            engine.run(tracker.seed("L1", frame, point_px))
        engine.run(tracker.track(frame))
    return time.process_time() - began_s


def track_rows(kind, write, shots, folder):
    point_px = tuple(shots[0].truth_px[0].tolist())
    landmark, out = "{},{}".format(*point_px), folder / "tracks.csv"
    paths = [write(folder / f"{kind}{n}", there_and_back(shots, n)) for n in (FRAMES, 10 * FRAMES)]
    peaks_mb = []
    for path in paths:
        words = [path, "--landmark", landmark, "--spacing", SPACING_MM, "--fps", FPS, "--out", out]
        call = [sys.executable, "-c", PEAK_MEMORY, "track", *map(str, words)]
        done = subprocess.run(call, check=True, capture_output=True, text=True)
        peaks_mb.append(int(done.stdout.split()[-1]) / 1024)
    floor_s, began_s = bare_s(paths[1], point_px), time.process_time()
    with redirect_stdout(None):
        track(paths[1], [landmark], spacing=str(SPACING_MM), fps=FPS, out=out)
    spent_s = time.process_time() - began_s
    return [
        Row(
            f"`track` on a {kind} of {10 * FRAMES} frames",
            f"{spent_s:.2f} s ({spent_s / floor_s:.2f}x)",
            f"{floor_s:.2f} s decoding and tracking",
            "1.3x",
        ),
        Row(
            f"`track` on that {kind}, peak memory",
            f"{peaks_mb[1]:.0f} MB",
            f"{peaks_mb[0]:.0f} MB at a tenth of the length",
            "flat",
        ),
    ]


def measure() -> list[Row]:
    phantom = Phantom(PhantomSettings(spacing_mm=SPACING_MM, fps=FPS, landmarks=LANDMARKS))
    shots, engine = list(phantom.play(FRAMES / FPS / 2)), Engine()
    rows = [
        session_row("Offline session", SessionSettings(frame_period_s=1 / FPS), shots, engine),
        session_row("Gate", GATING, shots, engine),
        session_row("Gate and prediction", replace(GATING, horizon_s=0.2), shots, engine),
    ]
    with tempfile.TemporaryDirectory() as folder:
        rows += track_rows("video", write_video, shots, Path(folder))
        rows += track_rows("DICOM cine", write_dicom, shots, Path(folder))
    return rows


if __name__ == "__main__":
    show(measure())
