"""A journal as periods in which the beam was held or allowed, to answer "why did it hold then?"."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, pairwise

from sonolock.core.journal import JournalEntry
from sonolock.core.result import HoldReason


@dataclass(frozen=True)
class GatePeriod:
    """A stretch of time with one decision of the gate, and the journal's entries from it."""

    entries: tuple[JournalEntry, ...]
    end_utc_s: float  # when the decision changed; infinite if the journal does not show that

    @property
    def beam_on(self) -> bool:
        return self.entries[0].beam_on

    @property
    def start_utc_s(self) -> float:
        return self.entries[0].utc_s

    @property
    def reasons(self) -> list[HoldReason]:
        """In the order in which they first arose."""
        return list(dict.fromkeys(reason for entry in self.entries for reason in entry.reasons))


def gate_periods(
    journal: Iterable[JournalEntry],
    state: Callable[[JournalEntry], object] = lambda entry: entry.beam_on,
    end_utc_s: float = math.inf,
) -> Iterator[GatePeriod]:
    """Yield a period for each change of `state`. Only the recording knows when the last ends."""
    groups = (tuple(entries) for _, entries in groupby(journal, state))
    for entries, following in pairwise(chain(groups, [()])):
        yield GatePeriod(entries, following[0].utc_s if following else end_utc_s)
