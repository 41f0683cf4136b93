"""`sonolock library build`: the feature library of a 3D target."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from sonolock.cli.contours import find_masks, read_on_grid
from sonolock.cli.progress import with_progress
from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Frame, Vector
from sonolock.sources import Source, open_source
from sonolock.volume.library import Library
from sonolock.volume.presets import preset_named

if TYPE_CHECKING:
    from sonolock.volume.build import Report

UNCONTOURED_TRIED = 24
SUSPECT_MM = 3.0
LOOKALIKE_CONTEXT = 0.4

command = typer.Typer(no_args_is_help=True, help="Build the feature library of a 3D target.")


@command.command()
def build(
    path: Annotated[Path, typer.Argument(metavar="INPUT", help="A folder of volumes, or a file.")],
    out: Annotated[Path, typer.Option(help="The library to write.")],
    masks: Annotated[
        Path | None,
        typer.Option(help="A folder of masks named as their volumes (some will do), or one mask."),
    ] = None,
    point: Annotated[
        str | None,
        typer.Option(metavar="X,Y,Z", help="Instead: the target's centre, in the file's mm."),
    ] = None,
    radius: Annotated[float | None, typer.Option(metavar="MM", help="Goes with --point.")] = None,
    frame: Annotated[
        int | None, typer.Option(min=0, help="The volume, from 0, of the point or the one mask.")
    ] = None,
    spacing: Annotated[
        str | None, typer.Option(metavar="MM[,MM,MM]", help="Overrides the file's voxel size.")
    ] = None,
    fps: Annotated[
        float | None, typer.Option(help="As for `track`. A library does not depend on it.")
    ] = None,
    preset: Annotated[str, typer.Option(metavar="fast|paper")] = "fast",
) -> None:
    """Learn a target from contoured volumes, or from a point and a radius."""
    preset_named(preset)
    if (masks is None) == (point is None) or (point is None) != (radius is None):
        raise InvalidInputError("give either --masks, or --point X,Y,Z with --radius MM")
    centre_mm = _numbers(point, "--point", "X,Y,Z", (3,))
    spacing_mm = _numbers(spacing, "--spacing", "MM or X,Y,Z", (1, 3))
    source = open_source(path, spacing_mm or None, fps)
    if len(source.info.size_px) != 3:
        raise InvalidInputError(f"{path} holds 2D images, and a library is built from volumes")
    files = find_masks(masks, source, frame) if masks else {}
    numbers = list(files) or [frame or 0]
    for given in (path, *files.values()):
        if out.exists() and out.samefile(given):
            raise InvalidInputError(f"--out would overwrite the input {given}")

    # Imported late: the kernels and scikit-learn take seconds, which a typing error need not.
    from sonolock.volume.build import build_library
    from sonolock.volume.estimate import tight_mask
    from sonolock.volume.views import Example, ball

    def examples() -> Iterator[Example]:
        for n in with_progress(numbers, "Reading"):
            if files:
                mask = tight_mask(read_on_grid(files[n], source.geometry, bool(spacing_mm)))
            else:
                mask = ball(source.geometry, centre_mm, radius or 0)
            yield Example(_volume(source, n), mask, (files.get(n) or Path(source.name_of(n))).name)

    others = sorted(set(range(source.info.frames)) - set(numbers))
    others = others[:: 1 + len(others) // UNCONTOURED_TRIED]
    with replacing(out) as scratch:
        library, report = build_library(
            examples(),
            preset,
            (_volume(source, n) for n in others),
            lambda trials: with_progress(trials, "Leaving one out"),
        )
        scratch.write_bytes(library.to_bytes())
    print(f"wrote          {out}\n{_describe(library, report)}")
    for warning in _warnings(report):
        typer.echo(f"warning: {warning}", err=True)


def _numbers(text: str | None, flag: str, form: str, counts: tuple[int, ...]) -> Vector:
    if text is None:
        return ()
    try:
        values = tuple(float(word) for word in text.strip("()[] ").split(","))
    except ValueError:
        values = ()
    if len(values) not in counts or not np.isfinite(values).all():
        raise InvalidInputError(f"{flag} takes {form}, with decimal points, not {text!r}")
    return values


def _volume(source: Source, number: int) -> Frame:
    # Volumes a minute apart are each searched afresh, so no frame rate is needed.
    return Frame(next(source.images(number)), source.geometry, 60.0 * number)


def _describe(library: Library, report: "Report") -> str:
    classes, errors_mm = library.classes, report.errors_mm
    if not report.trials:
        tested = "needs two contoured volumes"
    else:
        tested = f"found in {len(errors_mm)} of {len(report.trials)}"
    if errors_mm:
        tested += (
            f"; error {statistics.fmean(errors_mm):.2f} mm mean, {max(errors_mm):.2f} mm worst"
        )
    return (
        f"preset         {library.preset}\n"
        f"volumes        {report.contoured} contoured, {report.uncontoured} more tracked\n"
        f"classes        {len(classes.points_mm)}, from {report.features} features\n"
        f"thresholds     FAST {classes.fast_threshold:.1f} grey levels, "
        f"Hamming {classes.hamming_threshold} bits\n"
        f"leave-one-out  {tested}"
    )


def _warnings(report: "Report") -> Iterator[str]:
    suspects = [t.name for t in report.trials if t.error_mm is None or t.error_mm > SUSPECT_MM]
    if suspects:
        yield (
            f"the other volumes do not place the target within {SUSPECT_MM:g} mm of these masks, "
            f"so check them: {', '.join(suspects)}"
        )
    if (report.lookalike or 0) > LOOKALIKE_CONTEXT:
        yield "another place in the volume looks like the target, so it will more often be lost"
