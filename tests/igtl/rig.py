"""A running bridge with a scanner that sends on request, and a client that records."""

import asyncio
import socket
import threading
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import numpy as np

from sonolock.client import AsyncClient, Purpose, SessionSettings, Window
from sonolock.igtl.bridge import Bridge
from sonolock.igtl.calibration import px_to_mm
from sonolock.igtl.contents import (
    Image,
    decode_points,
    decode_string,
    encode_image,
    encode_string,
)
from sonolock.igtl.hub import Hub
from sonolock.igtl.messages import encode, read_message
from sonolock.igtl.settings import BridgeSettings
from tests.serving import wait_for

# Limits that a loaded machine cannot trip.
PATIENT = SessionSettings(
    purpose=Purpose.LIVE,
    max_age_s=10,
    dwell_s=0,
    frozen_after_s=10,
    latch_after_s=60,
    still_phantom=True,  # it is shifted as a whole, and does not breathe
    window=Window((-3, -3), (3, 3)),
)

# The ImageToProbe matrix of Plus's stock configuration for a Philips iE33.
IE33 = np.array(
    [
        [-0.327088, -0.634176, -0.110455, 26.7221],
        [0.640602, -0.33286, 0.0141096, 21.4528],
        [-0.0633107, -0.0916028, 0.713419, 19.2451],
        [0, 0, 0, 1],
    ]
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def gate_fields(text):
    return dict(field.split("=") for field in text.split())


def parse(data, max_bytes=1 << 24):
    """Return the first message in some bytes."""

    async def read():
        reader = asyncio.StreamReader()
        reader.feed_data(data)
        reader.feed_eof()
        return await read_message(reader, max_bytes)

    return asyncio.run(read())


class Rig:
    def __init__(self, address, phantom, **changes):
        self.phantom, self.received = phantom, []
        self._loop, self._stack = asyncio.new_event_loop(), AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._ticks = 0
        try:
            self.call(self._start(address, changes))
        except Exception:
            self.close()
            raise
        if "scanner" not in changes:
            wait_for(lambda: len(self.scanner))

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def soon(self, function, *arguments):
        async def run():
            return function(*arguments)

        return self.call(run())

    async def _start(self, address, changes):
        enter = self._stack.enter_async_context
        self.scanner = await enter(Hub("0"))
        scanner = f"127.0.0.1:{self.scanner.port}"
        settings = BridgeSettings(scanner=scanner, listen="0", fps=0.2, session=PATIENT)
        client = await enter(AsyncClient(address, timeout_s=60))
        self.bridge = await enter(Bridge(replace(settings, **changes), client))
        self.running = asyncio.create_task(self.bridge.run())
        self._stack.push_async_callback(self._stop, self.running)
        self._writer = await self.record(self.bridge.clients.port)

    async def record(self, port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)

        async def keep():
            with suppress(EOFError, OSError):
                while True:
                    self.received.append(await read_message(reader, 1 << 24))

        self._stack.callback(writer.close)
        self._stack.push_async_callback(self._stop, asyncio.create_task(keep()))
        return writer

    @staticmethod
    async def _stop(task):
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    def crash(self):
        """Stop as a killed process does, without ending the session."""
        self.call(self._stop(self.running))
        self.call(self.bridge.session.detach())
        self.bridge._keeper.session = None
        self.close()

    def close(self):
        if self._loop.is_closed():
            return
        self.call(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    # The scanner

    def image(self, shift_mm=0.0, px_to_world=None, is_lps=True):
        self._ticks += 1  # which renews the noise
        self.shot = self.phantom.at(shift_mm / 10 + 1e-6 * self._ticks)
        frame = self.shot.frame
        placed = px_to_mm(frame.geometry) if px_to_world is None else px_to_world
        return Image(frame.pixels[np.newaxis, ..., np.newaxis], placed, is_lps)

    def emit(self, *messages):
        self.soon(self.scanner.send, *messages)

    def scan(self, shift_mm=0.0, beside=lambda stamp_s: (), image=None, **placement):
        """Send frames until one is answered. Return that answer's messages, by device."""
        image = image or self.image(shift_mm, **placement)

        def answered():
            self.stamp_s = stamp_s = round(time.time() * 1024) / 1024
            self.emit(encode_image("Image", image, stamp_s), *beside(stamp_s))
            with suppress(AssertionError):
                return wait_for(lambda: self._answer_to(stamp_s), 0.5)

        return wait_for(answered, 90)

    def _answer_to(self, stamp_s):
        answer = {}
        for message in list(self.received):
            if answer or (message.device, message.stamp_s) == ("Tracked", stamp_s):
                answer[message.device] = message
                if message.device == "Gate":
                    points = {point.name: point for point in decode_points(answer["Tracked"])}
                    return answer | gate_fields(decode_string(message)) | {"points": points}
        return None

    # The client

    def of(self, device):
        return [message for message in list(self.received) if message.device == device]

    @property
    def gate(self):
        return gate_fields(decode_string(wait_for(lambda: self.of("Gate"))[-1]))

    def await_hold(self, reason):
        wait_for(lambda: (gate := self.gate)["beam"] == "hold" and reason in gate["reasons"])

    def tell(self, message):
        self.soon(self._writer.write, encode(message, max_version=2))

    def ask(self, request):
        count = len(self.of("Reply"))
        self.tell(encode_string("Command", request, 0) if isinstance(request, str) else request)
        return decode_string(wait_for(lambda: self.of("Reply")[count:])[0])

    def arm(self):
        assert self.ask(self.ask("arm").rpartition("confirm with: ")[2]).startswith("armed")

    def beam_on(self, **scan):
        """Place a landmark, zero and arm."""
        self.scan(**scan)
        assert "placed a" in self.ask("landmark a={:.2f},{:.2f}".format(*self.shot.truth_px[0]))
        self.scan(**scan)
        assert "reference set" in self.ask("zero")
        self.arm()
        wait_for(lambda: self.scan(**scan)["beam"] == "on")
