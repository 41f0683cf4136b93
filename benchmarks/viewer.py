"""Each of the viewer's actions, at a usual size and at ten times that.

A real `sonolock view` is driven as its page would drive it. Time is that process's CPU time, until
the page would show the outcome. Memory is its peak so far.
"""

import asyncio
import json
import math
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import av
import numpy as np
import psutil

from benchmarks.report import Row, named, show
from sonolock.cli.local_server import LocalServer
from sonolock.client import AsyncClient
from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings

FPS, MINUTE_FRAMES = 20, 1200
WINDOW = {"do": "window", "low_mm": [-4, -4], "high_mm": [4, 4]}


class Console:
    """What a page does, without a browser."""

    def __init__(self, process, url, web, socket):
        self.figures, self.picture = {}, None
        self._process, self._url, self._web, self._socket = process, url, web, socket
        self._counted_s = 0.0

    async def until(self, condition):
        while True:
            await self._socket.send_str("")
            scene = json.loads((await self._socket.receive_bytes()).partition(b"\n")[0])
            self.picture = scene.get("picture", self.picture)
            if scene["notice"] and not scene["notice"].startswith("Tracking up to here"):
                raise RuntimeError(scene["notice"])
            if not scene["notice"] and condition(scene):
                return scene
            await asyncio.sleep(0.2)

    async def ask(self, method, path, **options):
        async with self._web.request(method, self._url + path, **options) as response:
            response.raise_for_status()
            body = await response.read()
        if body.startswith(b'{"refusal"'):
            raise RuntimeError(body)
        return body

    async def send(self, **command):
        await self.ask("POST", "commands", json=command)

    async def seek(self, index):
        await self.send(do="seek", index=index)
        await self.until(lambda scene: scene["playback"]["index"] == index)

    async def preview(self, path, draft):
        return await self.ask("GET", path, params={"draft": json.dumps(draft)})

    async def note(self, action):
        """Charge the action with all that the viewer has done since the last one."""
        await self.until(lambda _: True)
        await self.until(lambda _: True)  # The first answer may have been made before the action.
        before_s, self._counted_s = self._counted_s, sum(self._process.cpu_times()[:2])
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        peak_mb = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
        self.figures[action] = f"{self._counted_s - before_s:.2f} s, {peak_mb:.0f} MB"


@asynccontextmanager
async def viewing(*words):
    call = [sys.executable, "-m", "sonolock.cli", "view", "--no-browser", *map(str, words)]
    with subprocess.Popen(call, stdout=subprocess.PIPE, text=True) as child, ExitStack() as stack:
        stack.callback(child.terminate)
        url = re.search(r"http\S+", child.stdout.readline())[0]
        origin, patient = {"Origin": url.rsplit("/", 2)[0]}, aiohttp.ClientTimeout()
        async with (
            aiohttp.ClientSession(headers=origin, timeout=patient) as web,
            web.ws_connect(url + "scenes", max_msg_size=0) as socket,
        ):
            pings = asyncio.create_task(_keep_alive(socket))
            yield Console(psutil.Process(child.pid), url, web, socket)
            pings.cancel()


async def _keep_alive(socket):
    while True:
        await asyncio.sleep(10)
        await socket.pong()


async def on_a_file(path, first, last):
    async with viewing(path, "--spacing", first.frame.geometry.spacing_mm[0]) as page:
        await page.note("File: open")
        await page.send(do="suggest")
        await page.note("File: suggest, and map what moves")
        points_px = first.truth_px.tolist()
        await page.send(do="accept", picture=page.picture["number"], points_px=points_px)
        await page.note("File: accept three landmarks")
        await page.seek(last)
        await page.note("File: track to the end")
        await page.seek(last - 300)
        await page.note("File: scrub back")
        await page.send(do="zero", duration_s=4)
        await page.note("File: zero")
        await page.preview("duty", WINDOW)
        await page.send(**WINDOW)
        await page.note("File: preview a window, and set it")
        await page.ask("POST", "save/tracks")
        await page.note("File: export the tracks")
        snapshot = await page.ask("POST", "save/snapshot")
        await page.note("File: save a snapshot")
        x_px, y_px = page.picture["marks"][0]["position_px"]
        await page.send(
            do="reseed", picture=page.picture["number"], name="L1", x_px=x_px, y_px=y_px
        )
        await page.note("File: re-seed")
        await page.seek(0)
        await page.ask("POST", "load", data=snapshot)
        await page.note("File: load a snapshot")
        return page.figures


async def on_a_session(shots, minutes):
    """The session is offline, so that minutes of frames can be fed without waiting for them."""
    with LocalServer() as server:
        async with (
            AsyncClient(server.address) as client,
            client.session(purpose="offline") as session,
            viewing("--server", server.address) as page,
        ):
            await page.note("Session: open")
            for index in range(minutes * MINUTE_FRAMES):
                shot = shots[index % len(shots)]
                if index == len(shots):
                    await session.init_landmarks(shot.frame, named(shot.truth_px))
                await session.track(shot.frame, captured_at_s=index / FPS)
                if index % FPS == 0:
                    await page.until(lambda _: True)
            await page.note("Session: watch it, with suggestions")
            await page.send(do="zero", duration_s=4)
            await page.preview("duty", WINDOW)
            await page.send(**WINDOW)
            await page.note("Session: zero, preview a window, and set it")
            await page.ask("POST", "load", data=await page.ask("POST", "save/snapshot"))
            await page.note("Session: save a snapshot, and load it")
            return page.figures


async def on_a_volume(path, shot):
    spacing = ",".join(map(str, shot.frame.geometry.spacing_mm))
    centre_px = shot.frame.geometry.to_px(shot.centre_mm).tolist()
    async with viewing(path, "--spacing", spacing, "--fps", 4) as page:
        await page.note("Volume: open")
        pick = {"do": "target", "centre_px": centre_px, "radius_mm": 10}
        await page.preview("slices", pick | {"picture": page.picture["number"]})
        await page.note("Volume: cut it through a click")
        await page.send(**pick, picture=page.picture["number"])
        await page.note("Volume: learn and find the target")
        return page.figures


def write_videos(phantom, paths):
    """Encode one minute, which is longer than a loop that the scene would notice, and repeat it."""
    with av.open(str(paths[0]), "w") as video:
        stream = video.add_stream("libx264", FPS, {"preset": "ultrafast", "crf": "18", "g": "50"})
        stream.width, stream.height = phantom.geometry.size_px
        for shot in phantom.play(MINUTE_FRAMES / FPS):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(shot.frame.pixels, format="gray")))
        video.mux(stream.encode())
    with av.open(str(paths[1]), "w") as video:
        for minute in range(10):
            with av.open(str(paths[0])) as source:
                original = source.streams.video[0]
                stream = stream if minute else video.add_stream_from_template(original)
                for packet in filter(lambda packet: packet.size, source.demux(original)):
                    packet.pts = packet.dts = packet.dts + minute * original.duration
                    packet.stream = stream
                    video.mux(packet)


def breath_mm(time_s):
    depth = math.sin(math.pi * time_s / 4) ** 4
    return 6 * depth, 8 * depth, 0.0


def measure(folder):
    phantom = Phantom(as_on_screen(PhantomSettings(fps=FPS)), breath_mm)
    videos = folder / "minute.mp4", folder / "ten.mp4"
    write_videos(phantom, videos)
    shots = list(phantom.play(12))
    shot = VolumePhantom(VolumePhantomSettings()).at(0)
    volumes = folder / "usual.npy", folder / "tenfold.npy"
    for path, factor in zip(volumes, (1, 10 ** (1 / 3)), strict=True):
        padding = [(0, round(side * (factor - 1))) for side in shot.frame.pixels.shape]
        np.save(path, np.stack([np.pad(shot.frame.pixels, padding, "reflect")] * 2))
    for runs in (
        [
            on_a_file(path, shots[0], n * MINUTE_FRAMES - 1)
            for path, n in zip(videos, (1, 10), strict=True)
        ],
        [on_a_session(shots, minutes) for minutes in (1, 10)],
        [on_a_volume(path, shot) for path in volumes],
    ):
        usual, tenfold = map(asyncio.run, runs)
        for action in usual:
            yield Row(
                action, f"tenfold: {tenfold[action]}", f"usual: {usual[action]}", "linear, flat"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        show(measure(Path(scratch)))
