"""`sonolock bridge`: connect an OpenIGTLink scanner and its clients to the service."""

import asyncio
import logging
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from sonolock.cli import connection
from sonolock.cli import tracking_options as options
from sonolock.client import AsyncClient
from sonolock.client.client import DEFAULT_ADDRESS
from sonolock.core.errors import InvalidInputError
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.core.state import Reference, Snapshot
from sonolock.igtl.bridge import Bridge
from sonolock.igtl.calibration import ProbeCalibration, is_stock_matrix
from sonolock.igtl.commands import HELP, parse_window
from sonolock.igtl.matrices import probe_frame, read_matrix
from sonolock.igtl.references import read_reference
from sonolock.igtl.settings import BridgeSettings
from sonolock.wire.snapshot_files import read_snapshot

_BRIDGE = BridgeSettings()
_MAX_AGE_MS, _DWELL_MS = 1e3 * _BRIDGE.session.max_age_s, 1e3 * _BRIDGE.session.dwell_s


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def command(
    scanner: Annotated[
        str, _option("Scanner", "HOST:PORT", "The PlusServer to dial.")
    ] = _BRIDGE.scanner,
    image: Annotated[
        str | None, _option("Scanner", "NAME", "The IMAGE to track; by default the first heard.")
    ] = None,
    spacing: Annotated[
        str | None, _option("Scanner", "MM[,MM]", "Pixel size x,y[,z]; overrides the scanner's.")
    ] = None,
    fps: Annotated[float | None, _option("Scanner", "HZ", "By default it is measured.")] = None,
    lps: Annotated[
        bool, _option("Scanner", None, "Take volumes as LPS even if marked RAS.", "--lps")
    ] = False,
    scanner_delay_ms: Annotated[float, _option("Scanner", "MS", "From echo to message.")] = 0.0,
    image_to_probe: Annotated[
        Path | None, _option("Room", "FILE", "A 4x4 matrix, or a Plus device set (.xml).")
    ] = None,
    pose: Annotated[
        str | None, _option("Room", "NAME", "The TRANSFORM from the probe to the room.")
    ] = None,
    probe_to_room: Annotated[
        Path | None, _option("Room", "FILE", "A fixed probe's pose, in place of --pose.")
    ] = None,
    landmark: Annotated[
        list[str] | None,
        _option(
            "Gate",
            "[NAME=]X,Y|auto",
            "A pixel of the first frame; repeatable. `auto` chooses from the first breaths.",
        ),
    ] = None,
    library: Annotated[Path | None, _option("Gate", "FILE", "The target, for volumes.")] = None,
    window: Annotated[
        str | None, _option("Gate", "LOW:HIGH,...", "Limits in mm, or 'any', for each axis.")
    ] = None,
    reference: Annotated[Path | None, _option("Gate", "FILE", "From the command save.")] = None,
    snapshot: options.SnapshotOption = None,
    save_snapshot: options.SaveSnapshotOption = None,
    confirm_grid: Annotated[
        bool,
        _option("Gate", None, "Vouch for the grid of a reference that has none.", "--confirm-grid"),
    ] = False,
    horizon_ms: Annotated[float, _option("Gate", "MS", "Predict this far ahead.")] = 0.0,
    max_age_ms: Annotated[float, _option("Gate", "MS", "Older results hold.")] = _MAX_AGE_MS,
    dwell_ms: Annotated[
        float, _option("Gate", "MS", "All must be well for this long.")
    ] = _DWELL_MS,
    quorum: Annotated[int, _option("Gate", "N", "Landmarks that must agree; 0 is all.")] = 0,
    breath_hold: Annotated[
        bool, _option("Gate", None, "The beam needs a steady breath-hold.", "--breath-hold")
    ] = False,
    steady_s: Annotated[
        float, _option("Gate", "S", "How long a breath-hold must have lasted.")
    ] = _BRIDGE.session.steady_s,
    steady_mm: Annotated[
        float, _option("Gate", "MM", "How far the target may stray in a breath-hold.")
    ] = _BRIDGE.session.steady_mm,
    still_phantom: Annotated[
        bool,
        _option("Gate", None, "Gate without a breath. Never for a patient.", "--still-phantom"),
    ] = False,
    listen: Annotated[
        str, _option("Clients", "HOST:PORT", "Where positions and the gate are served.")
    ] = _BRIDGE.listen,
    listen_images: Annotated[
        str | None, _option("Clients", "HOST:PORT", "Also serve the images, for 3D Slicer.")
    ] = None,
    allow_insecure: Annotated[
        bool, _option("Clients", None, "Listen beyond this computer.", "--allow-insecure")
    ] = False,
    remote_control: Annotated[
        bool, _option("Clients", None, "Obey clients on other computers.", "--remote-control")
    ] = False,
    session: Annotated[
        str | None, _option("Connection", "ID", "A name, to watch it or to resume after a crash.")
    ] = None,
    server: connection.ServerOption = None,
    ca: connection.CaOption = None,
    cert: connection.CertOption = None,
    key: connection.KeyOption = None,
    token_file: connection.TokenFileOption = None,
) -> None:
    """Feed an OpenIGTLink scanner to the service, and serve positions and the gate to clients.

    Place landmarks, set the window and reference, and arm by typing commands here,
    or by sending them as POINT and STRING messages.
    """
    if fps is not None and not 0.02 <= fps <= 1000:
        raise InvalidInputError(f"--fps must be from 0.02 to 1000, not {fps}")
    usual = _BRIDGE.session
    if not breath_hold and (steady_s, steady_mm) != (usual.steady_s, usual.steady_mm):
        raise InvalidInputError("--steady-s and --steady-mm do nothing without --breath-hold")
    is_auto = options.is_auto(landmark or [])
    if is_auto and (library or reference or still_phantom):
        raise InvalidInputError(
            "--landmark auto chooses new points in 2D images that breathe, so it cannot go with "
            "--library, --reference or --still-phantom"
        )
    options.check_snapshot_options(
        snapshot, save_snapshot, landmark=landmark, library=library, reference=reference
    )
    plan, stored = read_snapshot(snapshot) if snapshot else (b"", Snapshot(_BRIDGE.session))
    target = _library_bytes(library) if library else stored.library
    calibration = _calibration(image_to_probe, pose, probe_to_room, 3 if target else 2)
    limits = parse_window(window) if window else None
    if not limits and bool(calibration) == bool(stored.settings.calibration):
        limits = stored.settings.window  # otherwise its axes are not today's
    if stored.settings.breath_hold and not breath_hold:
        raise InvalidInputError(f"{snapshot} was set up for breath-hold; add --breath-hold")
    if calibration and limits and len(limits.low_mm) != 3:
        raise InvalidInputError("with a calibration the window needs the room's three axes")
    if (
        calibration
        and not spacing
        and is_stock_matrix(calibration.image_to_probe, calibration.ndim)
    ):
        raise InvalidInputError(
            f"{image_to_probe} holds Plus's placeholder of 0.2 mm, with no rotation or offset; "
            "calibrate the probe, or give the right size of a pixel with --spacing"
        )
    settings = BridgeSettings(
        scanner=scanner,
        image_name=image,
        pose_name=pose,
        calibration=calibration,
        spacing_mm=options.parse_spacing(spacing),
        fps=fps,
        assume_lps=lps,
        listen=listen,
        listen_images=listen_images,
        allow_insecure=allow_insecure,
        remote_control=remote_control,
        session=SessionSettings(
            purpose=Purpose.LIVE,
            max_age_s=max_age_ms / 1e3,
            scanner_delay_s=scanner_delay_ms / 1e3,
            horizon_s=horizon_ms / 1e3,
            window=limits,
            quorum=quorum,
            dwell_s=dwell_ms / 1e3,
            breath_hold=breath_hold,
            steady_s=steady_s,
            steady_mm=steady_mm,
            still_phantom=still_phantom,
        ),
        session_id=session,
        landmarks_px={} if is_auto else options.parse_landmarks(landmark or []),
        chooses_landmarks=is_auto,
        library=target,
        snapshot=plan,
        save_snapshot=save_snapshot,
        reference=_reference(reference, confirm_grid, calibration is not None),
        confirm_grid=confirm_grid,
    )
    client = AsyncClient(
        server or DEFAULT_ADDRESS, connection.credentials(ca, cert, key, token_file)
    )
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.INFO)
    if calibration:
        logging.getLogger(__name__).info("%s", calibration.describe())
    if hasattr(signal, "SIGTTIN"):
        # By default, a background job is stopped as soon as it reads the terminal.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(_run(Bridge(settings, client), client))


def _library_bytes(path: Path) -> bytes:
    """Read the library here, so that a damaged one is reported before the scanner is dialled."""
    from sonolock.volume.library import Library

    return Library.load(path).to_bytes()


def _calibration(
    image_to_probe: Path | None, pose: str | None, probe_to_room: Path | None, ndim: int
) -> ProbeCalibration | None:
    if [pose, probe_to_room].count(None) != (1 if image_to_probe else 2):
        raise InvalidInputError(
            "room coordinates need --image-to-probe, and either --pose or --probe-to-room"
        )
    if image_to_probe is None:
        return None
    fixed = read_matrix(probe_to_room, "Probe", "Room") if probe_to_room else None
    return ProbeCalibration(read_matrix(image_to_probe, "Image", probe_frame(pose)), ndim, fixed)


def _reference(path: Path | None, confirm_grid: bool, is_calibrated: bool) -> Reference | None:
    if path is None:
        return None
    reference = read_reference(path)
    if reference.in_room != is_calibrated:
        made = "with" if reference.in_room else "without"
        raise InvalidInputError(
            f"{path} was saved {made} --image-to-probe; start the bridge so, or zero again"
        )
    if not (reference.in_room or reference.geometry or confirm_grid):
        raise InvalidInputError(
            f"{path} does not say on which grid it was made. Check that the image's size, depth, "
            "zoom and spacing are as they were on that day, and add --confirm-grid. Then `save` "
            "it under a new name, which stores the grid"
        )
    return reference


async def _run(bridge: Bridge, client: AsyncClient) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    # An exception from the handler could land anywhere, and leave the shutdown waiting for ever.
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
    async with client, bridge:
        print(f"serving positions and the gate on {bridge.clients.host}:{bridge.clients.port}")
        if bridge.viewers is not None:
            print(f"serving images on {bridge.viewers.host}:{bridge.viewers.port}")
        print(HELP, flush=True)
        threading.Thread(target=_read_console, args=(bridge, loop), daemon=True).start()
        await bridge.run()


def _read_console(bridge: Bridge, loop: asyncio.AbstractEventLoop) -> None:
    # Unbuffered, since a thread that waits inside sys.stdin would upset the interpreter's exit.
    with suppress(OSError, RuntimeError), os.fdopen(0, "rb", 0, closefd=False) as console:
        for line in console:
            if text := line.decode(errors="replace").strip():
                answer = asyncio.run_coroutine_threadsafe(bridge.command(text), loop).result()
                print(answer, flush=True)
