"""The service through its socket: `python -m benchmarks.service [TOPIC ...]`.

The server is a process of its own, with metrics on. Sessions predict, gate and are armed.
"""

import asyncio
import itertools
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil

from benchmarks import load
from benchmarks.report import Row, show
from sonolock.cli.local_server import LocalServer
from sonolock.client import AsyncClient, Client, State

SESSION_COUNTS = 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40
ROUNDS = 4  # a measurement and its baseline take turns, so that both meet the same noise


def sessions(server):
    async def run(count):
        async with AsyncClient(server.address) as client:
            opened = await load.armed_sessions(client, count, 30, 3)
            phases = np.random.default_rng(0).random(count)  # scanners are not in step
            earlier, before = await _dropped(client), _cpu_s(server)
            streams = [load.stream(s, 30, 6, phase=p) for s, p in zip(opened, phases, strict=True)]
            latencies_s = np.concatenate(await asyncio.gather(*streams))
            cpu_ms = (_cpu_s(server) - before) / len(latencies_s) * 1e3
            dropped = await _dropped(client) - earlier
            return latencies_s, dropped + count * 30 * 6 - len(latencies_s), cpu_ms

    for count in SESSION_COUNTS:
        latencies_s, dropped, cpu_ms = asyncio.run(run(count))
        yield Row(
            f"{count} sessions at 30 Hz, three landmarks each, capture to result: p50 / p99",
            "{:.1f} / {:.1f} ms, {} dropped".format(*load.p50_p99_ms(latencies_s), dropped),
            "CPU a frame: server {:.2f} ms, load generator {:.2f} ms".format(*cpu_ms),
            "24 sessions, with p99 under 20 ms and no drops",
        )
        if dropped > len(latencies_s) / 10:  # more sessions would only drop more
            break


async def _dropped(client):
    return sum(info.frames_dropped for info in await client.sessions())


def _cpu_s(server):
    return np.array([sum(psutil.Process(server.process.pid).cpu_times()[:2]), time.process_time()])


def seeding(server):
    async def run():
        async with AsyncClient(server.address) as client:
            seeded, other = await load.armed_sessions(client, 2, 30, 3)

            async def seed():
                for _ in range(10):
                    await asyncio.sleep(0.21)
                    await load.seed(seeded, 3)

            both = [seeded, other]
            quiet = await asyncio.gather(*(load.stream(s, 30, 2) for s in both))
            *busy, _ = await asyncio.gather(*(load.stream(s, 30, 3) for s in both), seed())
            return max(map(max, busy)) * 1e3, max(map(max, quiet)) * 1e3

    busy_ms, quiet_ms = asyncio.run(run())
    yield Row(
        "Slowest frame of two sessions while one re-seeds three landmarks ten times",
        f"{busy_ms:.1f} ms",
        f"without seeding {quiet_ms:.1f} ms",
        "one frame (33 ms) more at most",
    )


def start_up(_):
    def best_s(run):
        seconds = []
        for _ in range(3):
            started_s = time.perf_counter()
            started = run()
            seconds.append(time.perf_counter() - started_s)
            if isinstance(started, LocalServer):
                started.close()
        return f"{min(seconds):.2f} s"

    def python(*arguments):
        command = [sys.executable, *arguments]
        return best_s(lambda: subprocess.run(command, check=True, capture_output=True))

    bare = f"bare Python {python('-c', '')}"
    yield Row("`sonolock --help`", python("-m", "sonolock.cli", "--help"), bare, "0.3 s")
    libraries = f"grpc and numpy alone {python('-c', 'import grpc, numpy')}"
    yield Row(
        "`import sonolock.client`", python("-c", "import sonolock.client"), libraries, "0.4 s"
    )
    yield Row("Server ready, self-test included", best_s(LocalServer), bare, "2 s")


def memory(_):
    async def run(server):
        resident = psutil.Process(server.process.pid).memory_info
        async with AsyncClient(server.address) as client:
            sizes_mb = []
            for count, landmarks in ((1, 1), (8, 16)):
                opened = [await load.armed_session(client, 5, landmarks) for _ in range(count)]
                await asyncio.gather(*(load.stream(session, 5, 1) for session in opened))
                sizes_mb.append(resident().rss / 1e6)
            return sizes_mb

    with LocalServer(metrics_port=0) as server:
        one_mb, many_mb = asyncio.run(run(server))
    yield Row(
        "Resident memory of the server",
        f"{one_mb:.0f} MB, plus {(many_mb - one_mb) / 128:.2f} MB a landmark",
        target="250 MB, plus 2 MB",
    )


def volumes(server):
    async def alone_and_beside(pool):
        async with AsyncClient(server.address) as client:
            loop = asyncio.get_running_loop()
            load.clip()  # now, or the volumes' lease would run out meanwhile
            await loop.run_in_executor(pool, _open_volumes, server.address)
            session = await load.armed_session(client, 60, 1)
            alone_s, beside_s, volumes_s = [], [], []
            for _ in range(ROUNDS):
                alone_s += await _trips(session, _TURN_S)
                feeding = loop.run_in_executor(pool, _feed_volumes, _TURN_S)
                beside_s += await _trips(session, _TURN_S)
                volumes_s += await feeding
            return map(load.p50_p99_ms, (alone_s, beside_s, volumes_s))

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        alone, beside, volume = asyncio.run(alone_and_beside(pool))
    yield Row(
        f"A 2D stream at 60 Hz beside {_SIDE}-voxel cubes at {_VOLUME_HZ} Hz: p50 / p99",
        "{:.2f} / {:.2f} ms (p99 {:.1f}x)".format(*beside, beside[1] / alone[1]),
        "alone {:.2f} / {:.2f} ms".format(*alone),
        "p99 under 2x",
    )
    yield Row("The round trip of those volumes: p50 / p99", "{:.0f} / {:.0f} ms".format(*volume))


async def _trips(session, seconds):
    times_s = []
    async for frame, _ in load.scanner(60, seconds):
        started_s = time.perf_counter()
        await session.track(frame)
        times_s.append(time.perf_counter() - started_s)
    return times_s


_SIDE, _VOLUME_HZ, _TURN_S = 256, 4, 3
_feeder = {}  # the state of the process that feeds volumes


def _open_volumes(address):
    from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
    from sonolock.volume.build import build_library
    from sonolock.volume.views import Example

    settings = VolumePhantomSettings()
    # Every volume is drawn beforehand, and sent once: a loop would spare the scene its work.
    phantom = VolumePhantom(settings)
    shots = [phantom.at(n / _VOLUME_HZ) for n in range(ROUNDS * _TURN_S * _VOLUME_HZ)]
    library, _ = build_library([Example(shots[0].frame, shots[0].mask)])
    padding = [(0, _SIDE - side) for side in shots[0].frame.pixels.shape]
    cubes = (np.pad(shot.frame.pixels, padding) for shot in shots)
    client, spacing_mm = Client(address), (settings.spacing_mm,) * 3
    session = client.session(spacing_mm, frame_period_s=1 / _VOLUME_HZ, max_age_s=5, lease_s=6)
    session.init_target(library.to_bytes())
    _feeder.update(session=session, cubes=cubes)


def _feed_volumes(seconds):
    times_s = []
    for cube in itertools.islice(_feeder["cubes"], seconds * _VOLUME_HZ):
        started_s = time.perf_counter()
        result = _feeder["session"].track(cube)
        times_s.append(time.perf_counter() - started_s)
        if result["target"].state is State.LOST:
            raise RuntimeError(f"the target was lost: {result}")
        time.sleep(max(0, 1 / _VOLUME_HZ - times_s[-1]))
    return times_s


TOPICS = {f.__name__: f for f in (sessions, seeding, start_up, memory, volumes)}


def measure(topics=TOPICS):
    with LocalServer(metrics_port=0) as server:
        return [row for topic in topics for row in TOPICS[topic](server)]


if __name__ == "__main__":
    show(measure(sys.argv[1:] or TOPICS))
