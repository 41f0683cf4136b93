"""What the OpenIGTLink bridge adds to a 640x480 frame.

The same frames take turns through `sonolock bridge` and straight through the SDK, to one server.
The bridge's time runs from the scanner's first byte to the client's gate message.
"""

import itertools
import socket
import subprocess
import sys
import time

import numpy as np

from benchmarks.report import Row, show
from sonolock.cli.local_server import LocalServer
from sonolock.client import Client
from sonolock.igtl.calibration import px_to_mm
from sonolock.igtl.contents import Image, encode_image
from sonolock.igtl.messages import encode
from sonolock.phantom.liver import Phantom, PhantomSettings

FPS, FRAMES, WARM_UP = 30, 600, 30


def measure() -> list[Row]:
    phantom = Phantom(PhantomSettings(seed=11, fps=FPS, landmarks=1))
    shots = list(phantom.play(3))
    x_px, y_px = shots[0].truth_px[0]
    with (
        LocalServer() as server,
        Client(server.address) as client,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        direct = client.session(phantom.geometry.spacing_mm, frame_period_s=1 / FPS)
        direct.init_landmark("a", shots[0].frame.pixels, x_px=x_px, y_px=y_px)
        options = (
            f"--server {server.address} --scanner {listener.getsockname()[1]} --listen 0 "
            f"--fps {FPS} --landmark a={x_px:.2f},{y_px:.2f}"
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
                bridged_ms, direct_ms = _take_turns(listener, port, direct, shots)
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


def _take_turns(listener, port, direct, shots):
    bridged_ms, direct_ms = [], []
    there_and_back = itertools.cycle(shots + shots[-2:0:-1])
    with listener.accept()[0] as scanner, socket.create_connection(("127.0.0.1", port)) as link:
        scanner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = link.makefile("rb")

        def packed(frame):
            image = Image(frame.pixels[np.newaxis, ..., np.newaxis], px_to_mm(frame.geometry))
            return encode(encode_image("Image", image, time.time()))

        scanner.sendall(packed(shots[0].frame))  # the bridge opens its session on this one
        time.sleep(2)
        for shot in itertools.islice(there_and_back, FRAMES + WARM_UP):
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
