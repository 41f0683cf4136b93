"""`sonolock library build`: the feature library of a 3D target."""

import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from sonolock.cli.mask_options import DrawnOnOption, SegmentOption
from sonolock.cli.progress import with_progress
from sonolock.cli.tracking_options import (
    SpacingOption,
    check_outputs,
    parse_numbers,
    parse_spacing,
)
from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Frame, Pixels
from sonolock.core.observation import Mask
from sonolock.offline.contours import find_masks, read_on_grid
from sonolock.offline.overlay import write_overlay
from sonolock.offline.placing import check_in_fan
from sonolock.offline.registration import Axes, Moving, Registration
from sonolock.sources import Source, open_source
from sonolock.volume.library import Library
from sonolock.volume.presets import preset_named

if TYPE_CHECKING:
    from sonolock.volume.build import Report

UNCONTOURED_TRIED = 24
SUSPECT_MM = 3.0
LOOKALIKE_CONTEXT = 0.4
FEW_CLASSES = 30

command = typer.Typer(no_args_is_help=True, help="Build the feature library of a 3D target.")


@command.command()
def build(
    path: Annotated[Path, typer.Argument(metavar="INPUT", help="A folder of volumes, or a file.")],
    out: Annotated[Path, typer.Option(help="The library to write.")],
    masks: Annotated[
        Path | None,
        typer.Option(
            help="A mask, label map, DICOM RTSTRUCT or SEG; a folder of them named as their "
            "volumes; or a 4D file of masks."
        ),
    ] = None,
    segment: SegmentOption = None,
    drawn_on: DrawnOnOption = None,
    transform: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Registers the masks and the scan: an ITK transform, a 4x4 matrix or DICOM REG.",
        ),
    ] = None,
    moving: Annotated[
        Moving | None, typer.Option(help="Which of the two the transform moves onto the other.")
    ] = None,
    axes: Annotated[
        Axes | None, typer.Option(case_sensitive=False, help="The axes of a plain 4x4 matrix.")
    ] = None,
    same_frame: Annotated[
        bool,
        typer.Option(
            "--same-frame", help="The masks' millimetres are the scan's, whatever the files say."
        ),
    ] = False,
    overlay: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw the first target on its scan.")
    ] = None,
    point: Annotated[
        str | None,
        typer.Option(metavar="X,Y,Z", help="Instead: the target's centre, in the file's mm."),
    ] = None,
    radius: Annotated[float | None, typer.Option(metavar="MM", help="Goes with --point.")] = None,
    frame: Annotated[
        int | None, typer.Option(min=0, help="The volume, from 0, of the point or the one mask.")
    ] = None,
    spacing: SpacingOption = None,
    fps: Annotated[
        float | None, typer.Option(help="As for `track`. A library does not depend on it.")
    ] = None,
    preset: Annotated[str, typer.Option(metavar="fast|paper")] = "fast",
) -> None:
    """Learn a target from contoured volumes, or from a point and a radius."""
    preset_named(preset)
    if (masks is None) == (point is None) or (point is None) != (radius is None):
        raise InvalidInputError("give either --masks, or --point X,Y,Z with --radius MM")
    if segment and not masks:
        raise InvalidInputError("--segment chooses among the structures in --masks")
    if (transform or same_frame or drawn_on) and not masks:
        raise InvalidInputError(
            "--drawn-on, --transform and --same-frame place the contours in --masks"
        )
    if transform and same_frame:
        raise InvalidInputError("give either --transform or --same-frame")
    if (moving or axes) and not transform:
        raise InvalidInputError("--moving and --axes describe a --transform")
    if overlay and overlay.suffix.lower() != ".png":
        raise InvalidInputError(f"--overlay writes a .png file, not {overlay}")
    registration = Registration(transform, moving, axes) if transform or same_frame else None
    centre_mm = () if point is None else parse_numbers(point, "--point", "X,Y,Z", (3,))
    spacing_mm = parse_spacing(spacing)
    source = open_source(path, spacing_mm, fps)
    if len(source.info.size_px) != 3:
        raise InvalidInputError(f"{path} holds 2D images, and a library is built from volumes")
    files = find_masks(masks, source, frame, segment or (), registration, drawn_on) if masks else {}
    numbers = list(files) or [frame or 0]
    outputs = [out, overlay] if overlay else [out]
    check_outputs(outputs, source, transform, *(mask.path for mask in files.values()))
    resampled = [n for n in files if not files[n].is_on(source.geometry, bool(spacing_mm))]
    targets: list[str] = []

    # Imported late: the kernels and scikit-learn take seconds, which a typing error need not.
    from sonolock.volume.build import build_library
    from sonolock.volume.estimate import tight_mask
    from sonolock.volume.views import Example, ball

    def examples() -> Iterator[Example]:
        for n, volume in zip(
            with_progress(numbers, "Reading"), _volumes(source, numbers), strict=True
        ):
            name = (files.get(n) or Path(source.name_of(n))).name
            if files:
                mask = tight_mask(read_on_grid(files[n], source.geometry, bool(spacing_mm)))
            else:
                mask = ball(source.geometry, centre_mm, radius or 0)
            if mask and not targets:
                targets.append(f"{_describe_target(mask, volume)}, in volume {n}")
                if overlay:  # written at once, since it helps most when the build then fails
                    write_overlay(overlay, volume, mask, f"{name}: {targets[0]}")
            if mask and n in resampled:
                check_in_fan(mask.to_full(source.geometry.shape), volume, name)
            yield Example(volume, mask, name)

    others = sorted(set(range(source.info.frames)) - set(numbers))
    others = others[:: 1 + len(others) // UNCONTOURED_TRIED]
    with replacing(out) as scratch:
        library, report = build_library(
            examples(),
            preset,
            _volumes(source, others),
            lambda trials: with_progress(trials, "Leaving one out"),
        )
        scratch.write_bytes(library.to_bytes())
    print(f"wrote          {out}\ntarget         {targets[0]}\n{_describe(library, report)}")
    if not registration and any(not files[n].shares_frame for n in resampled):
        typer.echo(
            "warning: the contour was resampled by its position in mm, and the files cannot show "
            "that the scan is in the same coordinates; check it with --overlay FILE.png",
            err=True,
        )
    for warning in _warnings(library, report):
        typer.echo(f"warning: {warning}", err=True)


def _volumes(source: Source, numbers: list[int]) -> Iterator[Frame]:
    """Yield chosen volumes. A file is read in one pass, since a compressed one cannot seek."""
    if source.path.is_dir() or len(numbers) < 2:
        images: Iterator[Pixels] = (next(source.images(n)) for n in numbers)
    else:
        wanted = (n in numbers for n in range(numbers[0], numbers[-1] + 1))
        images = itertools.compress(source.images(numbers[0]), wanted)
    # Volumes a minute apart are each searched afresh, so no frame rate is needed.
    return (
        Frame(image, source.geometry, 60.0 * n) for n, image in zip(numbers, images, strict=False)
    )


def _describe_target(mask: Mask, volume: Frame) -> str:
    geometry, points_px = volume.geometry, np.argwhere(mask.voxels)[:, ::-1] + mask.corner_px
    centre = ",".join(f"{mm:z.1f}" for mm in geometry.to_mm(points_px.mean(axis=0)))
    return f"{len(points_px) * np.prod(geometry.spacing_mm) / 1e3:.3g} ml at {centre} mm"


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


def _warnings(library: Library, report: "Report") -> Iterator[str]:
    if library.appearance and len(library.classes.points_mm) < FEW_CLASSES:
        yield "there is little structure round the target, so it will often be lost"
    suspects = [t.name for t in report.trials if t.error_mm is None or t.error_mm > SUSPECT_MM]
    if suspects:
        yield (
            f"the other volumes do not place the target within {SUSPECT_MM:g} mm of these masks, "
            f"so check them: {', '.join(suspects)}"
        )
    if (report.lookalike or 0) > LOOKALIKE_CONTEXT:
        yield "another place in the volume looks like the target, so it will more often be lost"
