"""A time of day as a user types it."""

import re
import time
from datetime import datetime, timedelta, tzinfo

from dateutil import parser

from sonolock.core.errors import InvalidInputError

_EXAMPLES = "14:03, 14:03:20, 14:03Z or 2030-01-31 14:03+01:00"
_YEAR_FIRST = re.compile(r"(?<![\d+-])\d{4}[-/.]\d|\d{8}")
# Two moments that differ in every field, each with a month of 31 days in a leap year.
_PROBES = datetime(2000, 1, 1, 1, 1, 1), datetime(2004, 3, 2, 2, 2, 2)


def parse_span(
    text: str, first_utc_s: float, zone: tzinfo | None = None
) -> tuple[datetime, datetime]:
    """Return the start and end of the minute or second that a text names.

    If it names no zone it is in `zone`, by default this computer's. Without a date it is the first
    such minute or second that ends after `first_utc_s`.
    """
    try:
        return _parse(text, first_utc_s, zone)
    except (parser.ParserError, OverflowError):
        cause = "is not a time"
    except ValueError as error:
        cause = str(error)
    raise InvalidInputError(f"{text!r} {cause}; write it as {_EXAMPLES}")


def _parse(text: str, first_utc_s: float, zone: tzinfo | None) -> tuple[datetime, datetime]:
    # dateutil reads "UTC+1" as POSIX does, as an hour behind UTC. People mean an hour ahead.
    text = re.sub(r"(UTC|GMT) *(?=[+-])", "", text.upper())

    def read(default: datetime, dayfirst: bool = False, yearfirst: bool = False) -> datetime:
        moment = parser.parse(
            text, default=default, tzinfos=_offset_s, dayfirst=dayfirst, yearfirst=yearfirst
        )
        return moment.replace(tzinfo=moment.tzinfo or zone)

    # dateutil fills what is left out from its default, so what is stated is the same under both.
    one, other = map(read, _PROBES)
    fields = "month", "day", "hour", "minute", "second"
    stated = {name for name in fields if getattr(one, name) == getattr(other, name)}
    if not {"hour", "minute"} <= stated:
        raise ValueError("names no hour and minute")
    if ("day" in stated) != ("month" in stated):
        raise ValueError("names only part of a date")

    first = datetime.fromtimestamp(first_utc_s, one.tzinfo)
    midnight = datetime(first.year, first.month, first.day)
    start = read(midnight)
    if not _YEAR_FIRST.search(text):
        for rival in (read(midnight, dayfirst=True), read(midnight, yearfirst=True)):
            if rival != start:
                raise ValueError(f"may mean {start:%d %B %Y} or {rival:%d %B %Y}")
    length = timedelta(seconds=1 if "second" in stated else 60)
    if "day" not in stated and start + length <= first:
        start += timedelta(days=1)
    if start.timestamp() != start.replace(fold=1).timestamp():
        raise ValueError("needs a zone, since the clocks were changed in that hour")
    start = start if start.tzinfo else start.astimezone()
    return start, start + length


def _offset_s(name: str | None, offset_s: int | None) -> int | None:
    """Accept only this computer's zone by name: CST and IST each mean three different zones."""
    if name is None or offset_s == 0:
        return offset_s
    local_s = dict(zip(time.tzname[::-1], (-time.altzone, -time.timezone), strict=True))
    if offset_s is not None or name not in local_s:
        raise ValueError(f"names the zone {name}, which is neither UTC nor this computer's")
    return local_s[name]
