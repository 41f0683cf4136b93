"""What the OpenIGTLink bridge adds to a 640x480 frame.

The same frames take turns through `sonolock bridge` and straight through the SDK, to one server.
The bridge's time runs from the scanner's first byte to the client's gate message.
"""

import socket
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np

from benchmarks import load
from benchmarks.report import Row, show
from sonolock.cli.local_server import LocalServer
from sonolock.client import Client, Window
from sonolock.igtl.calibration import px_to_mm
from sonolock.igtl.commands import format_window
from sonolock.igtl.contents import Image, encode_image
from sonolock.igtl.messages import encode

FPS, FRAMES, WARM_UP = load.FPS, 600, 30
WINDOW = Window((-5, -5), (5, 5))


def measure() -> list[Row]:
    first = load.shot_at(0)
    x_px, y_px = first.truth_px[0]
    with (
        LocalServer() as server,
        Client(server.address) as client,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        direct = client.session(load.SPACING_MM, frame_period_s=1 / FPS, window=WINDOW)
        direct.init_landmark("a", first.frame.pixels, x_px=x_px, y_px=y_px)
        options = (
            f"--server {server.address} --scanner {listener.getsockname()[1]} --listen 0 "
            f"--fps {FPS} --landmark a={x_px:.2f},{y_px:.2f} --session bridged "
            f"--window={format_window(WINDOW)}"
        )
        with subprocess.Popen(
            [sys.executable, "-m", "sonolock.cli", "bridge", *options.split()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as bridge:
            try:
                port = int(bridge.stdout.readline().rpartition(":")[2])
                bridged_ms, direct_ms = _take_turns(listener, port, direct, client)
            finally:
                bridge.terminate()
    return [
        Row(
            f"OpenIGTLink bridge, 640x480 at {FPS} Hz, p{rank}",
            f"{(bridged := np.percentile(bridged_ms, rank)):.2f} ms, "
            f"which adds {bridged - (alone := np.percentile(direct_ms, rank)):.2f} ms",
            f"the SDK alone, {alone:.2f} ms",
            target,
        )
        for rank, target in ((50, "adds at most 2 ms"), (99, ""))
    ]


def _take_turns(listener, port, direct, client):
    bridged_ms, direct_ms = [], []
    with listener.accept()[0] as scanner, socket.create_connection(("127.0.0.1", port)) as link:
        scanner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = link.makefile("rb")

        def packed(frame):
            image = Image(frame.pixels[np.newaxis, ..., np.newaxis], px_to_mm(frame.geometry))
            return encode(encode_image("Image", image, time.time()))

        scanner.sendall(packed(load.shot_at(0).frame))  # the bridge opens its session on this one
        time.sleep(2)
        for number in range(FRAMES + WARM_UP):
            if number == WARM_UP // 2:
                _arm(direct)
                with client.attach("bridged") as bridged:
                    _arm(bridged)
            shot = load.shot_at((number + 0.5) / FPS)
            time.sleep(0.5 / FPS)
            data, start_s = packed(shot.frame), time.perf_counter()
            scanner.sendall(data)
            _await_gate(answers, stamp=data[34:42])
            bridged_ms.append(1e3 * (time.perf_counter() - start_s))
            time.sleep(0.5 / FPS)
            start_s = time.perf_counter()
            direct.track(shot.frame.pixels)
            direct_ms.append(1e3 * (time.perf_counter() - start_s))
    return bridged_ms[WARM_UP:], direct_ms[WARM_UP:]


def _arm(session):
    reference = load.reference(1)
    (position_mm,) = reference.positions_mm.values()
    session.arm(session.set_reference(replace(reference, positions_mm={"a": position_mm})).revision)


def _await_gate(answers, stamp):
    """Read up to the gate message that follows this frame's positions."""
    is_answered, until_s = False, time.monotonic() + 10
    while (header := answers.read(58)) and time.monotonic() < until_s:
        answers.read(int.from_bytes(header[42:50]))
        is_answered |= header[34:42] == stamp
        if is_answered and header[14:34].startswith(b"Gate"):
            return
    raise RuntimeError("the bridge did not answer a frame")


if __name__ == "__main__":
    show(measure())
