"""The summary of all inputs, as a table and as a page that needs no other file."""

import base64
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import jinja2

from sonolock.analysis import breath_holds
from sonolock.analysis.figures import draw_cohort, draw_course
from sonolock.analysis.files import Row, axes, number_text, write_rows
from sonolock.analysis.findings import FIGURE, Findings, folder_of
from sonolock.analysis.inputs import DETAILS, PAGE, SUMMARY, InputKind
from sonolock.core.files import replacing

COLUMNS = [
    *("name", "input", "kind", "status", "duration_s", "frames", "landmarks", "available_percent"),
    *("period_s", "period_sd_s", "breaths", "range_mm", "peak_to_peak_mm"),
    *("amplitude_mm", "amplitude_sd_mm", "drift_mm", "drift_error_mm", "drift_mm_per_min"),
    *(*axes("drift_{}_mm"), *axes("margin_{}_mm"), *axes("axis_{}")),
    *("session", "opened", "complete", "axes", "armed_s", "beam_on_s", "duty_percent", "holds"),
    *("edits", "residual_mm", "distance_p95_mm", "distance_max_mm", *axes("offset_{}_mm")),
    *breath_holds.SUMMARY_COLUMNS,
    *("notes", "error"),
]


def write_report(findings: Sequence[Findings], out: Path) -> None:
    write_rows(out / SUMMARY, COLUMNS, map(_row, findings))
    good = [one for one in findings if not one.error]
    studies = [one for one in good if one.input.kind is not InputKind.RECORDING]
    fractions = [one for one in good if one.input.kind is InputKind.RECORDING]
    fractions.sort(key=lambda one: one.opened_utc_s)
    cohort, course = out / DETAILS / "+windows", out / DETAILS / "+course"  # no input is named so
    for stale in (stem.with_suffix(s) for stem in (cohort, course) for s in (".svg", ".pdf")):
        stale.unlink(missing_ok=True)
    if len(studies) > 1:
        draw_cohort([one.windows for one in studies], cohort)
    if len(fractions) > 1:
        draw_course([one.columns for one in fractions], course)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number_text, "picture": _picture}
    environment.filters["figure"] = lambda one: folder_of(one.input, out) / FIGURE
    page = environment.get_template("report.html.j2").stream(
        studies=studies,
        fractions=fractions,
        failures=[one for one in findings if one.error],
        cohort=cohort,
        course=course,
        tool=version("sonolock"),
        made=datetime.now().astimezone().isoformat(" ", "seconds"),
    )
    with replacing(out / PAGE) as scratch:
        page.dump(str(scratch), "utf-8", "replace")


def _row(one: Findings) -> Row:
    row: Row = {"name": one.input.name, "input": str(one.input.path), "kind": one.input.kind}
    row |= {"status": "failed" if one.error else "ok", "error": one.error}
    return row | one.columns | {"notes": " ".join(one.notes)}


def _picture(stem: Path) -> str:
    data = stem.with_suffix(".svg").read_bytes()
    return "data:image/svg+xml;base64," + base64.b64encode(data).decode()
