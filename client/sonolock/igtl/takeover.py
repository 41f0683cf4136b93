"""Whether a bridge may take over a session that another has opened."""

import asyncio
import math
import time

import numpy as np

from sonolock.client import AsyncSession, SessionInfo
from sonolock.core.errors import PreconditionError
from sonolock.core.settings import Calibration, SessionSettings
from sonolock.core.state import Reference

FEEDER_WAIT_S = 8.0  # the service takes up to 5 s to notice a feeder whose computer has died
_POLL_S = 0.25
_SAME_MM = 1e-3
_TIMING_OPTIONS = {
    "max_age_s": "--max-age-ms",
    "scanner_delay_s": "--scanner-delay-ms",
    "horizon_s": "--horizon-ms",
    "dwell_s": "--dwell-ms",
}
_PLAIN_OPTIONS = {"quorum": "--quorum", "steady_s": "--steady-s", "steady_mm": "--steady-mm"}
_FLAGS = {"breath_hold": "--breath-hold", "still_phantom": "--still-phantom"}


async def await_no_feeder(session: AsyncSession) -> None:
    """Wait for the service to notice a dead feeder, and refuse to displace one that is alive."""
    before = info = await session.info()
    until_s = time.monotonic() + FEEDER_WAIT_S
    while info.has_feeder:
        if info.frames_received > before.frames_received or time.monotonic() > until_s:
            raise PreconditionError(
                f"session {session.id} is being fed by another bridge or program; "
                "stop that one first, or give another --session"
            )
        await asyncio.sleep(_POLL_S)
        info = await session.info()


def differences(info: SessionInfo, ours: SessionSettings, reference: Reference | None) -> list[str]:
    """Say where a bridge's settings and reference contradict those of a session."""
    theirs = info.settings
    found = [
        f"it has {option} {1e3 * getattr(theirs, name):g}"
        for name, option in _TIMING_OPTIONS.items()
        if getattr(theirs, name) != getattr(ours, name)
    ]
    found += [
        f"it has {option} {getattr(theirs, name):g}"
        for name, option in _PLAIN_OPTIONS.items()
        if getattr(theirs, name) != getattr(ours, name)
    ]
    found += [
        f"it {'has' if getattr(theirs, name) else 'lacks'} {flag}"
        for name, flag in _FLAGS.items()
        if getattr(theirs, name) != getattr(ours, name)
    ]
    if theirs.purpose is not ours.purpose:
        found.append(f"it is {theirs.purpose}")
    if not _is_same_calibration(theirs.calibration, ours.calibration):
        found.append(f"it has {'another' if theirs.calibration else 'no'} calibration")
    if reference and info.reference and not _is_same_reference(reference, info.reference):
        found.append("it has another reference (leave out --reference to keep that one)")
    return found


def _is_same_calibration(a: Calibration | None, b: Calibration | None) -> bool:
    if a is None or b is None:
        return a is b
    values = [one.image_to_probe + one.probe_to_room for one in (a, b)]
    return len(values[0]) == len(values[1]) and np.allclose(values[0], values[1], atol=1e-4)


def _is_same_reference(a: Reference, b: Reference) -> bool:
    """Compare the landmarks that both name, since landmarks come and go during a session."""
    shared = [(at, b.positions_mm[n]) for n, at in a.positions_mm.items() if n in b.positions_mm]
    return bool(shared) and all(len(p) == len(q) and math.dist(p, q) < _SAME_MM for p, q in shared)
