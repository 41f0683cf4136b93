"""When a session was armed and its beam on, and why it was held, from its journal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sonolock.analysis.files import Row
from sonolock.analysis.tracks import Flags
from sonolock.core.frame import Floats
from sonolock.core.journal import JournalEntry
from sonolock.core.result import HoldReason
from sonolock.server.holds import gate_periods
from sonolock.server.recording import Coverage


class Beam:
    """The gate's decisions, in seconds from the session's opening to the recording's end.

    The treatment runs from the first arming until the last disarming. Holds are counted only
    within it, since the beam is always held while the patient is set up.
    """

    def __init__(self, journal: Sequence[JournalEntry], coverage: Coverage) -> None:
        self._opened_utc_s = coverage.start_utc_s
        self._end_s = coverage.end_utc_s - coverage.start_utc_s
        edges_s = [*(self.time_s(entry.utc_s) for entry in journal), self._end_s]
        # Each entry gives the state of the gate until the next.
        states = zip(journal, pairwise(edges_s), strict=True)
        armed = [span for entry, span in states if HoldReason.DISARMED not in entry.reasons]
        self.armed_spans_s = _joined(armed)
        self.armed_s = sum((end_s - start_s for start_s, end_s in armed), 0.0)
        self.treatment_s = (armed[0][0], armed[-1][1]) if armed else (0.0, 0.0)
        self._periods = list(gate_periods(journal))
        self.on_spans_s = [
            (self.time_s(period.start_utc_s), self.time_s(period.end_utc_s))
            for period in self._periods
            if period.beam_on
        ]
        self.on_s = sum((end_s - start_s for start_s, end_s in self.on_spans_s), 0.0)

    def time_s(self, utc_s: float) -> float:
        return min(utc_s - self._opened_utc_s, self._end_s)

    def was_on(self, times_s: Floats) -> Flags:
        return (np.searchsorted(np.ravel(self.on_spans_s), times_s, "right") % 2).astype(bool)

    def holds(self) -> list[Row]:
        """Return each hold of the treatment."""
        return [
            {"start_s": start_s, "length_s": end_s - start_s, "reasons": " ".join(seconds)}
            for (start_s, end_s), seconds in self._holds()
        ]

    def holds_by_reason(self) -> list[Row]:
        """Return the longest first. Several reasons may be active at once."""
        counts: Counter[HoldReason] = Counter()
        totals_s: dict[HoldReason, float] = defaultdict(float)
        for _, seconds in self._holds():
            counts.update(seconds.keys())
            for reason, length_s in seconds.items():
                totals_s[reason] += length_s
        return [
            {"reason": reason, "holds": counts[reason], "held_s": totals_s[reason]}
            for reason in sorted(counts, key=lambda reason: -totals_s[reason])
        ]

    def _holds(self) -> list[tuple[tuple[float, float], dict[HoldReason, float]]]:
        """Return each hold's span, and how long each reason was active in it."""
        holds = []
        for period in self._periods:
            times_utc_s = [*(entry.utc_s for entry in period.entries), period.end_utc_s]
            edges_s = np.clip([self.time_s(utc_s) for utc_s in times_utc_s], *self.treatment_s)
            seconds: dict[HoldReason, float] = defaultdict(float)
            for entry, length_s in zip(period.entries, np.diff(edges_s), strict=True):
                for reason in entry.reasons if length_s > 0 else ():
                    seconds[reason] += length_s
            if seconds:
                holds.append(((edges_s[0], edges_s[-1]), seconds))
        return holds


def _joined(spans_s: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    joined: list[tuple[float, float]] = []
    for start_s, end_s in spans_s:
        touches = joined and joined[-1][1] == start_s
        joined.append((joined.pop()[0] if touches else start_s, end_s))
    return joined
