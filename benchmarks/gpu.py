"""The engine on CUDA, in wall-clock time.

`python -m benchmarks.gpu cpu` rehearses it anywhere, with the GPU's form of the step on the CPU.
Only the host's share then says anything about a machine with a GPU.
"""

import sys
import time
import timeit
from statistics import median

from benchmarks.report import Row, show
from sonolock.core.errors import DeviceError
from sonolock.core.tracker import Request
from sonolock.landmark.engine import Engine, EngineSettings, PatchRequest, Rates
from sonolock.landmark.patches import to_point
from sonolock.landmark.tracker import LandmarkTracker, update_many
from sonolock.phantom.liver import Phantom, PhantomSettings

SCENE = PhantomSettings(seed=78, spacing_mm=0.4, fps=30, landmarks=5)
SESSIONS = 25  # their landmarks nearly fill the largest launch


def tracking_ms(engine, shots, sessions):
    """Return the mean time in which all sessions judge, and learn from, their five landmarks."""
    trackers = [LandmarkTracker(engine) for _ in range(sessions)]
    for tracker in trackers:
        for point_px in shots[0].truth_px.tolist():
            tracker.add(shots[0].frame, point_px)
    began_s = time.perf_counter()
    for shot in shots[1:]:
        update_many([(tracker, Request(shot.frame)) for tracker in trackers])
    spent_ms = 1e3 * (time.perf_counter() - began_s)
    for tracker in trackers:
        tracker.close()
    return spent_ms / len(shots[1:])


def search_ms(engine, shot, patches, repeats):
    """Return the median time from frames to peaks, and the host's share of it."""
    points = [to_point(shot.frame, point_px) for point_px in shot.truth_px.tolist()]
    requests = [PatchRequest(slot, shot.frame, points[slot % 5]) for slot in range(patches)]
    for request in requests:
        engine.update_filters(request, Rates(1, 1, 0, 0))

    def timed():
        times_s = timeit.repeat(lambda: engine.search(requests), number=1, repeat=repeats)
        return 1e3 * median(times_s)

    def answered(launcher):
        rows = launcher.locate()
        return launcher._replace(locate=lambda: rows)

    whole_ms, real = timed(), engine.launchers
    engine.launchers = list(map(answered, real))
    host_ms, engine.launchers = timed(), real
    return whole_ms, host_ms


def measure(device="cuda"):
    rows, shots = [], list(Phantom(SCENE).play(1 if device == "cuda" else 0.2))
    repeats = 300 if device == "cuda" else 10
    for runtime in ("onnx", "torch"):
        name = f"{device}, {runtime} runtime"
        try:
            engine = Engine(EngineSettings(runtime=runtime, device=device, as_on_gpu=True))
        except DeviceError as error:
            rows.append(Row(name, f"not measured: {error}"))
            continue
        five_ms, host_ms = search_ms(engine, shots[0], 5, repeats)
        whole_ms, cutting_ms = search_ms(engine, shots[0], engine.max_batch, repeats)
        whole, launch = (1e3 * engine.max_batch / ms for ms in (whole_ms, whole_ms - cutting_ms))
        judged = 5e3 * SESSIONS / tracking_ms(engine, shots, SESSIONS)
        rows += [
            Row(
                f"{name}: a frame of five landmarks, upload included",
                f"{five_ms:.2f} ms",
                f"the host's share: {host_ms:.3f} ms; "
                f"with judging and learning: {tracking_ms(engine, shots, 1):.2f} ms",
                "0.3 ms",
            ),
            Row(
                f"{name}: full batches, upload included",
                f"{whole:,.0f} landmark-frames/s",
                f"the host's share: {1e3 * cutting_ms / engine.max_batch:.1f} µs each; "
                f"the launch alone: {launch:,.0f}; with judging and learning: {judged:,.0f}",
                "100,000",
            ),
        ]
    return rows


if __name__ == "__main__":
    show(measure(*sys.argv[1:]))
