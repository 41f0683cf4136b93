"""What happened in one recorded fraction."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from sonolock.analysis.beam import Beam
from sonolock.analysis.breath_holds import list_breath_holds, sum_up
from sonolock.analysis.breathing import Breathing, find_breathing
from sonolock.analysis.files import Row, axes, by_axis
from sonolock.analysis.motion import Motion, range_mm
from sonolock.analysis.recorded import Recorded, when
from sonolock.analysis.tracks import Flags
from sonolock.core.journal import EntryKind, JournalEntry
from sonolock.server.recording import Recording


@dataclass(frozen=True, eq=False)
class Fraction:
    """Everything here holds only for the time that the recording covers."""

    recording: Recording
    recorded: Recorded

    @cached_property
    def journal(self) -> list[JournalEntry]:
        return list(self.recording.journal())

    @cached_property
    def beam(self) -> Beam:
        return Beam(self.journal, self.recording.coverage)

    @cached_property
    def treated(self) -> Flags:
        """The frames that were captured while the beam was on.

        These include the frame that ends each stretch of beam, which is the farthest out. One that
        was answered after an edit may be measured from another reference, and is left out.
        """
        return self.beam.was_on(self.recorded.target.times_s) & self.recorded.is_armed

    @cached_property
    def steady(self) -> Motion:
        """The longest stretch with one reference. Zeroing again would hide a drift."""
        target, references = self.recorded.target, self.recorded.references
        longest = np.bincount(references[target.seen], minlength=1).argmax()
        return target.part(references == longest)

    @cached_property
    def breathing(self) -> Breathing | None:
        return find_breathing(self.steady) if self.steady.seen.sum() > 1 else None

    @cached_property
    def breath_holds(self) -> list[Row]:
        return list_breath_holds(self.recording, self.journal, self.recorded)

    def columns(self) -> Row:
        coverage, beam, target = self.recording.coverage, self.beam, self.recorded.target
        opened = datetime.fromtimestamp(coverage.start_utc_s).astimezone()
        row: Row = {
            "session": self.recording.header.session_id,
            "opened": opened.isoformat(" ", "seconds"),
            "complete": coverage.is_complete,
            "duration_s": coverage.end_utc_s - coverage.start_utc_s,
            "frames": len(target.times_s),
            "armed_s": beam.armed_s,
            "beam_on_s": beam.on_s,
            "duty_percent": 100 * beam.on_s / beam.armed_s if beam.armed_s else None,
            "holds": len(beam.holds()),
            "edits": sum(entry.kind is EntryKind.EDIT for entry in self.journal),
        }
        row |= sum_up(self.breath_holds, self.recorded)
        if self.breathing:
            row["axes"] = "room" if self.recorded.in_room else "image"
            row["available_percent"] = target.part(target.seen.cumsum() > 0).available_percent
            row |= {"range_mm": range_mm(self.steady.moves_mm), **self.breathing.columns()}
        if len(treated_mm := target.moves_mm[self.treated & target.seen]):
            distances_mm = np.linalg.norm(treated_mm, axis=1)
            row["residual_mm"] = range_mm(treated_mm)
            row["distance_p95_mm"] = np.percentile(distances_mm, 95)
            row["distance_max_mm"] = distances_mm.max()
            row |= by_axis("offset_{}_mm", treated_mm.mean(axis=0))
        if (unseen := self.recorded.unseen_axis) is not None:  # a zero there is no measurement
            row |= dict.fromkeys((axes("offset_{}_mm")[unseen], axes("drift_{}_mm")[unseen]))
        return row

    def notes(self) -> list[str]:
        coverage, target = self.recording.coverage, self.recorded.target
        notes = [] if coverage.is_complete else [coverage.describe_end()]
        if not self.beam.on_s:
            notes.append("The beam was never on." if self.beam.armed_s else "It was never armed.")
        if unknown := int((self.treated & ~target.seen).sum()):
            notes.append(
                f"The residual motion leaves out {unknown} of the {self.treated.sum()} frames that "
                "were captured with the beam on, in which the target is unknown."
            )
        if not self.breathing:
            notes.append("The target was never located, which takes a reference and its landmarks.")
            return notes
        if (unseen := self.recorded.unseen_axis) is not None:
            notes.append(
                f"Motion through the image's plane, mostly along room {'XYZ'[unseen]}, is unknown "
                "and in none of the figures."
            )
        if self.steady.seen.sum() < target.seen.sum():
            notes.append(
                "The reference or the calibration was changed. Drift and breathing are those from "
                f"{self.steady.times_s[0]:.0f} to {self.steady.times_s[-1]:.0f} s alone."
            )
        return notes + self.breathing.notes()

    def entries(self) -> list[Row]:
        """Return the journal in order, with the refused requests as one more kind of entry."""
        rows: list[Row] = [
            when(self.recording, entry.monotonic_s)
            | {"kind": entry.kind, "author": entry.author, "detail": entry.detail}
            | {"beam_on": entry.beam_on, "reasons": " ".join(entry.reasons)}
            for entry in self.journal
        ]
        return sorted(rows + self.recorded.refusals, key=lambda row: float(row["time_s"] or 0))
