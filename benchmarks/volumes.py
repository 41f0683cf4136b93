"""Speed and memory of the 3D tracker on 227x227x229 volumes, the largest of CLUST's sizes.

The volumes are drawn into a scratch folder first. A fresh process then builds the library and
tracks, so that its peak memory is the product's alone.
"""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.report import Row, show
from sonolock.core.frame import Frame, Geometry
from sonolock.core.observation import Mask, State
from sonolock.core.settings import SessionSettings, Window

GRID = Geometry((227, 227, 229), (0.7, 0.7, 0.7))
CONTOURED, TRACKED, FPS = 24, 48, 4.0
GATING = SessionSettings(frame_period_s=1 / FPS, horizon_s=0.3, window=Window((-3,) * 3, (3,) * 3))


def draw(folder):
    from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings

    first = VolumePhantomSettings(seed=20, size_px=GRID.size_px, spacing_mm=GRID.spacing_mm)
    second = replace(first, day=1, setup_mm=(6, -4, 3), setup_deg=(3, -2, 4))
    for name, settings, times_s in (
        ("train", first, 1.25 * np.arange(CONTOURED)),
        ("test", second, np.arange(TRACKED) / FPS),
    ):
        for n, shot in enumerate(map(VolumePhantom(settings).at, times_s)):
            truth = {"centre": shot.centre_mm, "corner": shot.mask.corner_px}
            np.savez(
                folder / f"{name}{n}", pixels=shot.frame.pixels, mask=shot.mask.voxels, **truth
            )


def read(folder, name, n):
    with np.load(folder / f"{name}{n}.npz") as file:
        # Read-only, as a server's volumes are. A session copies others that it wants to keep.
        frame = Frame(
            np.frombuffer(file["pixels"].tobytes(), np.uint8).reshape(GRID.shape), GRID, n / FPS
        )
        return frame, Mask(tuple(file["corner"]), file["mask"]), file["centre"]


def timed(function, *arguments):
    began_s = time.perf_counter()
    return function(*arguments), time.perf_counter() - began_s


def run_tracker(folder, preset):
    """Return the build's seconds, the milliseconds of each kind of volume, errors and MB."""
    began_s = time.perf_counter()
    from sonolock.local import Session
    from sonolock.volume.build import build_library
    from sonolock.volume.tracker import TargetTracker
    from sonolock.volume.views import Example

    examples = (Example(*read(folder, "train", n)[:2]) for n in range(CONTOURED))
    library, _ = build_library(examples, preset)
    build_s = time.perf_counter() - began_s
    session = Session(settings=GATING)
    session.init_target(library)
    steps = {"session": lambda volume, _: session.track(volume)["target"]}
    steps |= {kind: TargetTracker(library).track for kind in ("track", "mask", "detect", "absent")}
    times_ms, errors_mm = {kind: [] for kind in steps}, []
    for n in range(TRACKED):
        frame, _, centre_mm = read(folder, "test", n)
        # After a minute unseen, the whole volume is searched. Upside down, it holds no target.
        late = replace(frame, captured_at_s=60.0 * n)
        absent = replace(frame, pixels=frame.pixels[::-1, ::-1].copy()) if n else frame
        volumes = {"detect": late, "absent": absent}
        for kind, step in steps.items():
            seen, seconds = timed(step, volumes.get(kind, frame), kind == "mask")
            times_ms[kind].append(1e3 * seconds)
            if kind in ("session", "detect"):
                found = seen.state is State.TRACKING
                errors_mm.append(np.linalg.norm(seen.position_mm - centre_mm) if found else np.nan)
        if n == 1:
            session.arm(session.zero_here().revision)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return build_s, {kind: ms[1:] for kind, ms in times_ms.items()}, np.array(errors_mm), peak_mb


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def figures(build_s, times_ms, errors_mm, peak_mb):
    found = errors_mm[np.isfinite(errors_mm)]
    error = f"{found.mean():.2f} mm, " if len(found) else ""
    return [
        *(f"{np.median(ms):.1f} ms (worst {max(ms):.1f})" for ms in times_ms.values()),
        f"{build_s:.1f} s",
        f"{peak_mb:.0f} MB",
        f"{error}{len(found) / len(errors_mm):.0%} tracked",
    ]


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_fresh_process(draw, folder)
        fast, paper = (
            figures(*in_fresh_process(run_tracker, folder, p)) for p in ("fast", "paper")
        )
    rows = (
        ("A 227x227x229 volume in a session with the scene, prediction and the gate", "8 ms"),
        ("The tracker alone", ""),
        ("The same with the mask", ""),
        ("Re-detection over the whole volume", "250 ms"),
        ("A volume that holds no target", "250 ms"),
        (f"Building a library from {CONTOURED} contours, leave-one-out included", "60 s"),
        ("Peak memory of building and tracking", "1000 MB"),
        ("Mean error in these runs", ""),
    )
    return [
        Row(name, ours, f"paper preset: {theirs}", target)
        for (name, target), ours, theirs in zip(rows, fast, paper, strict=True)
    ]


if __name__ == "__main__":
    show(measure())
