"""`sonolock replay`: check a recording against this build, or explain its holds."""

import math
from dataclasses import replace
from datetime import datetime, tzinfo
from itertools import takewhile
from pathlib import Path
from typing import Annotated

import typer

from sonolock.core.errors import InvalidInputError
from sonolock.core.result import Result
from sonolock.server.holds import GatePeriod, gate_periods
from sonolock.server.recording import Coverage, Recording
from sonolock.server.times import parse_span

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
    print(
        f"Session {header.session_id}, epoch {header.epoch}, opened {opened:%Y-%m-%d %H:%M:%S %Z}"
    )
    if at is not None:
        _explain(recording, at)
        return
    coverage = recording.coverage
    for period in gate_periods(recording.journal()):
        if not period.beam_on:
            print(_summary(period, coverage))
    print(coverage.describe_end())
    if not _check(recording, weights, runtime):
        raise typer.Exit(1)


def _check(recording: Recording, weights: Path | None, runtime: str) -> bool:
    # Loading the tracker takes longer than all that `--at` does.
    from sonolock.cli.progress import with_progress
    from sonolock.landmark.engine import Engine, EngineSettings
    from sonolock.server.replay import replay, tolerance_of

    server = recording.header.server
    settings = EngineSettings(server.preset, weights, runtime or server.runtime)
    if server.device == "cuda":  # The CPU's own form is in 8 bits, and would differ by more.
        settings = replace(settings, as_on_gpu=True, capacity=2 * server.limits.max_landmarks)
    engine = Engine(settings)
    for name, now in vars(engine.info).items():
        if (then := getattr(server, name)) != now:
            print(f"Note: recorded with {name} {then}, replayed with {now}")
    results = differing = gates = 0
    for compared in with_progress(replay(recording, engine), "Replaying"):
        step, differences = compared.step, compared.differences
        results += step.result is not None
        differing += bool(differences)
        gates += any(difference.startswith("beam_on") for difference in differences)
        if differences and differing <= SHOWN_DIFFERENCES:
            what = f"result {step.result.sequence}" if step.result else "request"
            print(
                f"{_clock(recording.utc_s(step.event.at_s))} {what}: {'; '.join(differences[:3])}"
            )
    if differing:
        print(f"{differing} of {results} results differ, {gates} of them in the gate's decision.")
    elif tolerance := tolerance_of(recording):
        print(f"All {results} results have the same decisions, and values within {tolerance:g}.")
    else:
        print(f"All {results} results are reproduced exactly.")
    return not differing


def _explain(recording: Recording, at: str) -> None:
    """Account for every part of the minute or second: allowed, held, or not recorded."""
    start, end = parse_span(at, recording.header.opened_utc_s)
    zone, start_s, end_s = start.tzinfo, start.timestamp(), end.timestamp()
    begun = takewhile(lambda period: period.start_utc_s < end_s, gate_periods(recording.journal()))
    periods = (period for period in begun if period.end_utc_s > start_s)
    coverage, asked = recording.coverage, f"{start:%Y-%m-%d %H:%M:%S %Z}"
    if end_s <= coverage.start_utc_s or start_s > coverage.end_utc_s:
        opened = datetime.fromtimestamp(coverage.start_utc_s, zone)
        raise InvalidInputError(
            f"{asked} is outside the recording, which starts at {opened:%Y-%m-%d %H:%M:%S %Z}. "
            + coverage.describe_end(zone)
        )

    print(f"From {asked} to {end:%H:%M:%S}:")
    if start_s < coverage.start_utc_s:
        print(f"{_clock(start_s, zone)} not recorded: the session was not yet open")
    for period in periods:
        if not period.beam_on:
            _explain_hold(period, _first_result(recording, period), coverage, zone)
        elif period.start_utc_s <= start_s and end_s <= min(period.end_utc_s, coverage.end_utc_s):
            print(f"The beam was allowed throughout {at}.")
        else:
            print(_summary(period, coverage, zone))
    if end_s > coverage.end_utc_s:
        print(f"{_clock(coverage.end_utc_s, zone)} not recorded from here on")
    if end_s > coverage.end_utc_s or not coverage.is_complete:
        print(coverage.describe_end(zone))


def _first_result(recording: Recording, period: GatePeriod) -> Result:
    contents = recording.contents
    offset = contents.offsets[contents.first_from(period.entries[0].monotonic_s)]
    return next(recording.steps(offset, with_frames=False)).result or Result()


def _explain_hold(hold: GatePeriod, first: Result, coverage: Coverage, zone: tzinfo | None) -> None:
    print(_summary(hold, coverage, zone))
    if seen := _describe(first):
        print(f"  at its start: {seen}")
    for entry in hold.entries:
        reasons = ", ".join(entry.reasons) if entry.kind == "gate" else ""
        words = "; ".join(filter(None, (reasons, entry.detail)))
        by = f" (by {entry.author})" if entry.author else ""
        print(f"  {_clock(entry.utc_s, zone)} {entry.kind}: {words}{by}")


def _summary(period: GatePeriod, coverage: Coverage, zone: tzinfo | None = None) -> str:
    length_s = min(period.end_utc_s, coverage.end_utc_s) - period.start_utc_s
    text = f"{'allowed' if period.beam_on else 'held'} for {length_s:z.2f} s"
    if math.isinf(period.end_utc_s):
        text += f", until {'the session ended' if coverage.is_complete else 'the recording stops'}"
    reasons = "" if period.beam_on else f": {', '.join(period.reasons)}"
    return f"{_clock(period.start_utc_s, zone)} {text}{reasons}"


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
