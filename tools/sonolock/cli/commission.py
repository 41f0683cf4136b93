"""`sonolock commission`: run the QA protocol against a server and write a report."""

import os
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from sonolock.cli import connection
from sonolock.cli import tracking_options as options
from sonolock.client.client import DEFAULT_ADDRESS
from sonolock.core.errors import InvalidInputError
from sonolock.qa.commissioning.motions import from_trace
from sonolock.qa.commissioning.outcome import Outcome
from sonolock.qa.commissioning.physical import score_physical
from sonolock.qa.commissioning.protocol import run_protocol, untested
from sonolock.qa.commissioning.provenance import Provenance
from sonolock.qa.commissioning.report import Report, limit_text, value_text, write_report
from sonolock.qa.commissioning.settings import QUICK_TRACE_S, TESTS, Protocol, Tolerances
from sonolock.qa.commissioning.traces import Trace, read_trace
from sonolock.qa.commissioning.tracked import TrackedMotion, from_recording, from_scan
from sonolock.server.recording import Recording
from sonolock.sources import open_source

FAILED = 3  # 1 is an error and 2 a wrong command line


def _in(panel: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel)


def _limit(text: str) -> Any:
    return _in("Tolerances", text)


def _site(text: str, metavar: str | None = None) -> Any:
    return _in("Scanner, gate and beam", text, metavar)


def _physical(text: str, metavar: str) -> Any:
    return _in("A physical phantom, in place of the protocol", text, metavar)


def command(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="The report; FILE.json goes beside it.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Daily QA, in under a minute.")] = False,
    trace: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A trace to play. Repeatable.")
    ] = None,
    trace_s: Annotated[
        float | None, typer.Option(help="Seconds of each trace: 60, or 10 with --quick.")
    ] = None,
    only: Annotated[
        str | None, typer.Option(metavar="TEST,...", help=f"Some of {', '.join(TESTS)}.")
    ] = None,
    size: Annotated[str, _site("The phantom's image in pixels.", "W,H")] = "640,480",
    spacing: options.SpacingOption = None,
    fps: options.FpsOption = None,
    max_age_ms: Annotated[float, _site("When a result expires.")] = Protocol.max_age_ms,
    outside_delay_ms: Annotated[
        float, _site("The scanner's delay plus the beam's.")
    ] = Protocol.outside_delay_ms,
    interrupt_mm: Annotated[float, _site("The window, each way.")] = Protocol.interrupt_mm,
    interrupt_s: Annotated[float, _site("The time allowed outside it.")] = Protocol.interrupt_s,
    target_mm: Annotated[float, _site("The target's diameter, for D98.")] = Protocol.target_mm,
    max_mean_mm: Annotated[float, _limit("Mean error per axis.")] = Tolerances.mean_mm,
    max_sd_mm: Annotated[float, _limit("SD of the error per axis.")] = Tolerances.sd_mm,
    max_scale_percent: Annotated[float, _limit("Error of scale.")] = Tolerances.scale_percent,
    min_available_percent: Annotated[
        float, _limit("Frames with a position.")
    ] = Tolerances.available_percent,
    max_latency_ms: Annotated[float, _limit("Total latency.")] = Tolerances.latency_ms,
    max_hold_ms: Annotated[float, _limit("Time to hold.")] = Tolerances.hold_ms,
    max_recover_ms: Annotated[float, _limit("Time to recover.")] = Tolerances.recover_ms,
    max_margin_mm: Annotated[float, _limit("Margin per axis.")] = Tolerances.margin_mm,
    min_d98_percent: Annotated[float, _limit("Relative D98.")] = Tolerances.d98_percent,
    recording: Annotated[
        Path | None, _physical("A server's .mcap, or a scanner's file.", "FILE")
    ] = None,
    motion_log: Annotated[Path | None, _physical("The phantom's own log.", "FILE")] = None,
    landmark: Annotated[
        list[str] | None, _physical("For a scanner's file. Repeatable.", "[NAME=]X,Y")
    ] = None,
    axes: Annotated[
        str | None, _physical("The log's column along each tracked axis, as y,-z.", "A,B[,C]")
    ] = None,
    log_start_s: Annotated[
        float | None, _physical("How far into the log the first frame is, if known.", "S")
    ] = None,
    server: connection.ServerOption = None,
    ca: connection.CaOption = None,
    cert: connection.CertOption = None,
    key: connection.KeyOption = None,
    token_file: connection.TokenFileOption = None,
) -> None:
    """Run the QA protocol against a server and write a report. Exit with 3 if a test fails."""
    started_at, started_s = datetime.now().astimezone(), time.monotonic()
    page = out or Path(f"sonolock-qa-{started_at:%Y%m%d-%H%M%S}.html")
    _check_page(page)
    tolerances = Tolerances(
        *(max_mean_mm, max_sd_mm, max_scale_percent, min_available_percent),
        *(max_latency_ms, max_hold_ms, max_recover_ms, max_margin_mm, min_d98_percent),
    )
    beam = Protocol(outside_delay_ms=outside_delay_ms, target_mm=target_mm, tolerances=tolerances)
    spacing_mm, notes = options.parse_spacing(spacing), []
    provenance = None
    client = connection.connect(server, ca, cert, key, token_file)

    with client:
        if recording or motion_log or landmark or axes or log_start_s is not None:
            if not (recording and motion_log) or quick or trace or only:
                raise InvalidInputError(
                    "a physical phantom needs both --recording and --motion-log, "
                    "and takes no --quick, --trace or --only"
                )
            log, points_px = _read_trace(motion_log), options.parse_landmarks(landmark or [])
            if (recording.suffix.lower() == ".mcap") == bool(points_px):
                raise InvalidInputError("give --landmark for a scanner's file, and none for .mcap")
            if points_px:
                source = open_source(recording, spacing_mm, fps, list(points_px.values()))
                horizon_s = min(outside_delay_ms / 1000 + 0.5 / (source.info.fps or 1), 1.0)
                tracked = from_scan(client, source, points_px, horizon_s)
                provenance = Provenance.of_scan(recording)
            else:
                tracked, provenance = _read_recording(recording)
            protocol, form, subject, info = beam, "physical", recording.name, tracked.server
            outcomes = _shown(score_physical(tracked, log, axes, log_start_s, protocol))
        else:
            width, height = map(round, options.parse_numbers(size, "--size", "W,H", (2,)))
            if len(set(spacing_mm or ())) > 1:
                raise InvalidInputError("the phantom's pixels are square: give one --spacing")
            usual_s = QUICK_TRACE_S if quick else Protocol.trace_s
            protocol = replace(
                beam,
                quick=quick,
                size_px=(width, height),
                spacing_mm=spacing_mm[0] if spacing_mm else Protocol.spacing_mm,
                fps=Protocol.fps if fps is None else fps,
                max_age_ms=max_age_ms,
                trace_s=usual_s if trace_s is None else trace_s,
                interrupt_mm=interrupt_mm,
                interrupt_s=interrupt_s,
            )
            tests = _parse_tests(only, quick)
            traces = [from_trace(_read_trace(path), protocol) for path in trace or ()]
            form = "partial" if only else "quick" if quick else "full"
            subject, info = server or DEFAULT_ADDRESS, client.info()
            if others := len(client.sessions()):
                notes.append(f"Other sessions open on the server at the start: {others}.")
            for note in untested(protocol, tests):
                print(note)
                notes.append(note)
            outcomes = _shown(run_protocol(client, protocol, traces, tests))

    duration_s = time.monotonic() - started_s
    report = Report(
        form, started_at, duration_s, subject, info, protocol, outcomes, notes, provenance
    )
    write_report(report, page)
    print(f"{_word(report.passed)}: see {page} and {page.with_suffix('.json')}")
    if not report.passed:
        raise typer.Exit(FAILED)


def _read_recording(path: Path) -> tuple[TrackedMotion, Provenance]:
    """Say where it ends early before anything is scored, since that may be why nothing can be."""
    recording = Recording(path)
    provenance = Provenance.of_recording(recording)
    if provenance.early_end:
        print(provenance.early_end, flush=True)
    return from_recording(recording), provenance


def _check_page(page: Path) -> None:
    """Find out now, not after minutes of tests. An earlier report may have been signed."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise InvalidInputError(f"--out must end in .html, and {page} does not")
    for path in (page, page.with_suffix(".json")):
        if path.exists():
            raise InvalidInputError(f"{path} exists, and a report is never replaced; change --out")
    if not os.access(page.parent, os.W_OK) or not page.parent.is_dir():
        raise InvalidInputError(f"cannot write {page}: its folder is missing or read-only")


def _parse_tests(only: str | None, quick: bool) -> set[str]:
    known = [test for test in TESTS if not (quick and test == "clinical")]
    tests = {word.strip().lower() for word in only.split(",")} if only else set(known)
    if not tests <= set(known):
        raise InvalidInputError(f"--only takes some of {', '.join(known)}, not {only!r}")
    return tests | {"latency", "dynamic"} if "margin" in tests else tests


def _shown(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Print each outcome as it comes, with what failed."""
    shown = []
    for outcome in outcomes:
        lines = [f"{_word(outcome.passed)}  {outcome.title}", *filter(None, [outcome.error])]
        for check in outcome.checks:
            if check.passed is False:
                lines.append(f"{check.name}: {value_text(check)} (must be {limit_text(check)})")
        print("\n        ".join(lines), flush=True)
        shown.append(outcome)
    return shown


def _word(passed: bool) -> str:
    return "PASS" if passed else "FAIL"


def _read_trace(path: Path) -> Trace:
    trace = read_trace(path)
    if trace.unit is None:
        typer.echo(f"note: {path} states no unit, so its positions are taken as mm", err=True)
    return trace
