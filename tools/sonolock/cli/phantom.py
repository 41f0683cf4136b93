"""`sonolock phantom`: write a sequence with its truth, or play one as a scanner."""

import asyncio
import math
import shlex
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from sonolock.cli.progress import with_progress
from sonolock.cli.tracking_options import parse_numbers
from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.frame import Geometry
from sonolock.phantom.probe import ProbeMove
from sonolock.phantom.writing import DATA_NAMES, AnyShot, Layout, visible_truth_px, write_sequence

MAX_SIDE_PX = {2: 4096, 3: 512}
MAX_FRAMES = 1_000_000
DEFAULT_SECONDS = 10.0


def _option(metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **limits)


def command(
    out: Annotated[Path | None, _option("DIR", "Write a sequence to this new folder.")] = None,
    layout: Annotated[
        Layout, typer.Option("--format", help="How to store its frames.", case_sensitive=False)
    ] = Layout.FOLDER,
    listen: Annotated[
        str | None, _option("[HOST:]PORT", "Play as an OpenIGTLink scanner; Plus uses 18944.")
    ] = None,
    volumes: Annotated[bool, typer.Option("--volumes", help="A 3D target, not vessels.")] = False,
    seconds: Annotated[float | None, _option("S", "By default 10, or play until stopped.")] = None,
    fps: Annotated[float | None, _option("HZ", "By default 20, or 4 for volumes.")] = None,
    size: Annotated[str | None, _option("W,H[,D]", "In pixels.")] = None,
    spacing: Annotated[float | None, _option("MM", "The size of a pixel.")] = None,
    landmarks: Annotated[int, _option("N", "Vessels to follow, in 2D.", min=1, max=32)] = 3,
    lift: Annotated[
        list[str] | None, _option("FROM,TO", "Lift the probe between these seconds. Repeatable.")
    ] = None,
    breath_hold: Annotated[
        list[str] | None,
        _option("FROM,TO", "Hold a deep breath between these seconds. Repeatable."),
    ] = None,
    probe: Annotated[
        str | None, _option("MM,DEG", "Slide and rock the probe, as on another day.")
    ] = None,
    seed: Annotated[int, _option("N", "Another seed is another patient.", min=0)] = 0,
    allow_insecure: Annotated[
        bool, typer.Option("--allow-insecure", help="Listen beyond this computer.")
    ] = False,
) -> None:
    """Write a breathing liver phantom with its truth, or play it as an OpenIGTLink scanner."""
    if (out is None) == (listen is None):
        raise InvalidInputError("give either --out DIR to write, or --listen PORT to play")
    if out and out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InvalidInputError(f"{out} exists; give a new or empty folder")
    for flag, value in (("--seconds", seconds), ("--fps", fps), ("--spacing", spacing)):
        if value is not None and not 0 < value < math.inf:
            raise InvalidInputError(f"{flag} must be a positive number, not {value}")
    if volumes and (breath_hold or probe):
        raise InvalidInputError("only the 2D phantom takes --breath-hold and --probe")
    chosen = {
        "seed": seed,
        "fps": fps,
        "spacing_mm": spacing,
        "probe": probe and _parse_probe(probe),
        "size_px": size and _parse_size(size, 3 if volumes else 2),
        "lifts_s": tuple(_parse_span(text, "--lift") for text in lift or ()),
        "breath_holds_s": tuple(_parse_span(text, "--breath-hold") for text in breath_hold or ()),
    }
    shoot, geometry, fps = _phantom(volumes, landmarks, {k: v for k, v in chosen.items() if v})
    if listen:
        with suppress(KeyboardInterrupt):
            asyncio.run(_play(listen, allow_insecure, shoot, fps, seconds or math.inf, spacing))
    elif out:
        _write(out, layout, shoot, geometry, fps, seconds or DEFAULT_SECONDS)


def _parse_span(text: str, flag: str) -> tuple[float, float]:
    from_s, to_s = parse_numbers(text, flag, "FROM,TO", (2,))
    if not 0 < from_s < to_s:  # the landmarks are chosen on the first frame
        raise InvalidInputError(f"{flag} must start after 0 s and end after it starts, not {text}")
    return from_s, to_s


def _parse_probe(text: str) -> Callable[[float], ProbeMove]:
    move = ProbeMove(*parse_numbers(text, "--probe", "MM,DEG", (2,)))
    if not (abs(move.slide_mm) <= 30 and abs(move.rock_deg) <= 30):
        raise InvalidInputError(
            f"--probe slides up to 30 mm and rocks up to 30 degrees, not {text}"
        )
    return lambda _: move


def _parse_size(text: str, axes: int) -> tuple[int, ...]:
    size_px = parse_numbers(text, "--size", "W,H,D" if axes == 3 else "W,H", (axes,))
    if not all(side.is_integer() and 32 <= side <= MAX_SIDE_PX[axes] for side in size_px):
        raise InvalidInputError(f"--size takes whole numbers from 32 to {MAX_SIDE_PX[axes]}")
    return tuple(map(int, size_px))


def _phantom(
    volumes: bool, landmarks: int, changes: dict[str, Any]
) -> tuple[Callable[[float], AnyShot], Geometry, float]:
    if volumes:
        from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings

        solid = VolumePhantom(VolumePhantomSettings(**changes))
        return solid.at, solid.geometry, solid.settings.fps
    from sonolock.phantom.liver import Phantom, PhantomSettings

    flat = Phantom(PhantomSettings(landmarks=landmarks, **changes))
    return flat.at, flat.geometry, flat.settings.fps


def _write(
    out: Path,
    layout: Layout,
    shoot: Callable[[float], AnyShot],
    geometry: Geometry,
    fps: float,
    seconds: float,
) -> None:
    if seconds * fps > MAX_FRAMES:
        raise LimitError(f"a sequence has at most {MAX_FRAMES:,} frames")
    count, folder = max(1, round(seconds * fps)), out.resolve()
    shots = with_progress((shoot(index / fps) for index in range(count)), "Drawing", count)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".sonolock-") as scratch:
        write_sequence(Path(scratch, folder.name), shots, geometry, fps, layout)
        for part in list(Path(scratch, folder.name).iterdir()):
            part.replace(folder / part.name)
    data = shlex.quote(str(out / DATA_NAMES[layout]))
    print(f"wrote {count} frames and their truth to {out}; next:")
    if geometry.ndim == 3:
        masks = shlex.quote(str(out / "Masks"))
        print(f"  sonolock library build {data} --masks {masks} --fps {fps:g} --out target.library")
    else:
        flags = f"--spacing {geometry.spacing_mm[0]:g} --fps {fps:g} {_landmark_flags(shoot(0.0))}"
        print(f"  sonolock track {data} {flags} --out tracks.csv")


async def _play(
    address: str,
    allow_insecure: bool,
    shoot: Callable[[float], AnyShot],
    fps: float,
    seconds: float,
    chosen_spacing_mm: float | None,
) -> None:
    from sonolock.igtl.hub import Hub
    from sonolock.phantom.playing import play

    first = shoot(0.0)
    target = _landmark_flags(first)
    if first.frame.geometry.ndim == 3:
        target = f"--library target.library --max-age-ms {2e3 / fps:.0f}"
    if chosen_spacing_mm:  # the bridge would take 0.2 mm and 1 mm for placeholders
        target = f"--spacing {chosen_spacing_mm:g} {target}"
    async with Hub(address, allow_insecure=allow_insecure) as hub:
        print("the phantom starts to breathe when a client connects:")
        print(f"  sonolock bridge --scanner {hub.host}:{hub.port} {target}", flush=True)
        await play(hub, shoot, fps, seconds)


def _landmark_flags(shot: AnyShot) -> str:
    truth_px = visible_truth_px(shot).items()
    return " ".join(f"--landmark L{n}={point[0]:.2f},{point[1]:.2f}" for n, point in truth_px)
