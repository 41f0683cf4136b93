"""The options that several commands share, and how they are read and checked."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.core.state import check_name

if TYPE_CHECKING:
    from sonolock.landmark.engine import Engine
    from sonolock.sources import Source


def _tracker(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Tracker")


SpacingOption = Annotated[
    str | None, typer.Option(metavar="MM[,MM]", help="Pixel size x,y[,z]; overrides the file's.")
]
FpsOption = Annotated[
    float | None, typer.Option(metavar="HZ", help="Frames a second; overrides the file's.")
]
SnapshotOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Find another day's landmarks or target, and compare views."),
]
SaveSnapshotOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="At the end, keep the set-up. It holds patient images."),
]
PresetOption = Annotated[str | None, _tracker("fast|paper", "The settings; fast by default.")]
WeightsOption = Annotated[Path | None, _tracker("FILE", "Weights from `sonolock train`.")]
RuntimeOption = Annotated[str | None, _tracker("onnx|torch", "onnx by default.")]
DeviceOption = Annotated[str | None, _tracker("cpu|cuda|auto", "cpu by default.")]


def parse_numbers(text: str, option: str, form: str, counts: tuple[int, ...]) -> Vector:
    """Read numbers separated by commas."""
    try:
        values = tuple(map(float, text.strip("()[] ").split(",")))
    except ValueError:
        values = ()
    if len(values) not in counts or not all(map(math.isfinite, values)):
        raise InvalidInputError(f"{option} takes finite numbers as {form}, not {text!r}")
    return values


def parse_spacing(text: str | None) -> Vector | None:
    if whole := re.fullmatch(r"\s*(\d+),(\d+)\s*", text or ""):
        x, y = whole.groups()
        raise InvalidInputError(
            f"--spacing {text} could be one value or two; write {x}.{y}, or {x}.0,{y}.0 for x and y"
        )
    form = "MM or X,Y[,Z], with a decimal point"
    return None if text is None else parse_numbers(text, "--spacing", form, (1, 2, 3))


def is_auto(texts: list[str]) -> bool:
    """Whether the `--landmark` values ask for suggestions to be taken."""
    asked = [text.strip().lower() == "auto" for text in texts]
    if any(asked) and len(asked) > 1:
        raise InvalidInputError("--landmark auto chooses all the landmarks; give no other with it")
    return any(asked)


def parse_landmarks(texts: list[str]) -> dict[str, Vector]:
    """Read `--landmark` values. Unnamed ones are L1, L2 and so on, by their place."""
    points_px: dict[str, Vector] = {}
    for number, text in enumerate(texts, 1):
        name, named, point = text.rpartition("=")
        name = name.strip() if named else f"L{number}"
        check_name(name)
        if name in points_px:
            raise InvalidInputError(f"two landmarks are named {name!r}")
        points_px[name] = parse_numbers(point, "--landmark", "[NAME=]X,Y", (2,))
    return points_px


def check_snapshot_options(snapshot: Path | None, saved: Path | None, **others: object) -> None:
    """Refuse what cannot go with --snapshot, and a --save-snapshot that could not be written."""
    for name, value in others.items():
        if snapshot and value:
            option = name.replace("_", "-")
            raise InvalidInputError(f"--snapshot brings its own set-up, so leave out --{option}")
    if saved:
        from sonolock.wire.snapshot_files import check_new

        check_new(saved)


def check_outputs(outputs: list[Path], source: "Source", *inputs: Path | None) -> None:
    """Refuse an output that would replace another, a file of the source, or one of `inputs`."""
    files = [source.path]
    if source.path.is_dir():
        files = [source.path / source.name_of(n) for n in range(source.info.frames)]
    taken = {path.resolve() for path in (*files, *inputs) if path}
    for output in outputs:
        if output.resolve() in taken:
            raise InvalidInputError(f"{output} is also an input or another output; rename it")
        taken.add(output.resolve())


def open_engine(
    preset: str | None, weights: Path | None, runtime: str | None, device: str | None
) -> "Engine":
    """Return the 2D engine, whose libraries are imported only now."""
    from sonolock.landmark.engine import Engine, EngineSettings

    return Engine(EngineSettings(preset or "fast", weights, runtime or "onnx", device or "cpu"))


def check_tracker_options(
    ndim: int, library: Path | None, preset: str | None, engine_options: tuple[object, ...]
) -> None:
    """Refuse options that would have no effect on this kind of input."""
    if ndim == 2 and library:
        raise InvalidInputError("--library is for volumes, and this input holds 2D frames")
    if ndim == 3 and any(engine_options):
        raise InvalidInputError("--weights, --runtime and --device are for 2D frames, not volumes")
    if library and preset:
        from sonolock.volume.library import Library

        if preset != (built := Library.load(library).preset):
            raise InvalidInputError(f"{library} was built with the {built} preset, not {preset}")
