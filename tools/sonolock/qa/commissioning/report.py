"""The report, as JSON and as a page that needs no other file."""

import base64
import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import jinja2
import numpy as np

from sonolock.core.files import replacing
from sonolock.qa.commissioning.outcome import Check, FrameCount, Outcome, Panel
from sonolock.qa.commissioning.plots import draw
from sonolock.qa.commissioning.provenance import Provenance
from sonolock.qa.commissioning.settings import Protocol, Tolerances
from sonolock.wire.info import ServerInfo

VERSION = 1
_DECIMALS = {"mm": 2, "%": 1, "ms": 0, "deg": 0, "times": 1}
TITLES = {
    "full": "Commissioning report",
    "quick": "Daily QA report",
    "partial": "Partial QA report",
    "physical": "Physical phantom report",
}


@dataclass(frozen=True)
class Report:
    """One run."""

    form: str  # a key of TITLES
    started_at: datetime
    duration_s: float
    subject: str  # the server's address, or the recording's name
    server: ServerInfo
    protocol: Protocol
    outcomes: Sequence[Outcome]
    notes: Sequence[str] = ()
    recording: Provenance | None = None  # of a physical phantom

    @property
    def frames(self) -> FrameCount:
        """The frames of all the tests together."""
        counts = [outcome.frames for outcome in self.outcomes if outcome.frames]
        delivered, due = sum(c.delivered for c in counts), sum(c.due for c in counts)
        return FrameCount(delivered, due, self.protocol.fps)

    @property
    def passed(self) -> bool:
        return bool(self.outcomes) and all(outcome.passed for outcome in self.outcomes)


def write_report(report: Report, page: Path) -> None:
    """Write the page, and beside it the JSON, whose hash the page quotes."""
    tool = version("sonolock")
    plain = {"version": VERSION, "tool_version": tool} | _fields(report)
    data = json.dumps(plain, allow_nan=False).encode()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"value": value_text, "limit": limit_text, "picture": _picture}
    html = environment.get_template("report.html.j2").render(
        report=report,
        title=TITLES[report.form],
        tool=tool,
        tolerances=asdict(report.protocol.tolerances),
        defaults=asdict(Tolerances()),
        digest=hashlib.sha256(data).hexdigest(),
    )
    with replacing(page) as new_page, replacing(page.with_suffix(".json")) as new_data:
        new_page.write_text(html, "utf-8", "replace")
        new_data.write_bytes(data)


def value_text(check: Check) -> str:
    """Add decimals until the value as it is shown would get the verdict that it got."""
    if math.isnan(check.value):
        return "not measured"
    if check.unit == "yes":
        return "yes" if check.value else "no"
    sign = "+" if check.low == -check.high != -math.inf else ""
    digits = _DECIMALS[check.unit]
    while replace(check, value=round(float(check.value), digits)).passed != check.passed:
        digits += 1
    return f"{check.value:{sign}z.{digits}f} {check.unit}"


def limit_text(check: Check) -> str:
    if check.passed is None:
        return ""
    if check.unit == "yes":
        return "yes"
    if check.low == -check.high:
        return f"±{check.high:.12g} {check.unit}"
    if math.isinf(check.low):
        return f"≤ {check.high:.12g} {check.unit}"
    if math.isinf(check.high):
        return f"≥ {check.low:.12g} {check.unit}"
    return f"{check.low:.12g} to {check.high:.12g} {check.unit}"


def _picture(panels: Sequence[Panel]) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(draw(panels)).decode()


def _fields(record: object) -> dict[str, object]:
    assert is_dataclass(record)
    verdict = ["passed"] if hasattr(record, "passed") else []
    names = [*verdict, *(field.name for field in fields(record))]
    return {name: _plain(getattr(record, name)) for name in names}


def _plain(value: object) -> object:
    """JSON has no NaN or infinity: a missing value and an open limit are both null."""
    if is_dataclass(value):
        return _fields(value)
    if isinstance(value, np.ndarray):
        value = value.round(4)  # only plotted series: a rounded check could belie its verdict
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
