"""A fraction's breath-holds, from its journal."""

from collections.abc import Sequence

import numpy as np

from sonolock.analysis.files import Row, axes
from sonolock.analysis.recorded import Recorded, when
from sonolock.core.journal import EntryKind, JournalEntry
from sonolock.server.recording import Recording

COLUMNS = [
    *("time_s", "time", "length_s", *axes("level_{}_mm")),
    *("stability_mm", "drift_mm", "beam_on_s", "ending"),
]
SUMMARY_COLUMNS = ["breath_holds", "breath_hold_s", "stability_mm", "reproducibility_mm"]


def list_breath_holds(
    recording: Recording, journal: Sequence[JournalEntry], recorded: Recorded
) -> list[Row]:
    """Return each one, at the time when the session saw that it had ended."""
    unseen: Row = {}
    if recorded.unseen_axis is not None:  # a zero there is no measurement
        unseen[axes("level_{}_mm")[recorded.unseen_axis]] = None
    return [
        when(recording, entry.monotonic_s) | dict(entry.figures) | unseen
        for entry in journal
        if entry.kind is EntryKind.BREATH_HOLD
    ]


def sum_up(breath_holds: Sequence[Row], recorded: Recorded) -> Row:
    """Describe those that had beam. The others were practice, set-up or at the wrong level."""
    treated = [row for row in breath_holds if row["beam_on_s"]]
    if not treated:
        return {"breath_holds": 0} if breath_holds else {}
    lengths_s, stabilities_mm, ends_s, *levels_mm = np.array(
        [
            [row.get(name) or 0 for row in treated]
            for name in ("length_s", "stability_mm", "time_s", *axes("level_{}_mm"))
        ],
        float,
    )
    # Levels can be compared only if they were measured from the same zero.
    references = np.interp(ends_s - lengths_s / 2, recorded.target.times_s, recorded.references)
    points_mm = np.transpose(levels_mm)
    farthest_mm = [
        np.linalg.norm(earlier_mm - points_mm[n], axis=1).max()
        for n in range(len(treated))
        if len(earlier_mm := points_mm[:n][references[:n] == references[n]])
    ]
    figures = len(treated), lengths_s.mean(), stabilities_mm.max(), max(farthest_mm, default=None)
    return dict(zip(SUMMARY_COLUMNS, figures, strict=True))
