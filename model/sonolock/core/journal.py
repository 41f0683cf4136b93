"""The record, without pixels, of what a session decided and who changed it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sonolock.core.result import HoldReason
from sonolock.core.words import Word

Figures = Mapping[str, float | str]


class EntryKind(Word):
    """What a journal entry is about."""

    GATE = "gate"  # the decision or its reasons changed
    DROPS = "drops"
    EDIT = "edit"  # of landmarks, reference or settings; also opening and arming
    LATCH = "latch"  # the session disarmed itself
    JUMP = "jump"  # an edit would have moved the target
    BREATH_HOLD = "breath_hold"  # one has ended


@dataclass(frozen=True)
class JournalEntry:
    """One event, with the state of the gate after it."""

    kind: EntryKind
    monotonic_s: float  # on the clock of the session's host
    utc_s: float  # since 1970
    epoch: int
    sequence: int  # of the latest result
    revision: int
    beam_on: bool
    reasons: tuple[HoldReason, ...]
    detail: str = ""
    author: str = ""
    figures: Figures = field(default_factory=dict)  # what `detail` says, for programs
