"""`sonolock analyse`: study the motion in scans, and report recorded fractions."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sonolock.analysis.batch import count_cores, examine_all
from sonolock.analysis.files import number_text
from sonolock.analysis.findings import Findings
from sonolock.analysis.inputs import PAGE, SUMMARY, InputKind, check_apart, find_inputs
from sonolock.analysis.scans import ScanOptions, open_engine
from sonolock.cli import tracking_options as options
from sonolock.core.errors import InvalidInputError
from sonolock.core.files import check_writable
from sonolock.qa.spacing import Facts, read_facts

_STUDY = {
    "period_s": "period {} s",
    "range_mm": "range {} mm",
    "available_percent": "{}% available",
}
_FRACTION = {
    "beam_on_s": "beam on {} s",
    "duty_percent": "duty cycle {}%",
    "residual_mm": "residual motion {} mm",
}


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Scans, tables from `track`, recordings, or folders of them."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the summary, page and details.")],
    landmark: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]X,Y", help="In every scan; picked by default. Repeatable."),
    ] = None,
    library: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Volumes: a target from `library build`.")
    ] = None,
    spacing: options.SpacingOption = None,
    fps: options.FpsOption = None,
    spacing_table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Each scan's spacing and frame rate.")
    ] = None,
    start: Annotated[int, typer.Option(metavar="N", min=0, help="The first frame, from 0.")] = 0,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Inputs at once; one a core by default.")
    ] = None,
    preset: options.PresetOption = None,
    weights: options.WeightsOption = None,
) -> None:
    """Measure the motion in scans, or report recorded fractions. Exits with 1 if an input fails."""
    scans = ScanOptions(
        options.parse_landmarks(landmark or []),
        library,
        Facts(options.parse_spacing(spacing), fps),
        spacing_table,
        start,
        preset or "fast",
        weights,
    )
    inputs = find_inputs(paths, has_volumes=bool(library))
    if scans != ScanOptions() and all(one.kind is not InputKind.SCAN for one in inputs):
        raise InvalidInputError(
            "tables and recordings are already tracked, and take only --out and --jobs"
        )
    # A fault in an option would otherwise be reported once for every input.
    if spacing_table:
        read_facts(spacing_table)
    if preset or weights:
        open_engine(scans.preset, weights)
    check_apart(inputs, out)
    if out.is_file():
        raise InvalidInputError(f"--out {out} is a file; give a folder")
    out.mkdir(parents=True, exist_ok=True)
    for name in (SUMMARY, PAGE):
        check_writable(out / name)

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with bar, ThreadPoolExecutor(1) as loader:
        # Its libraries take a second to load, for which the other cores should not wait.
        report = loader.submit(importlib.import_module, "sonolock.analysis.report")
        task = bar.add_task("Analysing", total=len(inputs))
        findings = examine_all(
            inputs,
            scans,
            out,
            jobs or count_cores(),
            lambda done: bar.update(task, completed=done),
            _tell,
        )
    report.result().write_report(findings, out)
    failed = sum(bool(one.error) for one in findings)
    print(f"{len(inputs) - failed} of {len(inputs)} analysed: see {out / PAGE} and {out / SUMMARY}")
    if failed:
        raise typer.Exit(1)


def _tell(one: Findings) -> None:
    if one.error:
        print(f"{one.input.name}: error: {one.error}", file=sys.stderr)
        return
    forms = _FRACTION if one.input.kind is InputKind.RECORDING else _STUDY
    known = [(form, one.columns[n]) for n, form in forms.items() if one.columns.get(n) is not None]
    figures = ", ".join(form.format(number_text(value)) for form, value in known)
    print(f"{one.input.name}: {figures}", *one.notes, sep="\n  ", flush=True)
