"""Enumerations, which are matched by name."""

from typing import Any, Generic, TypeVar

from sonolock.core.observation import SeedWarning, State
from sonolock.core.result import HoldReason
from sonolock.core.settings import Purpose
from sonolock.core.state import Subject
from sonolock.core.words import Word
from sonolock.v1 import tracking_pb2 as pb

E = TypeVar("E", bound=Word)


class Codes(Generic[E]):
    """One enumeration's numbers on the wire. A member without a number fails on import."""

    def __init__(self, kind: type[E], wire: Any, prefix: str) -> None:
        self.number: dict[E, Any] = {member: wire.Value(prefix + member.name) for member in kind}
        self.member: dict[int, E] = {number: member for member, number in self.number.items()}


STATES = Codes(State, pb.State, "STATE_")
PURPOSES = Codes(Purpose, pb.Purpose, "PURPOSE_")
REASONS = Codes(HoldReason, pb.HoldReason, "HOLD_REASON_")
WARNINGS = Codes(SeedWarning, pb.SeedWarning, "SEED_WARNING_")
SUBJECTS = Codes(Subject, pb.Subject, "SUBJECT_")
