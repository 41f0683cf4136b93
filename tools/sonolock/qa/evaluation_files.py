"""Writing an evaluation: its table, each landmark's positions, and the plots."""

import csv
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from sonolock.core.files import replacing
from sonolock.offline.table import as_text
from sonolock.qa.following import Track
from sonolock.qa.scores import Score


def write_summary(path: Path, scores: list[Score], ndim: int) -> None:
    rows = []
    for score in scores:
        row = asdict(score) | {"name": as_text(score.name)}
        bias_mm = row.pop("bias_mm") or (None,) * ndim
        row |= {f"bias_{axis}_mm": mm for axis, mm in zip("xyz", bias_mm, strict=False)}
        rows.append({key: round(v, 4) if isinstance(v, float) else v for key, v in row.items()})
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def write_tracks(folder: Path, tracks: Iterable[Track], plots: bool) -> None:
    """Write each track in the annotations' own row format, a row for every frame."""
    for track in tracks:
        sequence = track.sequence
        stem = (
            track.name if track.name.startswith(sequence.name) else f"{sequence.name}_{track.name}"
        )
        rows = np.c_[sequence.numbers, track.positions_px]
        with replacing(folder / f"{stem}.txt") as scratch:
            formats = ["%d"] + ["%.3f"] * (rows.shape[1] - 1)
            np.savetxt(scratch, rows[np.isfinite(rows[:, 1])], formats)
        if plots:
            from sonolock.qa.evaluation_plots import plot_track

            with replacing(folder / f"{stem}.png") as scratch:
                plot_track(track).savefig(scratch, dpi=110)


def write_error_plot(path: Path, tracks: list[Track]) -> None:
    from sonolock.qa.evaluation_plots import plot_errors

    with replacing(path) as scratch:
        plot_errors(tracks).savefig(scratch, dpi=130)
