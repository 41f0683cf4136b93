"""`sonolock replay`: check a recording against this build, or explain its holds."""

import math
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Annotated

import typer

from sonolock.cli.progress import with_progress
from sonolock.core.errors import InvalidInputError
from sonolock.core.result import Result
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.server.holds import Hold, find_holds, parse_span
from sonolock.server.recording import Recording
from sonolock.server.replay import replay

SHOWN_DIFFERENCES = 10


def command(
    file: Annotated[Path, typer.Argument(help="A recording from `serve --record-dir`.")],
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Only explain the gate at this time, such as 14:03."),
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="If not the shipped weights.")] = None,
    runtime: Annotated[str, typer.Option(help="onnx or torch; by default as recorded.")] = "",
) -> None:
    """List a recording's holds and run it again. The exit status is 1 if any result differs."""
    recording = Recording(file)
    header = recording.header
    opened = datetime.fromtimestamp(header.opened_utc_s).astimezone()
    print(f"Session {header.session_id}, opened {opened:%Y-%m-%d %H:%M:%S %Z}")
    if at is not None:
        _explain(recording, at)
        return
    for hold in find_holds(recording.journal()):
        print(_summary(hold))
    server = header.server
    engine = Engine(EngineSettings(server.preset, weights, runtime or server.runtime))
    for name, now in vars(engine.info).items():
        if (then := getattr(server, name)) != now:
            print(f"Note: recorded with {name} {then}, replayed with {now}")
    if not _check(recording, engine):
        raise typer.Exit(1)


def _check(recording: Recording, engine: Engine) -> bool:
    results = differing = gates = 0
    closed = False
    for compared in with_progress(replay(recording, engine), "Replaying"):
        step, differences = compared.step, compared.differences
        results += step.result is not None
        closed = step.event.HasField("close")
        differing += bool(differences)
        gates += any(difference.startswith("beam_on") for difference in differences)
        if differences and differing <= SHOWN_DIFFERENCES:
            what = f"result {step.result.sequence}" if step.result else "request"
            print(
                f"{_clock(recording.utc_s(step.event.at_s))} {what}: {'; '.join(differences[:3])}"
            )
    if not closed:
        print("The recording stops before the session's end.")
    if differing:
        print(f"{differing} of {results} results differ, {gates} of them in the gate's decision.")
    else:
        print(f"All {results} results are reproduced exactly.")
    return not differing


def _explain(recording: Recording, at: str) -> None:
    first_s = last_s = recording.header.opened_utc_s
    start, end = parse_span(at, first_s)
    zone, start_s, end_s = start.tzinfo, start.timestamp(), end.timestamp()
    holds = [
        hold
        for hold in find_holds(recording.journal())
        if hold.start_utc_s < end_s and hold.end_utc_s > start_s
    ]
    causes: list[Result] = []  # each hold's first result
    for step in recording.steps(with_frames=False):
        last_s = recording.utc_s(step.event.at_s)
        waiting = holds[len(causes) : len(causes) + 1]
        if step.result and waiting and step.event.at_s >= waiting[0].entries[0].monotonic_s:
            causes.append(step.result)
    if end_s <= first_s or start_s > last_s:
        raise InvalidInputError(
            f"{at} is outside the recording, which runs from {_clock(first_s, zone)} "
            f"to {_clock(last_s, zone)} {start:%Z}"
        )
    if not holds:
        print(f"The beam was allowed throughout {at}.")
    for index, hold in enumerate(holds):
        print(_summary(hold, zone))
        if index < len(causes) and (seen := _describe(causes[index])):
            print(f"  at its start: {seen}")
        for entry in hold.entries:
            reasons = ", ".join(entry.reasons) if entry.kind == "gate" else ""
            words = "; ".join(filter(None, (reasons, entry.detail)))
            by = f" (by {entry.author})" if entry.author else ""
            print(f"  {_clock(entry.utc_s, zone)} {entry.kind}: {words}{by}")


def _summary(hold: Hold, zone: tzinfo | None = None) -> str:
    length_s = hold.end_utc_s - hold.start_utc_s
    length = f"for {length_s:.2f} s" if math.isfinite(length_s) else "to the end"
    return f"{_clock(hold.start_utc_s, zone)} held {length}: {', '.join(hold.reasons)}"


def _describe(result: Result) -> str:
    if result.captured_at_s is None:
        return ""
    parts = [f"{name} {seen.state}" for name, seen in result.landmarks.items()]
    for name, shift in (("target", result.target), ("predicted", result.predicted_target)):
        if shift:
            axes = ", ".join(f"{mm:+.1f}" for mm in shift.room_mm or shift.image_mm)
            parts.append(f"{name} at ({axes}) +/- {shift.error_bound_mm:.1f} mm")
    return "; ".join([*parts, f"image {result.age_s * 1e3:.0f} ms old"])


def _clock(utc_s: float, zone: tzinfo | None = None) -> str:
    return datetime.fromtimestamp(utc_s, zone).time().isoformat("milliseconds")
