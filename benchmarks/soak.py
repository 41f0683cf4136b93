"""Soak, faults and overload: `python -m benchmarks.soak [MINUTES]`, by default for ten minutes.

Eight sessions run at 20 Hz. Two of them are fed by processes that also watch a healthy session's
frames, and that are killed or frozen over and over. The exit status is 1 if a target is missed.
"""

import asyncio
import itertools
import signal
import sys
import time

import numpy as np
import psutil

from benchmarks import load
from benchmarks.report import Row, show
from sonolock.cli.local_server import LocalServer
from sonolock.client import AsyncClient, Window

HZ = 20
LEASE_S = 2.0
WIDE = Window((-99, -99), (99, 99))  # so that only a fault holds the beam


async def victim(address, healthy_id):
    """Feed a session until killed, and say its id."""
    async with AsyncClient(address) as client:
        session = await load.armed_session(
            client, HZ, 3, window=WIDE, agreement_mm=50, lease_s=LEASE_S
        )
        await (await client.attach(healthy_id)).watch(frames=True)
        print(session.id, flush=True)
        await load.stream(session, HZ, 3600)


async def torment(client, address, healthy_id, signals, until_s):
    """Return the time from each fault to a watcher's hold. The lease must then end the session."""
    delays_s = []
    command = sys.executable, "-m", "benchmarks.soak", "victim", address, healthy_id
    while time.monotonic() < until_s:
        child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        try:
            async with asyncio.timeout(60):
                session = await client.attach((await child.stdout.readline()).decode().strip())
                async with session, session.watch() as watcher:
                    while not (await watcher.next()).result.beam_on:
                        pass
                    child.send_signal(next(signals))
                    struck_s = last_on_s = time.monotonic()
                    beam_on = True
                    async for result, _ in watcher:
                        last_on_s = time.monotonic() if beam_on or result.beam_on else last_on_s
                        beam_on = result.beam_on
                    delays_s.append(last_on_s - struck_s)
        finally:
            if child.returncode is None:
                child.kill()
            await child.wait()
    return delays_s


async def resident_mb(server, seconds):
    """Return the server's memory in the second quarter of a run, and in the last."""
    sizes_mb, process = [], psutil.Process(server.process.pid)
    for _ in range(40):
        await asyncio.sleep(seconds / 40)
        sizes_mb.append(process.memory_info().rss / 1e6)
    return np.median(sizes_mb[10:20]), np.median(sizes_mb[30:])


def memory_row(name, early_mb, late_mb):
    row = Row(name, f"{late_mb:.0f} MB at the end", f"{early_mb:.0f} MB early on", "within 10%")
    return row, late_mb < 1.1 * early_mb


async def soak(server, seconds):
    async with AsyncClient(server.address) as client:
        healthy = await load.armed_sessions(client, 6, HZ, 3)
        until_s, faults = (
            time.monotonic() + seconds,
            itertools.cycle((signal.SIGKILL, signal.SIGSTOP)),
        )
        sizes_mb, *delays_s, latencies_s = await asyncio.gather(
            resident_mb(server, seconds),
            *(torment(client, server.address, s.id, faults, until_s) for s in healthy[:2]),
            asyncio.gather(
                *(load.stream(s, HZ, seconds, phase=n / 6) for n, s in enumerate(healthy))
            ),
        )
        left = await client.sessions()
    delays_ms = np.concatenate(delays_s) * 1e3
    p50_ms, p99_ms = load.p50_p99_ms(np.concatenate(latencies_s))
    counted = all(
        i.frames_received == i.frames_tracked + i.frames_dropped + i.frames_rejected for i in left
    )
    errors = server.log().count('"level": "error"')
    return [
        (
            Row(
                f"Healthy sessions over {seconds:.0f} s: p50 / p99",
                f"{p50_ms:.1f} / {p99_ms:.1f} ms, {sum(i.frames_dropped for i in left)} dropped",
                target="p99 within a frame (50 ms)",
            ),
            p99_ms < 1e3 / HZ,
        ),
        (
            Row(
                f"From a feeder's death or freeze to the hold, worst of {len(delays_ms)}",
                f"{delays_ms.max():.0f} ms",
                target="max_age_s (250 ms)",
            ),
            delays_ms.max() < 250,
        ),
        memory_row("Memory during the soak", *sizes_mb),
        (
            Row(
                "Dead sessions left; errors logged; frames all counted",
                f"{len(left) - len(healthy)}; {errors}; {counted}",
                target="0; 0; True",
            ),
            len(left) == len(healthy) and not errors and counted,
        ),
    ]


async def overload(server, seconds=8, landmarks=12):
    """Offer twice what the server can track. Many landmarks keep the load generator light."""

    async def offer(session, watcher, phase):
        async for frame, captured_at_s in load.scanner(HZ, seconds, phase=phase):
            await session.submit(frame, captured_at_s=captured_at_s)
        await watcher.close()

    async def ages_s(watcher):
        return [
            time.monotonic() - result.captured_at_s
            async for result, _ in watcher
            if result.captured_at_s
        ][1:]

    async with AsyncClient(server.address) as client:
        async with await load.armed_session(client, HZ, landmarks) as probe:
            cpu = psutil.Process(server.process.pid).cpu_times
            before_s = sum(cpu()[:2])
            frames = await load.stream(probe, HZ, 4)  # in real time, as the scene's work goes by it
            capacity_hz = len(frames) / (sum(cpu()[:2]) - before_s)
        count = round(2 * capacity_hz / HZ)
        sessions = await load.armed_sessions(client, count, HZ, landmarks)
        watchers = await asyncio.gather(*(session.watch(backlog=100) for session in sessions))
        sizes_mb, _, *ages = await asyncio.gather(
            resident_mb(server, seconds),
            asyncio.gather(*(offer(s, watchers[n], n / count) for n, s in enumerate(sessions))),
            *map(ages_s, watchers),
        )
    ages = np.concatenate(ages)
    p50_ms, p99_ms = load.p50_p99_ms(ages)
    row = Row(
        "Age of answers at twice the load that the server can carry: p50 / p99",
        f"{p50_ms:.0f} / {p99_ms:.0f} ms",
        f"{count * HZ} frames a second offered, {len(ages) / seconds:.0f} answered",
        "under 100 ms",
    )
    return [(row, p99_ms < 100), memory_row("Memory under that overload", *sizes_mb)]


def checks(seconds):
    """Return each row, and whether it meets its target."""
    with LocalServer(metrics_port=0) as server:
        rows = asyncio.run(soak(server, seconds))
    with LocalServer(metrics_port=0, max_sessions=200, max_total_landmarks=2400) as server:
        return rows + asyncio.run(overload(server))


def measure():
    return [row for row, _ in checks(30)]


if __name__ == "__main__":
    if sys.argv[1:2] == ["victim"]:
        asyncio.run(victim(*sys.argv[2:]))
    outcome = checks(60 * float(sys.argv[1]) if sys.argv[1:] else 600)
    show(row for row, _ in outcome)
    sys.exit("; ".join(f"missed: {row.name}" for row, met in outcome if not met) or 0)
