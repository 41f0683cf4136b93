"""A recording's course as the page draws it: the gate over time, and the moments to jump to."""

import asyncio
import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone, tzinfo
from enum import StrEnum
from typing import Any

from aiohttp import web

from sonolock.core.errors import InvalidInputError
from sonolock.core.journal import EntryKind, JournalEntry
from sonolock.core.result import HoldReason
from sonolock.motion.rule import BREATHING
from sonolock.server.holds import GatePeriod, gate_periods
from sonolock.server.recording import Recording
from sonolock.server.times import parse_span

Json = dict[str, Any]

_WHILE_BREATHING = BREATHING | {HoldReason.DWELL}
_ELAPSED = re.compile(r"\+?(\d+(?:\.\d*)?) *s?|\+(?:(\d+):)?(\d+):([0-5]\d(?:\.\d*)?)")


class Gate(StrEnum):
    """What the gate was doing."""

    OPEN = "open"
    BREATHING = "breathing"
    DISARMED = "disarmed"
    FAULT = "fault"  # any other hold of an armed session
    SILENCE = "silence"

    @classmethod
    def after(cls, entry: JournalEntry) -> "Gate":
        if entry.beam_on:
            return cls.OPEN
        if HoldReason.SILENCE in entry.reasons:
            return cls.SILENCE
        if HoldReason.DISARMED in entry.reasons or HoldReason.OFFLINE in entry.reasons:
            return cls.DISARMED
        return cls.BREATHING if _WHILE_BREATHING.issuperset(entry.reasons) else cls.FAULT


_TROUBLES = Gate.FAULT, Gate.SILENCE


class Timeline:
    """Times are in seconds from the session's opening. It reads the index, and no frame."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._opened_at_s = recording, recording.header.opened_at_s
        self._start_utc_s = recording.coverage.start_utc_s
        self._end_s = recording.coverage.end_utc_s - self._start_utc_s

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/timeline", self._send), web.get("/timeline/result", self._find)]

    def describe(self) -> Json:
        """Return when each state of the gate began, and the holds and edits in order."""
        spans: list[tuple[float, Gate]] = []
        moments = list(self._refusals())
        for period in gate_periods(self._recording.journal()):
            runs = list(gate_periods(period.entries, Gate.after, period.end_utc_s))
            spans += [(self._time_s(run.start_utc_s), Gate.after(run.entries[0])) for run in runs]
            moments += [] if period.beam_on else self._holds(period, runs)
            moments += [
                self._moment(entry.monotonic_s, "edit", detail=entry.detail, author=entry.author)
                for entry in period.entries
                if entry.kind not in (EntryKind.GATE, EntryKind.DROPS)
            ]
        moments.sort(key=lambda moment: moment["time_s"])
        times = {"start_utc_s": self._start_utc_s, "end_s": self._end_s}
        return times | {"spans": spans, "moments": moments}

    def result_at(self, typed: str, zone: tzinfo) -> int:
        """Return the result that stood at a time of day, or at a time since the opening."""
        if found := _ELAPSED.fullmatch(typed.strip().replace(",", ".")):
            alone_s, hours, minutes, seconds = (float(part or 0) for part in found.groups())
            start_s = end_s = alone_s + 3600 * hours + 60 * minutes + seconds
        else:
            span = parse_span(typed, self._start_utc_s, zone)
            start_s, end_s = (moment.timestamp() - self._start_utc_s for moment in span)
        # Times are shown to the millisecond, and one that is typed back must find the same result.
        if end_s < 0 or start_s > self._end_s + 0.001:
            first, last = (
                datetime.fromtimestamp(self._start_utc_s + s, zone) for s in (0, self._end_s)
            )
            minutes, seconds = divmod(int(self._end_s), 60)
            raise InvalidInputError(
                f"{typed.strip()} is outside the recording, which runs from {first:%H:%M:%S} to "
                f"{last:%H:%M:%S}, or from +0:00 to +{minutes}:{seconds:02}"
            )
        return self._recording.contents.in_force(self._opened_at_s + start_s + 0.001)

    def _holds(self, hold: GatePeriod, runs: list[GatePeriod]) -> Iterator[Json]:
        """Yield each fault or silence with its own length, after the hold if that had more."""
        gates = [Gate.after(run.entries[0]) for run in runs]
        if HoldReason.DISARMED in hold.entries[0].reasons:  # Waiting for a first frame is usual.
            gates[0] = Gate.DISARMED
        if usual := [gate for gate in gates if gate not in _TROUBLES]:
            yield self._held(hold, usual[0])
        for run, gate in zip(runs, gates, strict=True):
            if gate in _TROUBLES:
                yield self._held(run, gate)

    def _held(self, period: GatePeriod, gate: Gate) -> Json:
        length_s = self._time_s(period.end_utc_s) - self._time_s(period.start_utc_s)
        at_s = period.entries[0].monotonic_s
        return self._moment(at_s, gate, length_s=length_s, reasons=period.reasons)

    def _refusals(self) -> Iterator[Json]:
        for event in self._recording.requests():
            if event.refusal:
                detail = f"refused: {event.refusal}"
                yield self._moment(event.at_s, "edit", detail=detail, author=event.author)

    def _moment(self, at_s: float, kind: str, **more: object) -> Json:
        """`index` is the first result that shows what happened."""
        contents = self._recording.contents
        index = min(contents.first_from(at_s), len(contents.offsets) - 1)
        return {"time_s": at_s - self._opened_at_s, "index": index, "kind": kind, **more}

    def _time_s(self, utc_s: float) -> float:
        return min(utc_s - self._start_utc_s, self._end_s)

    async def _send(self, _: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(self.describe))

    async def _find(self, request: web.Request) -> web.Response:
        """The page shows times in its browser's zone, which may not be this computer's."""
        try:
            zone = timezone(timedelta(minutes=int(request.query.get("east_min", 0))))
        except (ValueError, OverflowError):
            raise InvalidInputError("east_min is no zone's offset from UTC") from None
        return web.json_response({"index": self.result_at(request.query.get("at", ""), zone)})
