"""The engine on CUDA, in wall-clock time. `python -m benchmarks.gpu cpu` rehearses it anywhere."""

import sys
import time
import timeit
from statistics import median

from benchmarks.report import Row, show
from sonolock.core.errors import DeviceError
from sonolock.core.tracker import Request
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.landmark.tracker import LandmarkTracker, update_many
from sonolock.phantom.liver import Phantom, PhantomSettings

SCENE = PhantomSettings(seed=78, spacing_mm=0.4, fps=30, landmarks=5)
SESSIONS = 50


def frame_ms(engine, shots, sessions):
    """Return the median time in which all sessions get their five landmarks."""
    trackers, times_ms = [LandmarkTracker(engine) for _ in range(sessions)], []
    for tracker in trackers:
        for point_px in shots[0].truth_px.tolist():
            tracker.add(shots[0].frame, point_px)
    for shot in shots[1:]:
        began_s = time.perf_counter()
        update_many([(tracker, Request(shot.frame)) for tracker in trackers])
        times_ms.append(1e3 * (time.perf_counter() - began_s))
    for tracker in trackers:
        tracker.close()
    return median(times_ms)


def launch_ms(engine, patches):
    """Return the median time of a search of patches that are already cut, copies included."""
    launcher = next(one for one in engine.launchers if one.inputs.size >= patches)
    return 1e3 * median(timeit.repeat(launcher.locate, number=1, repeat=200))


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
        alone = 1e3 * engine.max_batch / launch_ms(engine, engine.max_batch)
        rows += [
            Row(
                f"{name}: a frame with five landmarks",
                f"{frame_ms(engine, shots, 1):.2f} ms",
                f"its launch alone, with upload: {launch_ms(engine, 5):.2f} ms",
                "0.3 ms",
            ),
            Row(
                f"{name}: full batches, the engine alone",
                f"{alone:,.0f} landmark-frames/s",
                f"with cutting and judging: {whole:,.0f}",
                "100,000",
            ),
        ]
    return rows


if __name__ == "__main__":
    show(measure(*sys.argv[1:]))
