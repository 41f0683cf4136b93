"""Commands at a usual size and at ten times that: CPU time, and peak memory.

Time is linear if the larger takes at most ten times as long. Words after the module's name choose
the rows that hold them.
"""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import commands
from benchmarks.commands import FPS, LOOP_FRAMES, SONOLOCK, landmark_options, scan_options
from benchmarks.report import Row, show
from sonolock.core.frame import Geometry
from sonolock.phantom.volume import VolumePhantom
from sonolock.sources.volumes import write_mask, write_volume
from tests.sources.planning import sphere, write_structure_set
from tests.volume.test_planning_data import write_segmentation

LOCAL = """
import sys
from sonolock import local
path, spacing_mm, x, y = sys.argv[1], *map(float, sys.argv[2:])
local.track(path, {"a": (x, y)}, spacing_mm=spacing_mm, horizon_s=0.2)
"""


def video(folder, frames):
    return commands.write_video(folder / "scan.mp4", frames // LOOP_FRAMES)


def analyse(folder, *words):
    return *SONOLOCK, "analyse", *words, "--jobs", 1, "--out", folder / "out"


def analyse_scan(folder, frames):
    return analyse(folder, video(folder, frames), *scan_options())


def analyse_clips(folder, count):
    for number in range(count):
        commands.write_video(folder / f"{number}.mp4", 3)
    return analyse(folder, folder, *scan_options(), *landmark_options(3))


def analyse_pictures(folder, frames):
    commands.write_pictures(folder / "scan", frames // LOOP_FRAMES)
    return analyse(folder, folder, *scan_options(), *landmark_options(1))


def analyse_table(folder, frames):
    rng, path = np.random.default_rng(0), folder / "tracks.csv"
    with path.open("w") as file:
        file.write("frame,time_s,landmark,state,x_px,y_px,x_mm,y_mm,error_bound_mm,apce\n")
        for number, landmark in np.ndindex(frames, 3):
            depth = np.sin(np.pi * number / FPS / 4.1) ** 4
            mm = rng.normal(20 * landmark + np.array([50 + 3 * depth, 40 + 9 * depth]), 0.1)
            cells = ",".join(f"{value:.3f}" for value in (*mm / 0.3, *mm, *rng.uniform(0.4, 1, 2)))
            file.write(f"{number},{number / FPS:.6f},L{landmark},tracking,{cells}\n")
    return analyse(folder, path)


def track(folder, frames, *words):
    return *SONOLOCK, "track", video(folder, frames), *scan_options(), *words


def track_auto(folder, frames):
    return track(folder, frames, "--landmark", "auto", "--out", folder / "out.csv")


def save_snapshot(folder, frames):
    return track(folder, frames, *landmark_options(3), "--save-snapshot", folder / "plan.snapshot")


def restore_snapshot(folder, frames):
    commands.run(*save_snapshot(folder, 5 * LOOP_FRAMES))
    return track(folder, frames, "--snapshot", folder / "plan.snapshot")


def local_track(folder, frames):
    shot = commands.loop()[1]
    scene = shot.frame.geometry.spacing_mm[0], *shot.truth_px[0]
    return sys.executable, "-c", LOCAL, video(folder, frames), *scene


@functools.cache
def shots():
    return list(VolumePhantom().play(4))


def build(folder, masks, *words, volumes=1):
    (folder / "Data").mkdir()
    for number in range(volumes):
        frame = shots()[number % len(shots())].frame
        write_volume(folder / f"Data/{number}.mha", frame.pixels, frame.geometry, compress=False)
    options = "--masks", masks, "--same-frame", "--out", folder / "target.lib"
    return *SONOLOCK, "library", "build", folder / "Data", *options, *words


def on_ct(slices, centre_mm):
    """Return a ball round a point, and its grid of 512x512 pixels."""
    size_px, spacing_mm = (512, 512, slices), np.array([0.9, 0.9, 1.0])
    origin_mm = centre_mm - spacing_mm * size_px / 2
    z, y, x = np.ogrid[tuple(slice(-n // 2, n // 2) for n in size_px[::-1])]
    voxels = (0.81 * (x**2 + y**2)).astype(np.float32) <= (7.5**2 - z**2).astype(np.float32)
    return voxels, Geometry(size_px, tuple(spacing_mm.tolist()), tuple(origin_mm.tolist()))


def build_structure_set(folder, structures):
    centre_mm = shots()[0].centre_mm
    organs = {f"Organ {n}": sphere(centre_mm, 100) for n in range(structures - 1)}
    path = write_structure_set(folder / "rs.dcm", organs | {"GTV": sphere(centre_mm, 7.5)})
    return build(folder, path, "--segment", "GTV")


def build_segmentation(folder, slices):
    voxels, grid = on_ct(slices, shots()[0].centre_mm)
    body = np.zeros_like(voxels)
    body[:, 100:400, 100:400] = True
    path = write_segmentation(folder / "seg.dcm", grid, "BINARY", Body=body, GTV=voxels)
    return build(folder, path, "--segment", "GTV")


def build_label_map(folder, slices):
    write_mask(folder / "ct.nrrd", *on_ct(slices, shots()[0].centre_mm))
    return build(folder, folder / "ct.nrrd")


def build_resampled(folder, volumes):
    (folder / "Masks").mkdir()
    for number in range(volumes):
        centre_mm = shots()[number % len(shots())].centre_mm
        write_mask(folder / f"Masks/{number}.nrrd", *on_ct(20, centre_mm))
    return build(folder, folder / "Masks", volumes=volumes)


CASES = {
    "`analyse` on a video of {} frames": (analyse_scan, 1000),
    "`analyse` on a folder of {} clips": (analyse_clips, 3),
    "`analyse` on a folder of {} pictures": (analyse_pictures, 500),
    "`analyse` on a table of {} frames": (analyse_table, 9000),
    "`track --landmark auto` on {} frames": (track_auto, 1000),
    "`track --save-snapshot` on {} frames": (save_snapshot, 1000),
    "`track --snapshot` on {} frames": (restore_snapshot, 1000),
    "`local.track` on {} frames": (local_track, 1000),
    "`library build` from an RTSTRUCT of {} structures": (build_structure_set, 10),
    "`library build` from a SEG of {} CT slices": (build_segmentation, 100),
    "`library build` from a label map of {} CT slices": (build_label_map, 100),
    "`library build` from {} resampled masks": (build_resampled, 16),
}


def cost(prepare, size):
    with tempfile.TemporaryDirectory() as folder:
        return commands.run(*prepare(Path(folder), size))


def measure(words=()):
    for name, (prepare, size) in CASES.items():
        if not words or any(word in name for word in words):
            usual, large = cost(prepare, size), cost(prepare, 10 * size)
            yield Row(
                name.format(10 * size),
                f"{large.cpu_s:.1f} s, {large.peak_mb:.0f} MB",
                f"{usual.cpu_s:.1f} s, {usual.peak_mb:.0f} MB with {size}",
                "linear, flat",
            )


if __name__ == "__main__":
    show(measure(sys.argv[1:]))
