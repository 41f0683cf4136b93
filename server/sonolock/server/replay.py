"""Runs a recording's events through a new session, and compares the results."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from google.protobuf.json_format import MessageToDict

from sonolock.core.errors import SonolockError
from sonolock.core.result import Result
from sonolock.landmark.engine import Engine
from sonolock.server import events
from sonolock.server.recording import Recording, Step
from sonolock.session.session import Session
from sonolock.wire.results import encode_result

# A GPU rounds otherwise than a CPU, and otherwise from one launch size to the next.
GPU_TOLERANCE = 0.01  # in each measurement's own unit, such as millimetres or pixels


@dataclass(frozen=True)
class Comparison:
    """One recorded step, and each way in which the replay differs from it."""

    step: Step
    differences: tuple[str, ...]


def tolerance_of(recording: Recording) -> float:
    """Return how far a replayed measurement may lie from the recorded one."""
    return GPU_TOLERANCE if recording.header.server.device == "cuda" else 0.0


def replay(recording: Recording, engine: Engine) -> Iterator[Comparison]:
    """Yield every step. A CPU's results are compared bit for bit, times and masks included.

    In a GPU's recording, decisions and states must be the same, and measurements close.
    """
    tolerance = tolerance_of(recording)
    session = events.open_session(recording.header, engine)
    try:
        for step in recording.steps():
            try:
                differences = _compare(step.result, _apply(session, step), tolerance)
            except SonolockError as error:
                differences = () if step.event.refusal else (f"refused in the replay: {error}",)
            yield Comparison(step, differences)
    finally:
        session.close(recording.header.opened_at_s)


def _apply(session: Session, step: Step) -> Result | None:
    event, frame = step.event, step.frame
    match event.WhichOneof("kind"):
        case "frame" if frame:
            screening = events.screen(session, event.frame, frame)
            return session.decide(screening, screening.observe(), event.at_s)
        case "rejection":
            if frame:
                with suppress(Exception):  # as it failed on the server, leaving the same state
                    events.screen(session, event.rejection.frame, frame).observe()
            return events.reject(session, event)
        case "tick":
            return session.tick(event.at_s)
        case "close":
            return session.close(event.at_s, event.close)
        case kind if not event.refusal or kind == "restore":  # which can fail half way
            if kind == "set_reference":  # It was accepted, even if it predates references' grids.
                event.set_reference.confirm_grid = True
            events.edit(session, event, frame)
    return None


def _compare(recorded: Result | None, replayed: Result | None, tolerance: float) -> tuple[str, ...]:
    messages = [encode_result(result or Result()) for result in (recorded, replayed)]
    if messages[0].SerializeToString() == messages[1].SerializeToString():
        return ()
    then, now = (
        dict(_leaves("", MessageToDict(message, True, preserving_proto_field_name=True)))
        for message in messages
    )
    return tuple(
        f"{path} was {then.get(path)!s:.60}, is {now.get(path)!s:.60}"
        for path in then | now
        if not _is_close(then.get(path), now.get(path), tolerance)
    ) or (() if tolerance else ("the sign of a zero",))


def _is_close(then: Any, now: Any, tolerance: float) -> bool:
    if isinstance(then, float) and isinstance(now, float):
        return math.isclose(then, now, rel_tol=0, abs_tol=tolerance)
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return all(_is_close(one, other, tolerance) for one, other in zip(then, now, strict=True))
    return bool(then == now)


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if path == "landmarks":
        value = {landmark["name"]: landmark for landmark in value}
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _leaves(f"{path}.{name}" if path else name, child)
    else:
        yield path, value
