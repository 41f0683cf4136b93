"""`sonolock track`: follow landmarks or a 3D target through a file or folder."""

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonolock.cli import connection
from sonolock.cli import tracking_options as options
from sonolock.cli.progress import with_progress
from sonolock.core.errors import InvalidInputError
from sonolock.core.observation import SeedWarning, State, Suggestion, best_named
from sonolock.core.plan import PlanComparison
from sonolock.local import Session, suggest
from sonolock.local.files import checked, settings_for
from sonolock.offline.table import Sink, writing_table
from sonolock.sources import Source, open_source
from sonolock.sources.ahead import read_ahead

if TYPE_CHECKING:
    from sonolock.client import Session as RemoteSession
    from sonolock.landmark.engine import Engine

ADVICE = {
    SeedWarning.LOW_STRUCTURE: "has little structure to follow; choose a vessel",
    SeedWarning.NEAR_EDGE: "is near the edge of the fan and may leave it",
    SeedWarning.LOOKALIKE: "has a look-alike nearby that could be taken for it",
    SeedWarning.BARE_EDGE: "is on an edge, along which it can slide; choose a vessel",
    SeedWarning.ON_WALL: "stays with the probe, as the body wall does; choose a deeper vessel",
    SeedWarning.ON_OVERLAY: "lies by text or calipers; clear them, or choose another vessel",
    SeedWarning.NOT_BREATHING: "does not move as the tissue round it does; choose a vessel",
}


def _output(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Outputs")


def command(
    path: Annotated[Path, typer.Argument(metavar="INPUT", help="A file, or a folder of frames.")],
    landmark: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]X,Y|auto",
            help="A pixel's column and row, from 0; repeatable. `auto` takes the best suggestions.",
        ),
    ] = None,
    library: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A 3D target, from `library build`.")
    ] = None,
    snapshot: options.SnapshotOption = None,
    save_snapshot: options.SaveSnapshotOption = None,
    spacing: options.SpacingOption = None,
    fps: options.FpsOption = None,
    start: Annotated[int, typer.Option(metavar="N", help="The first frame, from 0.")] = 0,
    horizon_ms: Annotated[
        float, typer.Option(metavar="MS", help="Also predict this far ahead, up to 1000.")
    ] = 0.0,
    out: Annotated[Path | None, _output("FILE.csv", "A row per frame and landmark.")] = None,
    plot: Annotated[Path | None, _output("FILE.png", "A plot of the tracks.")] = None,
    video: Annotated[Path | None, _output("FILE.mp4", "A film with the tracks drawn on.")] = None,
    masks_out: Annotated[Path | None, _output("DIR", "The 3D target's mask per volume.")] = None,
    preset: options.PresetOption = None,
    weights: options.WeightsOption = None,
    runtime: options.RuntimeOption = None,
    device: options.DeviceOption = None,
    server: connection.ServerOption = None,
    ca: connection.CaOption = None,
    cert: connection.CertOption = None,
    key: connection.KeyOption = None,
    token_file: connection.TokenFileOption = None,
) -> None:
    """Track landmarks or a 3D target through a file or folder. With neither, suggest landmarks."""
    options.check_snapshot_options(
        snapshot, save_snapshot, landmark=landmark, library=library, save_snapshot=save_snapshot
    )
    is_auto = options.is_auto(landmark or [])
    points_px = {} if is_auto else options.parse_landmarks(landmark or [])
    spacing_mm, prefer_2d = options.parse_spacing(spacing), bool(fps and not library)
    source = open_source(path, spacing_mm, fps, list(points_px.values()), prefer_2d)
    if not 0 <= horizon_ms <= 1000:
        raise InvalidInputError(f"--horizon-ms must be from 0 to 1000, not {horizon_ms:g}")
    settings = settings_for(source, horizon_ms / 1000)
    is_3d, plan = len(source.info.size_px) == 3, b""
    if snapshot:
        from sonolock.local.snapshots import snapshot_for

        plan = snapshot_for(snapshot, len(source.info.size_px), settings)
    target = snapshot if snapshot and is_3d else library
    _check_input(source, start, bool(landmark), target, masks_out)
    outputs = [file for file in (out, plot, video, masks_out, save_snapshot) if file]
    if not (landmark or library or snapshot):
        _list(_suggest(options.open_engine(preset, weights, runtime, device), source, start), start)
        if outputs:
            raise InvalidInputError(
                "nothing was tracked: choose a point with --landmark X,Y, or say --landmark auto"
            )
        return
    if not (outputs or snapshot):
        raise InvalidInputError("say where the tracks go, with --out FILE.csv")
    options.check_outputs(outputs, source, path, library, weights, snapshot)
    engine_options = weights, runtime, device
    options.check_tracker_options(len(source.info.size_px), target, preset, engine_options)
    if server and (any(engine_options) or (preset and not target)):
        raise InvalidInputError(
            "with --server, give --preset, --weights, --runtime and --device to `sonolock serve`"
        )

    if is_auto:
        best = _suggest(options.open_engine(preset, weights, runtime, device), source, start)
        points_px = best_named(best)
        _list(best[: len(points_px)], start)
        # A DICOM image's spacing is that of the region in which the landmarks lie.
        source = open_source(path, spacing_mm, fps, list(points_px.values()), prefer_2d)
    frames = source.frames(start)
    first = next(frames)
    warned: set[tuple[str, SeedWarning]] = set()
    with ExitStack() as stack:
        sinks = _open_sinks(stack, source, bool(horizon_ms), out, plot, video, masks_out)
        session: Session | RemoteSession
        if server:
            client = stack.enter_context(connection.connect(server, ca, cert, key, token_file))
            session = client.restore(plan) if plan else client.session(settings=settings)
        else:
            engine = None if target else options.open_engine(preset, weights, runtime, device)
            session = (
                Session.restore(plan, engine=engine)
                if plan
                else Session(settings=settings, engine=engine)
            )
        stack.enter_context(closing(session))
        if library:
            session.init_target(library)
        elif points_px:
            for name, report in session.init_landmarks(first, points_px).items():
                _warn(name, report.warnings, warned)
        states: dict[str, Counter[State]] = {}
        latest: dict[bool, PlanComparison] = {}  # by whether it is at the same phase
        total = source.info.frames - start
        frames = stack.enter_context(read_ahead(chain([first], frames)))
        for number, frame in enumerate(with_progress(frames, "Tracking", total), start):
            result = session.track(frame, with_mask=bool(target and (masks_out or video)))
            checked(result, frame, is_restored=bool(plan))
            for name, seen in result.landmarks.items():
                states.setdefault(name, Counter())[seen.state] += 1
            for sink in sinks:
                sink(number, frame, result)
            if result.from_plan:
                latest[result.from_plan.is_same_phase] = result.from_plan
        saved = session.snapshot() if save_snapshot else b""
    for name, counts in states.items():
        _warn(name, result[name].warnings, warned)  # what the scene has made of it by the end
        shares = ", ".join(f"{counts[state]} {state}" for state in reversed(State))
        print(f"{name}: {counts.total()} frames, {shares}")
    if latest:
        print(*latest[max(latest)].lines(), sep="\n")
    elif snapshot:
        print("warning: the snapshot's anatomy was not recognised in any frame", file=sys.stderr)
    if save_snapshot:
        from sonolock.wire.snapshot_files import write_snapshot

        print(write_snapshot(save_snapshot, saved))


def _check_input(
    source: Source, start: int, has_points: bool, library: Path | None, masks_out: Path | None
) -> None:
    if has_points and library:
        raise InvalidInputError("give --landmark for 2D frames or --library for volumes, not both")
    if len(source.info.size_px) == 3 and not library:
        raise InvalidInputError(
            f"{source.path} holds volumes: give --library, from `sonolock library build`"
            + (
                "; if its slices are 2D frames, give --spacing X,Y"
                if source.info.frames == 1
                else ""
            )
        )
    if len(source.info.size_px) == 2 and masks_out:
        raise InvalidInputError(f"--masks-out is for volumes, and {source.path} holds 2D frames")
    if start in source.info.invalid_frames and not library:
        raise InvalidInputError(f"frame {start} is marked invalid; choose another with --start")


def _open_sinks(
    stack: ExitStack,
    source: Source,
    predicted: bool,
    out: Path | None,
    plot: Path | None,
    video: Path | None,
    masks_out: Path | None,
) -> list[Sink]:
    """Open the outputs asked for. Each one's library is slow to import."""
    sinks, geometry = [], source.geometry
    if out:
        sinks.append(stack.enter_context(writing_table(out, geometry.ndim, predicted)))
    if plot:
        from sonolock.offline.plot import writing_plot

        sinks.append(stack.enter_context(writing_plot(plot, geometry.ndim)))
    if video:
        from sonolock.offline.film import writing_film

        sinks.append(stack.enter_context(writing_film(video, geometry, source.info.fps or 1)))
    if masks_out:
        from sonolock.offline.masks import writing_masks

        sinks.append(stack.enter_context(writing_masks(masks_out, source)))
    return sinks


def _warn(name: str, warnings: Iterable[SeedWarning], told: set[tuple[str, SeedWarning]]) -> None:
    for warning in warnings:
        if (name, warning) not in told:
            told.add((name, warning))
            print(f"warning: {warning}: landmark {name} {ADVICE[warning]}", file=sys.stderr)


def _suggest(engine: "Engine", source: Source, start: int) -> list[Suggestion]:
    suggestions = suggest(source, start=start, engine=engine)
    if not suggestions:
        raise InvalidInputError(
            f"no point of frame {start} both tracks well and moves with the breath in the seconds "
            "after it; try another frame with --start, or choose a point with --landmark X,Y"
        )
    return suggestions


def _list(suggestions: list[Suggestion], start: int) -> None:
    print(f"Good landmarks in frame {start}, best first:")
    for one in suggestions:
        x_px, y_px = one.position_px
        print(f"  --landmark {x_px:.0f},{y_px:.0f}  (quality {one.quality:.2f})")
