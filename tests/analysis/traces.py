"""Tracks with a known motion, and the command in this process."""

import csv

import numpy as np
from typer.testing import CliRunner

from sonolock.analysis.tracks import Track, Tracks
from sonolock.cli.main import build_app

DIRECTION = np.array([0.6, -0.8])


def lujan(times_s, period_s=4.0, depth_mm=10.0):
    return depth_mm * np.sin(np.pi * np.asarray(times_s) / period_s) ** 4


def true_range_mm(along_mm):
    return np.ptp(np.percentile(along_mm, (5, 95)))


def tracks_of(times_s, *alongs_mm, noise_mm=0.05, bound_mm=0.5):
    """A landmark for each series of distances along DIRECTION, in which NaN is a lost frame."""
    rng, landmarks = np.random.default_rng(0), {}
    for number, along_mm in enumerate(alongs_mm, 1):
        positions_mm = 30 * number + np.outer(along_mm, DIRECTION)
        positions_mm += rng.normal(0, noise_mm, positions_mm.shape)
        landmarks[f"L{number}"] = Track(
            positions_mm, bound_mm + 0 * along_mm, np.zeros(len(times_s), bool)
        )
    return Tracks(times_s, landmarks)


def write_table(path, name="L1", seconds=20):
    times_s = np.arange(0, seconds, 0.1)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time_s", "landmark", "state", "x_mm", "y_mm"])
        for time_s, mm in zip(times_s, lujan(times_s), strict=True):
            writer.writerow([f"{time_s:.2f}", name, "tracking", *(mm * DIRECTION).round(3)])
    return path


def analyse(*arguments):
    return CliRunner().invoke(build_app("analyse"), ["analyse", *map(str, arguments)])


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
