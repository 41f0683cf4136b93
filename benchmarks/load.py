"""Streams of phantom frames for the service's benchmarks."""

import asyncio
import functools
import itertools
import time

import numpy as np

from sonolock.client import Geometry, Reference, Window
from sonolock.phantom.liver import Phantom, PhantomSettings

SPACING_MM = PhantomSettings().spacing_mm


@functools.cache
def clip():
    """Return 640x480 frames that play forth and back without a jump, and the first's landmarks."""
    shots = list(Phantom(PhantomSettings(seed=11, fps=30, landmarks=3)).play(1.5))
    frames = [shot.frame.pixels for shot in shots]
    return frames + frames[-2:0:-1], [tuple(point) for point in shots[0].truth_px]


def points(count):
    return {f"vessel-{n}": clip()[1][n % 3] for n in range(count)}


def reference(count):
    positions_mm = {n: tuple(np.multiply(px, SPACING_MM)) for n, px in points(count).items()}
    return Reference(positions_mm, geometry=Geometry((640, 480), (SPACING_MM,) * 2))


def gating(hz):
    """Return the settings of a session with prediction and a gate."""
    return {"frame_period_s": 1 / hz, "horizon_s": 0.2, "window": Window((-5, -5), (5, 5))}


async def armed_session(client, hz, landmarks, **settings):
    first = clip()[0][0]
    session = await client.session(SPACING_MM, **gating(hz) | settings)
    await session.init_landmarks(first, points(landmarks))
    await session.track(first)
    await session.arm((await session.set_reference(reference(landmarks))).revision)
    return session


async def armed_sessions(client, count, hz, landmarks):
    """Open many, each fed until the last is ready: after a pause a frame needs a wide search."""

    async def idle(session):
        async for frame, _ in scanner(min(hz, 10), 3600, clip()[0][:2]):
            await session.submit(frame)

    sessions, idlers = [], []
    for _ in range(count):
        sessions.append(await armed_session(client, hz, landmarks))
        idlers.append(asyncio.create_task(idle(sessions[-1])))
    await asyncio.sleep(0.5)
    for idler in idlers:
        idler.cancel()
    return sessions


async def scanner(hz, seconds, frames=None, phase=0.0):
    """Yield frames and their capture times on a fixed beat. A late consumer gets the newest."""
    started_s = time.monotonic() + phase / hz
    for index, frame in zip(range(round(seconds * hz)), itertools.cycle(frames or clip()[0])):
        captured_at_s = started_s + index / hz
        if time.monotonic() > captured_at_s + 1 / hz:
            continue
        await asyncio.sleep(captured_at_s - time.monotonic())
        yield frame, min(captured_at_s, time.monotonic())


async def stream(session, hz, seconds, frames=None, phase=0.0):
    """Return each frame's time from its capture to its result."""
    latencies_s = []
    async for frame, captured_at_s in scanner(hz, seconds, frames, phase):
        await session.track(frame, captured_at_s=captured_at_s)
        latencies_s.append(time.monotonic() - captured_at_s)
    return latencies_s


def p50_p99_ms(seconds):
    return np.percentile(seconds, (50, 99)) * 1e3
