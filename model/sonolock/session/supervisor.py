"""Keeps the gate in step with time, numbers the results, and writes the journal."""

import math
from collections.abc import Callable
from dataclasses import replace

from sonolock.core.journal import EntryKind, Figures, JournalEntry
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import SILENT_PERIODS, Purpose, SessionSettings
from sonolock.core.state import Change, Subject
from sonolock.motion.gate import Gate
from sonolock.motion.rule import ADVICE, TRUSTED, Findings, Freshness, SetUp, reasons_to_hold
from sonolock.session.breath_holds import BreathHolds
from sonolock.session.estimator import Estimate

Journal = Callable[[JournalEntry], None]
DROPS_EVERY_S = 1.0  # under overload, drops are summed so that they do not flood the journal
LATEST_CHANGES = 31
FIRST_REVISIONS = 1_000_000  # few enough digits for an operator to type


class GateSupervisor:
    """Whatever falls due between events is applied at its own time, however late it is noticed."""

    def __init__(
        self, settings: SessionSettings, epoch: int, utc_offset_s: float, journal: Journal | None
    ) -> None:
        self.settings, self.epoch = settings, epoch
        self.gate = Gate()
        # A session that takes over another's id must not accept an Arm meant for that one.
        self.revision = epoch % FIRST_REVISIONS
        self.jump_mm = 0.0
        self.changes: tuple[Change, ...] = ()
        self.set_up = SetUp()
        self._live = settings.purpose is Purpose.LIVE
        self._findings = Findings()
        self._breath_holds = BreathHolds(settings)
        self._freshness = Freshness(is_silent=self._live)
        self._silent_at_s = self._stale_at_s = math.inf  # unless a frame comes first
        self._journal, self._utc_offset_s = journal, utc_offset_s
        self._sequence = self._dropped = self._drops_noted = 0
        self._drops_noted_at_s = -math.inf
        self._noted = self.gate.reasons
        self._told = self.gate.reasons, self.revision

    @property
    def deadline_s(self) -> float:
        gate = self.gate
        return min(gate.latches_at_s, gate.tolerated_until_s, self._silent_at_s, self._stale_at_s)

    @property
    def has_news(self) -> bool:
        return self._told != (self.gate.reasons, self.revision)

    @property
    def is_blind(self) -> bool:
        """Whether no frame is being tracked, so that the last positions may be of any age."""
        return self._freshness.is_silent or self._findings.refusal is not None

    def catch_up(self, now_s: float) -> None:
        """Apply what has fallen due."""
        while (due_s := self.deadline_s) <= now_s:
            if self._silent_at_s <= due_s:
                self._silent_at_s = math.inf
                self._freshness = Freshness(True, self._freshness.is_stale)
            if self._stale_at_s <= due_s:
                self._stale_at_s = math.inf
                self._freshness = Freshness(self._freshness.is_silent, True)
            if self.gate.latches_at_s <= due_s:
                self.latch(f"a fault lasted {self.settings.latch_after_s:g} s", due_s)
            else:
                self._decide(due_s)

    def judge(self, findings: Findings, age_s: float, now_s: float, detail: str) -> None:
        """Decide on a frame that is `age_s` old now."""
        self._findings = findings
        if self._live:
            settings = self.settings
            is_stale = not age_s < settings.max_age_s
            self._freshness = Freshness(is_stale=is_stale)
            self._silent_at_s = now_s + SILENT_PERIODS * settings.frame_period_s
            self._stale_at_s = math.inf if is_stale else now_s + settings.max_age_s - age_s
        if self.settings.breath_hold:
            self._breath_holds.follow(findings, self._reasons() <= TRUSTED)
        self._decide(now_s, detail)
        self._note_breath_hold(now_s)

    def latch(
        self,
        why: str,
        now_s: float,
        kind: EntryKind = EntryKind.LATCH,
        by: str = "",
        subject: Subject = Subject.ARMING,
        brief: str = "",
    ) -> None:
        """Disarm, and void any Arm that was prepared before.

        An operator is told `brief`, where the journal's `why` holds more than a person can read.
        """
        self.revision += 1
        change = Change(self.revision, subject, brief or why, by, self.gate.reasons)
        first, *later = (*self.changes, change)
        self.changes = (first, *later[-LATEST_CHANGES:])
        self._breath_holds.restart(self.settings)
        self._findings = replace(self._findings, breath_hold=None)
        self.gate.set_armed(False, now_s)
        self.gate.decide(self._reasons(), now_s, self.settings)
        self.note(kind, why, now_s, by)
        self._note_gate(now_s)
        self._note_breath_hold(now_s)

    def arm(self, now_s: float, author: str) -> None:
        if not self.gate.armed:
            self.jump_mm, self.changes = 0.0, ()
            self.gate.set_armed(True, now_s)
            if reasons := self._reasons():  # only a frame can turn the beam on
                self.gate.decide(reasons, now_s, self.settings)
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
        estimate: Estimate,
        now_s: float,
        captured_at_s: float | None = None,
        age_s: float = 0.0,
        detail: str = "",
    ) -> Result:
        """Issue the next result, which is valid until the gate could next change by itself."""
        gate = self.gate
        self._sequence += 1
        self._told = gate.reasons, self.revision
        lapse_s = min(self._silent_at_s, self._stale_at_s)
        if lapse_s == math.inf:  # no frame is current
            lapse_s = now_s
        return Result(
            beam_on=gate.beam_on,
            reasons=gate.reasons,
            detail=detail or self._advice(),
            purpose=self.settings.purpose,
            epoch=self.epoch,
            sequence=self._sequence,
            revision=self.revision,
            captured_at_s=captured_at_s,
            age_s=age_s,
            valid_for_s=max(0.0, min(lapse_s, gate.tolerated_until_s) - now_s),
            landmarks=estimate.landmarks,
            target=estimate.findings.target,
            predicted_target=estimate.findings.predicted_target,
            plane_normal=estimate.plane_normal,
            jump_mm=self.jump_mm,
            dropped=self._dropped,
            velocity_mm_s=estimate.breath.velocity_mm_s,
            breath_phase=estimate.breath.phase,
            from_plan=estimate.comparison,
            breath_hold=estimate.findings.breath_hold,
        )

    def note(
        self,
        kind: EntryKind,
        detail: str,
        now_s: float,
        author: str = "",
        figures: Figures | None = None,
    ) -> None:
        if self._journal:
            times_s = now_s, now_s + self._utc_offset_s
            numbers = self.epoch, self._sequence, self.revision
            decision = self.gate.beam_on, self.gate.reasons
            self._journal(
                JournalEntry(kind, *times_s, *numbers, *decision, detail, author, figures or {})
            )

    def _advice(self) -> str:
        reasons = self.gate.reasons
        return (
            next((words for reason, words in ADVICE.items() if reason in reasons), "")
            if reasons
            else ""
        )

    def _reasons(self) -> frozenset[HoldReason]:
        return reasons_to_hold(self.settings, self.set_up, self._findings, self._freshness)

    def _decide(self, now_s: float, detail: str = "") -> None:
        self.gate.decide(self._reasons(), now_s, self.settings)
        self._note_gate(now_s, detail)

    def _note_breath_hold(self, now_s: float) -> None:
        if account := self._breath_holds.settle(self.gate.beam_on_s):
            self.note(EntryKind.BREATH_HOLD, account.words, now_s, figures=account.figures)

    def _note_gate(self, now_s: float, detail: str = "") -> None:
        if self.gate.reasons != self._noted:
            self._noted = self.gate.reasons
            self.note(EntryKind.GATE, detail or self._advice(), now_s)
