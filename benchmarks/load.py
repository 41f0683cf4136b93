"""Streams of phantom frames for the service's benchmarks."""

import asyncio
import functools
import time
from dataclasses import replace

import cv2
import numpy as np

from sonolock.client import Reference, Window
from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen

SPACING_MM = PhantomSettings().spacing_mm
FPS, LANDMARKS = 30, 16
_GRAIN_PX, _NOISE_GREY = 8, 8
_rng = np.random.default_rng(0)
_NOISE = cv2.resize(
    _rng.integers(0, _NOISE_GREY, (128, 128), np.uint8), None, None, *[_GRAIN_PX] * 2
)


@functools.cache
def clip():
    """Return a breath of 640x480 shots, which plays forth and back without a jump."""
    settings = PhantomSettings(seed=11, fps=FPS, landmarks=LANDMARKS, deformation=0.3)
    shots = list(Phantom(as_on_screen(settings)).play(3))
    return shots + shots[-2:0:-1]


def shot_at(time_s):
    """Return the clip's shot, with fresh noise: a session holds for frames that it has seen."""
    shot = clip()[int(time_s * FPS) % len(clip())]
    pixels = shot.frame.pixels
    top, left = (int(_rng.random() * (len(_NOISE) - side)) for side in pixels.shape)
    noise = _NOISE[top:, left:][: len(pixels), : pixels.shape[1]]
    pixels = cv2.subtract(pixels, noise)  # so that black stays black
    return replace(shot, frame=replace(shot.frame, pixels=pixels, captured_at_s=time_s))


def shot_now():
    """The clock picks the shot, so that the breath goes on from one stream to the next."""
    clip()  # which takes seconds the first time
    return shot_at(time.monotonic())


def points(shot, count):
    return {f"vessel-{n}": tuple(px) for n, px in enumerate(shot.truth_px[:count].tolist())}


def reference(count, geometry=None):
    """Return the landmarks' mean positions over the breath."""
    mean_mm = SPACING_MM * np.mean([shot.truth_px[:count] for shot in clip()], axis=0)
    positions_mm = dict(zip(points(clip()[0], count), map(tuple, mean_mm.tolist()), strict=True))
    return Reference(positions_mm, geometry=geometry or clip()[0].frame.geometry)


def gating(hz):
    """Return the settings of a session with prediction and a gate, which no pause disarms."""
    window = Window((-5, -5), (5, 5))
    return {"frame_period_s": 1 / hz, "horizon_s": 0.2, "window": window, "latch_after_s": 60}


async def seed(session, landmarks):
    shot = shot_now()
    await session.init_landmarks(shot.frame.pixels, points(shot, landmarks))


async def armed_session(client, hz, landmarks, **settings):
    """Its gate opens once it has been streamed a part of a breath."""
    clip()  # before the lease begins
    session = await client.session(SPACING_MM, **gating(hz) | settings)
    await seed(session, landmarks)
    await session.track(shot_now().frame.pixels)
    await session.arm((await session.set_reference(reference(landmarks))).revision)
    return session


async def armed_sessions(client, count, hz, landmarks):
    """Open many, each fed until the last is ready: after a pause a frame needs a wide search."""

    async def idle(session):
        async for frame, _ in scanner(min(hz, 10), 3600):
            await session.submit(frame)

    sessions, idlers = [], []
    for _ in range(count):
        sessions.append(await armed_session(client, hz, landmarks))
        idlers.append(asyncio.create_task(idle(sessions[-1])))
    await asyncio.sleep(0.5)
    for idler in idlers:
        idler.cancel()
    return sessions


async def scanner(hz, seconds, phase=0.0):
    """Yield frames and their capture times on a fixed beat. A late consumer gets the newest."""
    started_s = time.monotonic() + phase / hz
    for index in range(round(seconds * hz)):
        captured_at_s = started_s + index / hz
        if time.monotonic() > captured_at_s + 1 / hz:
            continue
        frame = shot_at(captured_at_s).frame.pixels
        await asyncio.sleep(captured_at_s - time.monotonic())
        yield frame, min(captured_at_s, time.monotonic())


async def stream(session, hz, seconds, phase=0.0):
    """Return each frame's time from its capture to its result."""
    latencies_s = []
    async for frame, captured_at_s in scanner(hz, seconds, phase):
        await session.track(frame, captured_at_s=captured_at_s)
        latencies_s.append(time.monotonic() - captured_at_s)
    return latencies_s


def p50_p99_ms(seconds):
    return np.percentile(seconds, (50, 99)) * 1e3
