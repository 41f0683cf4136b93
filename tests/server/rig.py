"""A small phantom, sessions with the beam on, bare streams, and a network that can fail."""

import contextlib
import functools
import itertools
import math
import queue
import socket
import threading
import time
from dataclasses import replace

import cv2
import grpc
import numpy as np

from sonolock.client import Window
from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.v1 import tracking_pb2 as pb
from sonolock.v1.tracking_pb2_grpc import TrackingServiceStub
from sonolock.wire.frames import encode_frame
from sonolock.wire.results import decode_result

SPACING_MM = 0.5
# Nothing here times out by itself, however busy the machine is, unless a test shortens it.
PATIENT = {
    "frame_period_s": 4,
    "max_age_s": 10,
    "dwell_s": 0,
    "frozen_after_s": 10,
    "latch_after_s": 60,
    "still_phantom": True,
    "window": Window((-5, -5), (5, 5)),
}
# Frames come far faster than they were scanned, so predictions are wild.
PREDICTING = {"horizon_s": 0.2, "window": Window((-1e6, -1e6), (1e6, 1e6))}


@functools.cache
def shots():
    """Eight frames that loop, in which the tissue sways by half a millimetre."""
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=SPACING_MM, landmarks=2, fps=8)
    return list(Phantom(settings, lambda t: (0, 0.5 * math.sin(2 * math.pi * t), 0)).play(1))


_turn, _rng = itertools.count(), np.random.default_rng(0)


def image():
    """Return the loop's next frame, with fresh noise so that the picture counts as live."""
    pixels = shots()[next(_turn) % 8].frame.pixels
    noise = cv2.resize(_rng.integers(0, 8, (28, 32), np.uint8), pixels.shape[::-1])
    return cv2.add(pixels, noise * (pixels > 0))


def points():
    return dict(zip("ab", map(tuple, shots()[0].truth_px), strict=True))


def seeded(client, **settings):
    session = client.session(SPACING_MM, **PATIENT | settings)
    session.init_landmarks(shots()[0].frame.pixels, points())
    return session


def until(session, condition, frames=200):
    """Feed frames until a result meets the condition."""
    for _ in range(frames):
        if condition(result := session.track(image())):
            return result
    raise AssertionError(f"the last result was {result}")


def turn_on(session):
    """Arm, and feed frames until the beam is on."""
    session.arm(session.info().revision)
    return until(session, lambda result: result.beam_on)


def beaming(client, **settings):
    """Return a live session with two landmarks, whose last result allowed the beam."""
    session = seeded(client, **settings)
    until(session, lambda result: result["a"].position_mm and result["b"].position_mm)
    session.zero_here()
    turn_on(session)
    return session


def holds(result, *reasons):
    return not result.beam_on and set(reasons) <= set(result.reasons)


def told(watcher, *reasons):
    """Wait until a watcher is told to hold for these reasons."""
    until_s = time.monotonic() + 30
    while not holds(result := watcher.next(1).result, *reasons):
        assert time.monotonic() < until_s, result
    return result


@contextlib.contextmanager
def feeding(session):
    """Keep frames coming from a thread."""
    stop = threading.Event()

    def feed():
        while not stop.wait(0.03):
            session.submit(image())

    thread = threading.Thread(target=feed)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def request(frame_id=1, pixels=None):
    """Return a good TrackFrame message, captured and sent now."""
    message = pb.TrackFrameRequest(frame_id=frame_id, sent_at_s=time.monotonic())
    pixels = image() if pixels is None else pixels
    frame = replace(shots()[0].frame, pixels=pixels, captured_at_s=message.sent_at_s)
    encode_frame(frame, message.frame)
    return message


class Bare:
    """A client from the .proto alone, which can send what the SDK never would."""

    def __init__(self, address, session_id=""):
        self.channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        self.stub = TrackingServiceStub(self.channel)
        self.metadata = (("sonolock-session-id", session_id),)
        self._requests = queue.SimpleQueue()
        self._ids = itertools.count(1)

    @functools.cached_property
    def responses(self):
        path, parse = "/sonolock.v1.TrackingService/TrackFrame", pb.TrackFrameResponse.FromString
        call = self.channel.stream_stream(path, response_deserializer=parse)
        return call(iter(self._requests.get, None), metadata=self.metadata, timeout=120)

    def send(self, message):
        self._requests.put(message if isinstance(message, bytes) else message.SerializeToString())
        return self.responses

    def track(self, message=None):
        message = message or request()
        message.frame_id = frame_id = next(self._ids)
        return decode_result(next(r for r in self.send(message) if r.frame_id == frame_id).result)

    def turn_on(self, operator):
        """Become the feeder of a seeded session, and have its operator arm it."""
        self.track()
        operator.arm(operator.zero_here().revision)
        assert self.track().beam_on

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._requests.put(None)
        self.channel.close()


class Cable:
    """A TCP relay to a test's own server, which can go silent or snap."""

    def __init__(self, address):
        host, port = address.split(":")
        self._server = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.flowing = threading.Event()
        self.flowing.set()
        self._ends, self._mute = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def snap(self, server_notices=True):
        for near, far in self._ends:
            if not server_notices:
                self._mute.add(far)
            with contextlib.suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                far = socket.create_connection(self._server)
                self._ends.append((near, far))
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.flowing.wait()
                sink.sendall(data)
            if sink not in self._mute:
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.flowing.set()
        for end in (self._listener, *itertools.chain(*self._ends)):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
