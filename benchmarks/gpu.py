"""The engine on CUDA, in wall-clock time. `python -m benchmarks.gpu cpu` rehearses it anywhere."""

import sys
import time
from statistics import median

from benchmarks.report import Row, show
from benchmarks.tracker import SCENE
from sonolock.core.errors import DeviceError
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.phantom.liver import Phantom

SESSIONS = 50


def frame_ms(engine, shots, sessions):
    """Return the median time in which all sessions get their five landmarks."""
    trackers, times_ms = [LandmarkTracker(engine) for _ in range(sessions)], []
    for tracker in trackers:
        for number, point_px in enumerate(shots[0].truth_px.tolist()):
            engine.run(tracker.seed(str(number), shots[0].frame, point_px))
    for shot in shots[1:]:
        began_s = time.perf_counter()
        engine.run_all([tracker.track(shot.frame) for tracker in trackers])
        times_ms.append(1e3 * (time.perf_counter() - began_s))
    for tracker in trackers:
        tracker.close()
    return median(times_ms)


def launches_per_s(engine):
    """Return full launches of patches that are already cut, their copies included."""
    began_s = time.perf_counter()
    for _ in range(100):
        engine.runtime.locate(engine.max_batch)
    return 100 / (time.perf_counter() - began_s)


def measure(device="cuda"):
    rows, shots = [], list(Phantom(SCENE).play(1))
    for runtime in ("torch", "onnx"):
        name = f"{device}, {runtime} runtime"
        try:
            engine = Engine(EngineSettings(runtime=runtime, device=device))
        except DeviceError as error:
            rows.append(Row(name, f"not measured: {error}"))
            continue
        whole = 5e3 * SESSIONS / frame_ms(engine, shots, SESSIONS)
        rows += [
            Row(
                f"{name}: a frame with five landmarks",
                f"{frame_ms(engine, shots, 1):.2f} ms",
                "",
                "0.3 ms",
            ),
            Row(
                f"{name}: full batches, the engine alone",
                f"{engine.max_batch * launches_per_s(engine):,.0f} landmark-frames/s",
                f"with cutting and judging: {whole:,.0f}",
                "100,000",
            ),
        ]
    return rows


if __name__ == "__main__":
    show(measure(*sys.argv[1:]))
