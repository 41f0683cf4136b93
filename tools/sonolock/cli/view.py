"""`sonolock view`: a live session, a file or a recording in a browser."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonolock.cli import connection
from sonolock.cli import tracking_options as options
from sonolock.core.errors import InvalidInputError, PreconditionError

if TYPE_CHECKING:
    from aiohttp.web import RouteDef

    from sonolock.viewer.feed import Feed
    from sonolock.viewer.hosting import Site
    from sonolock.viewer.live import LiveFeed

RECORDING_SUFFIX = ".mcap"
HOLD_S = 20
BrowserOption = Annotated[bool, typer.Option(help="Open the page, beside printing its address.")]


def command(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="[INPUT]", help="A file, folder or recording; else a live session."),
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Needed if the server has several.")
    ] = None,
    library: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A 3D target, from `library build`.")
    ] = None,
    snapshot: options.SnapshotOption = None,
    save_snapshot: options.SaveSnapshotOption = None,
    spacing: options.SpacingOption = None,
    fps: options.FpsOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The page's port on 127.0.0.1; 0 is any free one.")
    ] = 0,
    browser: BrowserOption = True,
    patient: Annotated[
        bool, typer.Option("--patient", help="Show only the patient's display for breath-hold.")
    ] = False,
    hold_s: Annotated[
        int | None,
        typer.Option(metavar="S", min=1, max=600, help=f"Its countdown; by default {HOLD_S}."),
    ] = None,
    inhale: Annotated[
        str | None,
        typer.Option(metavar="AXIS", help="What raises its bar, such as +y; by default found."),
    ] = None,
    preset: options.PresetOption = None,
    weights: options.WeightsOption = None,
    runtime: options.RuntimeOption = None,
    device: options.DeviceOption = None,
    server: connection.ServerOption = None,
    ca: connection.CaOption = None,
    cert: connection.CertOption = None,
    key: connection.KeyOption = None,
    token_file: connection.TokenFileOption = None,
    until_eof: Annotated[bool, typer.Option("--until-eof", hidden=True)] = False,
) -> None:
    """Watch and operate a live session, track through a file, or look at a recording."""
    from sonolock.wire.snapshot_files import read_snapshot, write_snapshot

    options.check_snapshot_options(snapshot, save_snapshot, library=library)
    site: AbstractAsyncContextManager[Site]
    reel = None
    for_files = {"library": library, "spacing": spacing, "fps": fps, "preset": preset}
    for_files |= {"weights": weights, "runtime": runtime, "device": device}
    for_sessions = {"server": server, "session": session, "ca": ca, "cert": cert, "key": key}
    for_sessions["token-file"] = token_file
    snapshots = {"snapshot": snapshot, "save-snapshot": save_snapshot}
    if not patient:
        _refuse("the viewer without --patient", **{"hold-s": hold_s, "inhale": inhale})
    if patient:
        from sonolock.client.client import DEFAULT_ADDRESS
        from sonolock.viewer.patient import patient_site
        from sonolock.viewer.patient_guide import Axis, Guide

        if path:
            raise InvalidInputError("--patient shows a live session, and takes no file")
        _refuse("the patient's display", **for_files, **snapshots)
        guide = Guide(hold_s or HOLD_S, None if inhale is None else Axis.parse(inhale))
        credentials = connection.credentials(ca, cert, key, token_file)
        site = patient_site(server or DEFAULT_ADDRESS, credentials, session, guide, port)
    elif path is None:
        from sonolock.client.client import DEFAULT_ADDRESS
        from sonolock.viewer.live import live_feed

        _refuse("a live session", **for_files)
        credentials = connection.credentials(ca, cert, key, token_file)
        if snapshot and not session:
            raise InvalidInputError(
                "name the restored session with --session, for its feeder to find"
            )
        plan = read_snapshot(snapshot)[0] if snapshot else b""
        feed = live_feed(server or DEFAULT_ADDRESS, credentials, session, plan, save_snapshot)
        site = _site(_remarked(feed) if until_eof else feed, port)
    elif path.suffix.lower() == RECORDING_SUFFIX:
        _refuse("a recording", **for_files, **for_sessions, **snapshots)
        site = _recording_site(path, port)
    else:
        from sonolock.viewer.files import FileReel
        from sonolock.viewer.player import Player
        from sonolock.viewer.scene import Scale

        _refuse("a file", **for_sessions)
        options.check_snapshot_options(snapshot, None, save_snapshot=save_snapshot)
        engine = partial(options.open_engine, preset, weights, runtime, device)
        reel = FileReel(path, Scale(options.parse_spacing(spacing), fps), library, engine, snapshot)
        target = snapshot if snapshot and reel.ndim == 3 else library
        options.check_tracker_options(reel.ndim, target, preset, (weights, runtime, device))
        site = _site(nullcontext(Player(reel)), port)
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(_serve(site, browser))
    if reel and save_snapshot:
        print(write_snapshot(save_snapshot, reel.snapshot()))


@contextmanager
def viewing(address: str, session_id: str, browser: bool) -> Iterator[Callable[[str], None]]:
    """Show a session from a child process, where the page takes no time from the caller.

    Yield a function that puts a line of text on the page, in place of the last.
    """
    words = ["view", "--server", address, "--session", session_id, "--until-eof"]
    with subprocess.Popen(
        [
            sys.executable,
            "-P",
            "-m",
            "sonolock.cli",
            *words,
            f"--{'' if browser else 'no-'}browser",
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        if not (ready := child.stdout and child.stdout.readline()):
            raise PreconditionError("the viewer did not start")
        print(ready, end="", flush=True)

        def remark(line: str) -> None:
            if child.stdin:
                with suppress(BrokenPipeError):  # The viewer may have been stopped by itself.
                    os.write(child.stdin.fileno(), f"{line}\n".encode())

        yield remark


def _recording_site(path: Path, port: int) -> "AbstractAsyncContextManager[Site]":
    # Opening one is nearly all imports, in which the collector would take a tenth and find nothing.
    gc.disable()
    try:
        from sonolock.server.recording import Recording
        from sonolock.viewer.player import Player
        from sonolock.viewer.recordings import RecordingReel
        from sonolock.viewer.timeline import Timeline
    finally:
        gc.freeze()
        gc.enable()
    recording = Recording(path)
    player = Player(RecordingReel(recording), recording.contents.first_frame or 0)
    return _site(nullcontext(player), port, Timeline(recording).routes())


def _refuse(subject: str, **unused: object) -> None:
    for name, value in unused.items():
        if value is not None:
            raise InvalidInputError(f"--{name} does not apply to {subject}")


@asynccontextmanager
async def _remarked(opening: "AbstractAsyncContextManager[LiveFeed]") -> "AsyncIterator[Feed]":
    """Show each line of the standard input on the page, and stop when that is closed."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()

    def read() -> None:
        if lines := os.read(sys.stdin.fileno(), 1 << 16).decode().splitlines():
            feed.remark = lines[-1]
        elif loop.remove_reader(sys.stdin) and task:
            task.cancel()

    async with opening as feed:
        loop.add_reader(sys.stdin, read)
        yield feed


@asynccontextmanager
async def _site(
    opening: "AbstractAsyncContextManager[Feed]", port: int, routes: "Iterable[RouteDef]" = ()
) -> "AsyncIterator[Site]":
    from sonolock.viewer.site import serving

    async with opening as feed, serving(feed, port, routes) as addresses:
        yield addresses, feed.run


async def _serve(site: "AbstractAsyncContextManager[Site]", browser: bool) -> None:
    async with site as (addresses, run):
        loop, running = asyncio.get_running_loop(), asyncio.create_task(run())
        loop.add_signal_handler(signal.SIGTERM, running.cancel)
        print(f"The viewer is at {addresses.page} (Ctrl-C stops it)", flush=True)
        if browser:  # some browsers' commands return only when their window is closed
            threading.Thread(target=webbrowser.open, args=[addresses.once], daemon=True).start()
        await running
