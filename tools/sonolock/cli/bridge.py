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
from sonolock.core.frame import Vector
from sonolock.core.settings import Calibration, Purpose, SessionSettings
from sonolock.igtl.bridge import Bridge
from sonolock.igtl.commands import HELP, parse_window
from sonolock.igtl.files import read_matrix, read_reference, split_scale
from sonolock.igtl.settings import BridgeSettings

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
        Path | None, _option("Room", "FILE", "The probe's calibration, a 4x4 matrix.")
    ] = None,
    pose: Annotated[
        str | None, _option("Room", "NAME", "The TRANSFORM from the probe to the room.")
    ] = None,
    probe_to_room: Annotated[
        Path | None, _option("Room", "FILE", "A fixed probe's pose, in place of --pose.")
    ] = None,
    landmark: Annotated[
        list[str] | None, _option("Gate", "[NAME=]X,Y", "A pixel of the first frame. Repeatable.")
    ] = None,
    library: Annotated[Path | None, _option("Gate", "FILE", "The target, for volumes.")] = None,
    window: Annotated[
        str | None, _option("Gate", "LOW:HIGH,...", "Limits in mm, or 'any', for each axis.")
    ] = None,
    reference: Annotated[Path | None, _option("Gate", "FILE", "From the command save.")] = None,
    horizon_ms: Annotated[float, _option("Gate", "MS", "Predict this far ahead.")] = 0.0,
    max_age_ms: Annotated[float, _option("Gate", "MS", "Older results hold.")] = _MAX_AGE_MS,
    dwell_ms: Annotated[
        float, _option("Gate", "MS", "All must be well for this long.")
    ] = _DWELL_MS,
    quorum: Annotated[int, _option("Gate", "N", "Landmarks that must agree; 0 is all.")] = 0,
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
        str | None, _option("Connection", "ID", "A name for the session, for watchers.")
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
    calibration, scale_mm = _calibration(image_to_probe, pose, probe_to_room)
    settings = BridgeSettings(
        scanner=scanner,
        image_name=image,
        pose_name=pose,
        spacing_mm=options.parse_spacing(spacing) or (scale_mm and scale_mm[: 3 if library else 2]),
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
            calibration=calibration,
            window=parse_window(window) if window else None,
            quorum=quorum,
            dwell_s=dwell_ms / 1e3,
        ),
        session_id=session,
        landmarks_px=options.parse_landmarks(landmark or []),
        library=_library_bytes(library) if library else b"",
        reference=read_reference(reference) if reference else None,
    )
    client = AsyncClient(
        server or DEFAULT_ADDRESS, connection.credentials(ca, cert, key, token_file)
    )
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGTTIN"):  # or reading the terminal would stop a background job
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    with suppress(KeyboardInterrupt):
        asyncio.run(_run(Bridge(settings, client), client))


def _library_bytes(path: Path) -> bytes:
    """A damaged library is an error now, and not once the scanner is running."""
    from sonolock.volume.library import Library

    return Library.load(path).to_bytes()


def _calibration(
    image_to_probe: Path | None, pose: str | None, probe_to_room: Path | None
) -> tuple[Calibration | None, Vector | None]:
    """Return the calibration, and the spacing that a matrix from pixels holds."""
    if [pose, probe_to_room].count(None) != (1 if image_to_probe else 2):
        raise InvalidInputError(
            "room coordinates need --image-to-probe, and either --pose or --probe-to-room"
        )
    if image_to_probe is None:
        return None, None
    rigid, scale_mm = split_scale(read_matrix(image_to_probe))
    fixed = tuple(read_matrix(probe_to_room).ravel()) if probe_to_room else ()
    return Calibration(tuple(rigid.ravel()), fixed), scale_mm


async def _run(bridge: Bridge, client: AsyncClient) -> None:
    async with client, bridge:
        print(f"serving positions and the gate on {bridge.clients.host}:{bridge.clients.port}")
        if bridge.viewers is not None:
            print(f"serving images on {bridge.viewers.host}:{bridge.viewers.port}")
        print(HELP, flush=True)
        loop = asyncio.get_running_loop()
        threading.Thread(target=_read_console, args=(bridge, loop), daemon=True).start()
        await bridge.run()


def _read_console(bridge: Bridge, loop: asyncio.AbstractEventLoop) -> None:
    # Unbuffered, since a thread that waits inside sys.stdin would upset the interpreter's exit.
    with suppress(OSError, RuntimeError), os.fdopen(0, "rb", 0, closefd=False) as console:
        for line in console:
            if text := line.decode(errors="replace").strip():
                answer = asyncio.run_coroutine_threadsafe(bridge.command(text), loop).result()
                print(answer, flush=True)
