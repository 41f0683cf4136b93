"""How small recordings are, what they cost to write, and how soon a moment of a long one opens.

Sizes are of whole files, with a result for each frame, and every frame is read back and compared.
The long recordings repeat a stretch of a real session on the phantom. They take 6 GB of the
temporary folder, and are read from the page cache.
"""

import argparse
import asyncio
import itertools
import json
import subprocess
import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import aiohttp
import numpy as np
from imagecodecs import jpegxl_encode

from benchmarks.commands import SONOLOCK, run
from benchmarks.report import Row, show
from sonolock.cli.local_server import LocalServer
from sonolock.client import Client, Window
from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen
from sonolock.server.packing import Packer
from sonolock.server.recorder import Recorder
from sonolock.server.recording import Recording
from sonolock.sources import open_source
from sonolock.v1.recording_pb2 import Event
from sonolock.wire.results import encode_result

FPS, PIXELS, CLIP_FRAMES = 20, 640 * 480, 100
RAW_GB_AN_HOUR = FPS * PIXELS * 3600 / 1e9
SET_UP_S, SESSION_S = 8, 24
UNRELATED_FRAMES = "liver-labelled/eth0[234]/clip.*"

CLIPS = {  # their pattern in the data's folder, and the noise that is added, in grey levels
    "a breathing liver, whole screen": ("liver-labelled/eth01/clip.*", 0),
    "the same with a frame grabber's noise on every pixel": ("liver-labelled/eth01/clip.*", 2),
    "a sweep over a liver": ("liver-sweep/*.mp4", 0),
    "scanners' video exports": ("formats/video/*.[am][vp][i4]", 0),
    "a breathing liver, cropped to the fan": ("liver-labelled/pocus-liver/clip.*", 0),
    "lung and chest loops, cropped to the fan": ("unlabelled/*.m*", 0),
    "liver frames that lie seconds apart": (UNRELATED_FRAMES, 0),
}


def measure(data: Path, minutes: float):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        session = Recording(record_session(folder))
        steps = [step for step in session.steps() if step.event.HasField("frame")]
        frames = [step.frame for step in steps[-CLIP_FRAMES:]]
        yield _size_row("the phantom", [frames], session, steps[-1], folder)
        for title, (pattern, noise) in CLIPS.items():
            if paths := sorted(data.glob(pattern)):
                clips = (_frames(path, noise) for path in paths)
                yield _size_row(title, clips, session, steps[-1], folder)
        if paths := sorted(data.glob(UNRELATED_FRAMES)):
            yield _best_codec_row(paths)
        short, long = folder / "short.mcap", folder / "long.mcap"
        lengthen(session, short, 6 * minutes)
        lengthen(session, long, 60 * minutes)
        yield from _opening_rows(short, long, minutes)


def record_session(folder: Path) -> Path:
    """Gate the phantom on a real server, with three landmarks and prediction."""
    phantom = Phantom(as_on_screen(PhantomSettings()))
    shots = list(phantom.play(SESSION_S))
    settings = {"window": Window((-5, -5), (5, 5)), "horizon_s": 0.1, "agreement_mm": 6}
    with (
        LocalServer(record_dir=folder) as server,
        Client(server.address) as client,
        client.session(phantom.settings.spacing_mm, **settings) as session,
    ):
        points_px = dict(zip("abc", map(tuple, shots[0].truth_px), strict=True))
        session.init_landmarks(shots[0].frame.pixels, points_px)
        started_s = time.monotonic()
        for number, shot in enumerate(shots):
            time.sleep(max(0, started_s + number / FPS - time.monotonic()))
            session.track(shot.frame.pixels)
            if number == FPS * (SET_UP_S - 2):
                session.arm(session.zero_here(4).revision)
    return next(folder.glob("*.mcap"))


def lengthen(session: Recording, path: Path, seconds: float) -> None:
    """Write the session's set-up, and then its treatment over and over. It is left unfinished."""
    entries = [(entry.monotonic_s, 0, entry) for entry in session.journal()]
    steps = [(step.event.at_s, 1, step) for step in session.steps()]
    last_s = max(at_s for at_s, _, step in steps if step.frame)
    items = sorted((item for item in entries + steps if item[0] <= last_s), key=lambda i: i[:2])
    first_s, packed = session.header.opened_at_s + SET_UP_S, {}
    loop = [item for item in items if item[0] > first_s]
    packers = {False: Packer(), True: Packer()}  # the loop must not rest on what came before it
    for at_s, is_step, step in items:
        if is_step and step.frame:
            packed[id(step.frame)] = packers[at_s > first_s].pack(step.frame, 1, hurry=False)

    def pack_again(_, frame, previous_offset, hurry):
        pixels = packed[id(frame)]
        pixels.previous_offset = pixels.previous_offset and previous_offset
        return pixels

    with path.open("wb") as file, patch.object(Packer, "pack", pack_again):
        recorder = Recorder(file, session.header)
        for turn in itertools.count():
            later_s = turn * (last_s - first_s)
            for at_s, is_step, item in loop if turn else items:
                if at_s + later_s > session.header.opened_at_s + seconds:
                    return
                if is_step:
                    (event := Event()).CopyFrom(item.event)
                    event.at_s += later_s
                    recorder.step(event, item.frame, item.result and encode_result(item.result))
                else:
                    times_s = {"monotonic_s": at_s + later_s, "utc_s": item.utc_s + later_s}
                    recorder.journal(replace(item, **times_s))


def _frames(path, noise):
    rng = np.random.default_rng(0)
    frames = list(itertools.islice(open_source(path, (0.3, 0.3), FPS).frames(), CLIP_FRAMES))
    noisy = (frame.pixels + rng.normal(0, noise, frame.pixels.shape) for frame in frames)
    return [
        replace(frame, pixels=pixels.round().clip(0, 255).astype(np.uint8))
        for frame, pixels in zip(frames, noisy, strict=True)
    ]


def _size_row(title, clips, session, step, folder):
    """Each clip is scaled to 640x480 at 20 Hz by its number of pixels."""
    path, result, sizes_gb, costs_ms = folder / "clip", encode_result(step.result), [], []
    for frames in clips:
        pixels = sum(frame.pixels.size for frame in frames)
        with path.open("wb") as file, Recorder(file, session.header) as recorder:
            start, started_s = file.tell(), time.process_time()
            for frame in frames:
                recorder.step(step.event, frame, result)
                file.flush()
            costs_ms.append(1e3 * (time.process_time() - started_s) * PIXELS / pixels)
            sizes_gb.append((file.tell() - start) / pixels * RAW_GB_AN_HOUR)
        for frame, back in zip(frames, Recording(path).steps(), strict=True):
            if not np.array_equal(frame.pixels, back.frame.pixels):
                raise AssertionError(f"a frame of {title} came back changed")
    spread = f" (median of {len(sizes_gb)}; {min(sizes_gb):.1f} to {max(sizes_gb):.1f})"
    return Row(
        f"A recording of {title}",
        f"{np.median(sizes_gb):.1f} GB an hour{spread if len(sizes_gb) > 1 else ''}, "
        f"{np.median(costs_ms):.1f} ms of CPU a frame",
        f"{RAW_GB_AN_HOUR:.1f} GB uncompressed",
        f"{RAW_GB_AN_HOUR / 3:.1f} GB",
    )


def _best_codec_row(paths):
    """How small the strongest codec makes frames that the one before does not help to predict."""
    sizes_gb, costs_s = [], []
    for path in paths:
        images = [frame.pixels for frame in _frames(path, 0)[::20]]
        pixels, started_s = sum(image.size for image in images), time.process_time()
        coded = [jpegxl_encode(image, lossless=True, effort=9, numthreads=1) for image in images]
        costs_s.append((time.process_time() - started_s) * PIXELS / pixels)
        sizes_gb.append(sum(map(len, coded)) / pixels * RAW_GB_AN_HOUR)
    return Row(
        "Every twentieth of those frames as JPEG XL at effort 9",
        f"{min(sizes_gb):.1f} to {max(sizes_gb):.1f} GB an hour, "
        f"{np.median(costs_s):.1f} s of CPU a frame",
        f"{RAW_GB_AN_HOUR:.1f} GB uncompressed",
        f"{RAW_GB_AN_HOUR / 3:.1f} GB",
    )


def _opening_rows(short, long, minutes):
    of = f"{minutes:g} minutes ({long.stat().st_size / 1e9:.1f} GB)"
    names = {
        f"`replay --at` the last second of {of}": "1 s",
        "`view`: from the command to its first picture": "1 s",
        "`view`: the timeline": "linear",
        "`view`: the slowest of 20 jumps": "1 s",
        "`analyse` of all of it": "linear",
    }
    runs = [[_replay_at(path), *asyncio.run(_view(path)), _analyse(path)] for path in (long, short)]
    for (name, target), *figures in zip(names.items(), *runs, strict=True):
        on_long, on_short = ("{:.2f} s, {:.0f} MB".format(*figure) for figure in figures)
        yield Row(name, on_long, f"{on_short} on a tenth", target)


async def _view(path):
    """Ask what a page asks. Return the seconds and the peak megabytes after each of three steps."""
    started_s, figures = time.monotonic(), []

    def note(seconds):
        status = Path(f"/proc/{viewer.pid}/status").read_text()
        figures.append((seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1024))

    async def picture_of(index):
        while True:
            await socket.send_str("")
            scene = json.loads((await socket.receive_bytes()).partition(b"\n")[0])
            if scene.get("picture") and index in (None, scene["playback"]["index"]):
                return scene["playback"]["count"]

    command = [*SONOLOCK, "view", path, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            url = viewer.stdout.readline().split()[4]
            origin = {"Origin": f"http://{urlsplit(url).netloc}"}
            async with aiohttp.ClientSession(url, headers=origin) as page:
                socket = await page.ws_connect("scenes", max_msg_size=0)
                count = await picture_of(None)
                note(time.monotonic() - started_s)
                started_s, jumps_s = time.monotonic(), []
                await (await page.get("timeline")).read()
                note(time.monotonic() - started_s)
                for index in np.random.default_rng(0).choice(count, 20, replace=False).tolist():
                    started_s = time.monotonic()
                    await page.post("commands", json={"do": "seek", "index": index})
                    await picture_of(index)
                    jumps_s.append(time.monotonic() - started_s)
                note(max(jumps_s))
        finally:
            viewer.terminate()
    return figures


def _command(*words):
    cost = run(*SONOLOCK, *words)
    return cost.wall_s, cost.peak_mb


def _replay_at(path):
    end = datetime.fromtimestamp(Recording(path).coverage.end_utc_s, UTC)
    return min(_command("replay", path, "--at", f"{end:%Y-%m-%d %H:%M:%S}Z") for _ in range(3))


def _analyse(path):
    return _command("analyse", path, "--out", path.with_suffix(""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--minutes", type=float, default=60, help="of the long recording")
    show(measure(**vars(parser.parse_args())))
