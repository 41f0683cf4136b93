"""Keeps the gate in step with time, numbers the results, and writes the journal."""

import math
from collections.abc import Callable, Set

from sonolock.core.journal import EntryKind, JournalEntry
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import SILENT_PERIODS, Purpose, SessionSettings
from sonolock.motion.gate import Gate
from sonolock.session.locator import Located

Journal = Callable[[JournalEntry], None]
DROPS_EVERY_S = 1.0  # under overload, drops are summed so that they do not flood the journal
FIRST_REVISIONS = 1_000_000  # few enough digits for an operator to type
_BLINDING = {
    HoldReason.SILENCE,
    HoldReason.TIME_WENT_BACK,
    HoldReason.TIME_LEAPT_AHEAD,
    HoldReason.BAD_FRAME,
    HoldReason.TRACKER_FAULT,
}


class Warden:
    """Whatever falls due between events is applied at its own time, however late it is noticed."""

    def __init__(
        self, settings: SessionSettings, epoch: int, utc_offset_s: float, journal: Journal | None
    ) -> None:
        self.settings, self.epoch = settings, epoch
        self.gate = Gate()
        # A session that takes over another's id must not accept an Arm meant for that one.
        self.revision = epoch % FIRST_REVISIONS
        self.jump_mm = 0.0
        self.standing: Set[HoldReason] = set()  # what is wrong with the set-up, whatever the frame
        self._live = settings.purpose is Purpose.LIVE
        self._findings: Set[HoldReason] = {HoldReason.SILENCE} if self._live else set()
        self._lapses_s: dict[HoldReason, float] = {}  # when each sets in, unless a frame comes
        self._journal, self._utc_offset_s = journal, utc_offset_s
        self._sequence = self._dropped = self._drops_noted = 0
        self._drops_noted_at_s = -math.inf
        self._noted = self.gate.reasons
        self._told = self.gate.reasons, self.revision

    @property
    def deadline_s(self) -> float:
        gate = self.gate
        return min(gate.latches_at_s, gate.tolerated_until_s, *self._lapses_s.values())

    @property
    def has_news(self) -> bool:
        return self._told != (self.gate.reasons, self.revision)

    @property
    def is_blind(self) -> bool:
        """Whether no frame is being tracked, so that the last positions may be of any age."""
        return not _BLINDING.isdisjoint(self._findings)

    def catch_up(self, now_s: float) -> None:
        """Apply what has fallen due."""
        while (due_s := self.deadline_s) <= now_s:
            lapsed = {reason for reason, at_s in self._lapses_s.items() if at_s <= due_s}
            self._lapses_s = {r: s for r, s in self._lapses_s.items() if r not in lapsed}
            self._findings = self._findings | lapsed
            if self.gate.latches_at_s <= due_s:
                self.latch(f"a fault lasted {self.settings.latch_after_s:g} s", due_s)
            else:
                self._decide(due_s)

    def judge(self, findings: Set[HoldReason], age_s: float, now_s: float, detail: str) -> None:
        """Decide on a frame that is `age_s` old now."""
        self._findings = findings
        if self._live:
            settings = self.settings
            self._lapses_s = {HoldReason.SILENCE: now_s + SILENT_PERIODS * settings.frame_period_s}
            if age_s < settings.max_age_s:
                self._lapses_s[HoldReason.STALE_FRAME] = now_s + settings.max_age_s - age_s
            else:
                self._findings = findings | {HoldReason.STALE_FRAME}
        self._decide(now_s, detail)

    def latch(
        self, why: str, now_s: float, kind: EntryKind = EntryKind.LATCH, by: str = ""
    ) -> None:
        """Disarm, and void any Arm that was prepared before."""
        self.revision += 1
        self.gate.set_armed(False, now_s)
        self.gate.decide(self._findings | self.standing, now_s, self.settings)
        self.note(kind, why, now_s, by)
        self._note_gate(now_s)

    def arm(self, now_s: float, author: str) -> None:
        if not self.gate.armed:
            self.jump_mm = 0.0
            self.gate.set_armed(True, now_s)
            if findings := self._findings | self.standing:  # only a frame can turn the beam on
                self.gate.decide(findings, now_s, self.settings)
        self.note(EntryKind.EDIT, "armed", now_s, author)
        self._note_gate(now_s)

    def report_jump(self, jump_mm: float, what: str, now_s: float) -> None:
        self.jump_mm = max(self.jump_mm, jump_mm)
        self.note(EntryKind.JUMP, f"{what}: {jump_mm:.2f} mm", now_s)

    def count_drops(self, dropped: int, now_s: float, flush: bool = False) -> None:
        self._dropped += dropped
        new = self._dropped - self._drops_noted
        if new and (flush or now_s - self._drops_noted_at_s >= DROPS_EVERY_S):
            self._drops_noted, self._drops_noted_at_s = self._dropped, now_s
            self.note(EntryKind.DROPS, f"{new} dropped, {self._dropped} in all", now_s)

    def result(
        self,
        located: Located,
        now_s: float,
        captured_at_s: float | None = None,
        age_s: float = 0.0,
        detail: str = "",
    ) -> Result:
        """Issue the next result, which is valid until the gate could next change by itself."""
        gate = self.gate
        self._sequence += 1
        self._told = gate.reasons, self.revision
        lapse_s = min(self._lapses_s.values(), default=now_s)
        return Result(
            beam_on=gate.beam_on,
            reasons=gate.reasons,
            detail=detail,
            purpose=self.settings.purpose,
            epoch=self.epoch,
            sequence=self._sequence,
            revision=self.revision,
            captured_at_s=captured_at_s,
            age_s=age_s,
            valid_for_s=max(0.0, min(lapse_s, gate.tolerated_until_s) - now_s),
            landmarks=located.landmarks,
            target=located.target,
            predicted_target=located.predicted_target,
            plane_normal=located.plane_normal,
            jump_mm=self.jump_mm,
            dropped=self._dropped,
        )

    def note(self, kind: EntryKind, detail: str, now_s: float, author: str = "") -> None:
        if self._journal:
            times_s = now_s, now_s + self._utc_offset_s
            numbers = self.epoch, self._sequence, self.revision
            decision = self.gate.beam_on, self.gate.reasons
            self._journal(JournalEntry(kind, *times_s, *numbers, *decision, detail, author))

    def _decide(self, now_s: float, detail: str = "") -> None:
        self.gate.decide(self._findings | self.standing, now_s, self.settings)
        self._note_gate(now_s, detail)

    def _note_gate(self, now_s: float, detail: str = "") -> None:
        if self.gate.reasons != self._noted:
            self._noted = self.gate.reasons
            self.note(EntryKind.GATE, detail, now_s)
