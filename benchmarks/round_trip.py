"""One session's round trip through the SDK, beside an echo server's.

The server is a process of its own, with metrics on. The session predicts, gates and is armed.
"""

import asyncio
import itertools
import queue
import subprocess
import sys
import time
from functools import partial

import cv2
import grpc
import numpy as np

from benchmarks import echo, load
from benchmarks.report import Row, show
from sonolock.cli.local_server import LocalServer
from sonolock.client import AsyncClient, Client, Geometry

# The machine's speed wanders by the second, so the service and each echo take short turns.
# The service's pauses are brief enough for its tracker and predictor to carry on.
TURN_FRAMES = 30, 9, 9
RESUMING_FRAMES = 2  # begin each turn, and are not timed
SECONDS = 24


def turns(times):
    """Yield, for frame after frame, how to send it and the list that takes its time."""
    for (send, seconds), frames in itertools.cycle(zip(times.items(), TURN_FRAMES, strict=True)):
        for number in range(frames):
            yield send, seconds if number >= RESUMING_FRAMES else []


def blocking_trips(address, echo_address, hz, zoom=1.0):
    """Return the seconds of each trip: through the service, then through each echo."""

    def pixels_of(shot):
        return shot.frame.pixels if zoom == 1 else as_grabbed(shot.frame.pixels, zoom)

    first = load.shot_now()
    with Client(address) as client, grpc.insecure_channel(echo_address, echo.OPTIONS) as channel:
        session = client.session(load.SPACING_MM / zoom, **load.gating(hz))
        points = {name: tuple(np.multiply(px, zoom)) for name, px in load.points(first, 1).items()}
        session.init_landmarks(pixels_of(first), points)
        session.track(pixels_of(first))
        grid = Geometry(pixels_of(first).shape[1::-1], (load.SPACING_MM / zoom,) * 2)
        session.arm(session.set_reference(load.reference(1, grid)).revision)

        def exchange(wrap, requests, answers, frame):
            requests.put(wrap(frame.tobytes()))
            next(answers)

        times, queues = {session.track: []}, []
        for name, (wrap, *codec) in echo.METHODS.items():
            queues.append(requests := queue.SimpleQueue())
            answers = channel.stream_stream(f"/echo/{name}", *codec)(iter(requests.get, None))
            times[partial(exchange, wrap, requests, answers)] = []
        senders = turns(times)
        for send, seconds in itertools.islice(senders, SECONDS * hz):
            frame = pixels_of(load.shot_now())
            time.sleep(1 / hz - time.monotonic() % (1 / hz))
            started_s = time.perf_counter()
            send(frame)
            seconds.append(time.perf_counter() - started_s)
        for requests in queues:
            requests.put(None)
    return times.values()


async def asyncio_trips(address, echo_address, hz):
    async def exchange(wrap, call, frame):
        await call.write(wrap(frame.tobytes()))
        await call.read()

    async with AsyncClient(address) as client, grpc.aio.insecure_channel(echo_address) as channel:
        times = {(await load.armed_session(client, hz, 1)).track: []}
        for name, (wrap, *codec) in echo.METHODS.items():
            times[partial(exchange, wrap, channel.stream_stream(f"/echo/{name}", *codec)())] = []
        senders = turns(times)
        async for frame, _ in load.scanner(hz, SECONDS):
            send, seconds = next(senders)
            started_s = time.perf_counter()
            await send(frame)
            seconds.append(time.perf_counter() - started_s)
    return times.values()


def row(name, times_s, target=""):
    ours, *floors = (load.p50_p99_ms(seconds) for seconds in times_s)
    return Row(
        f"SDK round trip, {name}, one landmark: p50 / p99",
        "{:.2f} / {:.2f} ms".format(*ours),
        "; ".join(
            "echo of {} {:.2f} / {:.2f} ms ({:.1f}x / {:.1f}x)".format(kind, *ms, *ours / ms)
            for kind, ms in zip(map(str.lower, echo.METHODS), floors, strict=True)
        ),
        target,
    )


def as_grabbed(frame, zoom):
    """Return 1920x1080 RGBA, as from a frame grabber."""
    picture = cv2.resize(frame, None, fx=zoom, fy=zoom)
    return cv2.cvtColor(
        np.pad(picture, ((0, 0), (0, 1920 - picture.shape[1]))), cv2.COLOR_GRAY2RGBA
    )


def measure():
    command, pipe = [sys.executable, "-m", "benchmarks.echo"], subprocess.PIPE
    with (
        LocalServer(metrics_port=0) as server,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as bare,
    ):
        both = server.address, bare.stdout.readline().strip()
        return [
            row("blocking, 640x480 at 60 Hz", blocking_trips(*both, 60), "2.2x / 3x"),
            row("asyncio, the same", asyncio.run(asyncio_trips(*both, 60)), "2.2x / 3x"),
            row("blocking, 1920x1080 RGBA at 30 Hz", blocking_trips(*both, 30, 1080 / 480)),
        ]


if __name__ == "__main__":
    show(measure())
