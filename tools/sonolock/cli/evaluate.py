"""`sonolock evaluate`: score the tracker on annotated sequences."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sonolock.cli import tracking_options as options
from sonolock.cli.mask_options import DrawnOnOption, SegmentOption
from sonolock.cli.progress import with_progress
from sonolock.core.errors import InvalidInputError
from sonolock.qa.evaluation_files import write_error_plot, write_summary, write_tracks
from sonolock.qa.following import Track, follow_landmarks, follow_targets
from sonolock.qa.scores import Score, score_all
from sonolock.qa.sequences import find_sequences
from sonolock.qa.spacing import Facts
from sonolock.sources.segments import ContourError


def command(
    folder: Annotated[
        Path, typer.Argument(help="A sequence in CLUST's layout, or a folder of them.")
    ],
    spacing_table: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Columns sequence, spacing_mm, and fps or group at will."
        ),
    ] = None,
    spacing: options.SpacingOption = None,
    fps: options.FpsOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the table, positions and plots.")
    ] = None,
    plots: Annotated[bool, typer.Option(help="Draw the plots in --out.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    library: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Volumes: use this, not one made from the first label."),
    ] = None,
    radius: Annotated[
        float, typer.Option(metavar="MM", help="Volumes: the target round an annotated point.")
    ] = 8.0,
    segment: SegmentOption = None,
    drawn_on: DrawnOnOption = None,
    preset: options.PresetOption = None,
    weights: options.WeightsOption = None,
    runtime: options.RuntimeOption = None,
    device: options.DeviceOption = None,
) -> None:
    """Track each annotated landmark from its first label, and score it on the later ones."""
    flags = Facts(options.parse_spacing(spacing), fps)
    with _own_options_only():
        sequences = find_sequences(folder, spacing_table, flags, tuple(segment or ()), drawn_on)
    ndim, *others = {len(sequence.source.info.size_px) for sequence in sequences}
    if others:
        raise InvalidInputError(
            f"{folder} holds both 2D and 3D sequences; evaluate each kind alone"
        )
    options.check_tracker_options(ndim, library, preset, (weights, runtime, device))
    if out:
        (out / "tracks").mkdir(parents=True, exist_ok=True)

    tracks: list[Track] = []
    if ndim == 2:
        engine = options.open_engine(preset, weights, runtime, device)
        for sequence in sequences:
            tracks += follow_landmarks(sequence, engine, with_progress)
    else:
        from sonolock.volume.library import Library

        given = Library.load(library) if library else None
        with _own_options_only():
            for sequence in sequences:
                tracks += follow_targets(sequence, given, preset or "fast", radius, with_progress)
    scores = score_all(tracks)
    print(json.dumps([asdict(score) for score in scores]) if as_json else _table(scores, ndim))
    if out:
        write_summary(out / "summary.csv", scores, ndim)
        write_tracks(out / "tracks", with_progress(tracks, "Writing"), plots)
        if plots:
            write_error_plot(out / "errors.png", tracks)


@contextmanager
def _own_options_only() -> Iterator[None]:
    """Leave out advice on options that only `library build` has."""
    try:
        yield
    except ContourError as error:
        raise InvalidInputError(error.cause) from None


def _table(scores: list[Score], ndim: int) -> str:
    with_dice = any(score.dice_percent is not None for score in scores)
    header = ["", "marks", "frames", "mean", "SD", "p95", *(f"bias {a}" for a in "xyz"[:ndim])]
    rows = [[*header, "available", "silent", "covered", *["Dice"] * with_dice]]
    for score in scores:
        shares = [score.available_percent, score.silent_percent, score.covered_percent]
        shares += [score.dice_percent] * with_dice
        row = [f"group {score.name}" if score.level == "group" else score.name]
        row += [str(score.landmarks), str(score.frames)]
        row += [
            "-" if mm is None else f"{mm:.2f}" for mm in (score.mean_mm, score.sd_mm, score.p95_mm)
        ]
        row += [f"{mm:+.2f}" for mm in score.bias_mm] or ["-"] * ndim
        rows.append(row + ["-" if share is None else f"{share:.2f}%" for share in shares])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    return "\n".join([*lines, "Errors and bias are in mm."])
