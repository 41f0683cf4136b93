"""A journal as a list of holds, to answer "why did it hold at 14:03?"."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta

from sonolock.core.errors import InvalidInputError
from sonolock.core.journal import JournalEntry
from sonolock.core.result import HoldReason

_MOMENT = re.compile(
    r"(?:(?P<date>\d{4}-\d\d-\d\d)[T ])?(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(\.\d+)?)?"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|[+-]\d\d:?\d\d)?"
)


@dataclass
class Hold:
    """A stretch in which the beam was not allowed, with the journal's entries from it."""

    entries: list[JournalEntry] = field(default_factory=list)
    end_utc_s: float = math.inf  # when the beam came back

    @property
    def start_utc_s(self) -> float:
        return self.entries[0].utc_s

    @property
    def reasons(self) -> list[HoldReason]:
        """In the order in which they first arose."""
        return list(dict.fromkeys(reason for entry in self.entries for reason in entry.reasons))


def find_holds(journal: Iterable[JournalEntry]) -> Iterator[Hold]:
    hold = Hold()
    for entry in journal:
        if not entry.beam_on:
            hold.entries.append(entry)
        elif hold.entries:
            hold.end_utc_s = entry.utc_s
            yield hold
            hold = Hold()
    if hold.entries:
        yield hold


def parse_span(text: str, first_utc_s: float) -> tuple[datetime, datetime]:
    """Return the minute or second that a time names: without a date, the first to end after
    `first_utc_s`; without a zone, in this computer's.
    """
    try:
        parts = _MOMENT.fullmatch(text.strip().upper())
        if parts is None or (parts["half"] and int(parts["hour"]) > 12):
            raise ValueError
        hour = int(parts["hour"])
        hour = hour % 12 + 12 * (parts["half"] == "PM") if parts["half"] else hour
        zone = (parts["zone"] or "").replace("UTC", "Z")
        clock = time.fromisoformat(f"{hour:02}:{parts['minute']}{parts['second'] or ''}{zone}")
        first = datetime.fromtimestamp(first_utc_s, clock.tzinfo)
        day = datetime.fromisoformat(parts["date"]) if parts["date"] else first
    except ValueError:
        raise InvalidInputError(
            f"{text!r} is not a time; write it as 14:03, 14:03:20, 14:03Z or 2030-01-31T14:03+01:00"
        ) from None
    start = datetime.combine(day, clock)
    length = timedelta(seconds=1 if parts["second"] else 60)
    if not parts["date"] and start + length <= first:
        start += timedelta(days=1)
    start = start if start.tzinfo else start.astimezone()
    return start, start + length
