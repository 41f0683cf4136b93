"""What the summary and the page need to know of one input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sonolock.analysis.files import Row
from sonolock.analysis.inputs import DETAILS, Input
from sonolock.analysis.windows import Trial

FIGURE = "figure"


@dataclass(frozen=True)
class Findings:
    """Of one input. With an error, there is nothing else."""

    input: Input
    error: str = ""
    columns: Row = field(default_factory=dict)  # of the summary
    notes: Sequence[str] = ()
    landmarks: Sequence[Row] = ()
    windows: Sequence[Trial] = ()
    reasons: Sequence[Row] = ()
    breath_holds: Sequence[Row] = ()
    entries: Mapping[str, Sequence[Row]] = field(default_factory=dict)  # the journal's, by kind
    provenance: Mapping[str, str] = field(default_factory=dict)
    opened_utc_s: float = 0.0


def folder_of(one: Input, out: Path) -> Path:
    return out / DETAILS / one.name
