"""Results on the receiver's own clock: this is what holds the beam when the server cannot."""

import time
from dataclasses import dataclass, replace

from sonolock.core.result import HoldReason, Landmark, Result
from sonolock.core.settings import Purpose
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.results import decode_result


@dataclass(frozen=True, slots=True)
class Dated:
    """A result, and the earliest time on `time.monotonic()` at which it can have been made."""

    result: Result
    made_at_s: float = 0.0

    @classmethod
    def of(cls, result: pb.Result, echo: pb.Echo) -> "Dated":
        return cls(decode_result(result), min(echo.token_s + echo.elapsed_s, time.monotonic()))

    @property
    def expires_at_s(self) -> float:
        return self.made_at_s + self.result.valid_for_s

    def now(self) -> Result:
        """Return the result with its age and validity counted from this instant."""
        result = self.result
        if result.purpose is Purpose.OFFLINE or not (result.beam_on or result.valid_for_s):
            return result
        since_s = time.monotonic() - self.made_at_s
        left_s = result.valid_for_s - since_s
        result = replace(result, age_s=result.age_s + since_s, valid_for_s=left_s)
        return result if left_s > 0 else result.held(HoldReason.EXPIRED)

    def unanswered(self, reason: HoldReason, detail: str) -> "Dated":
        """Return a hold that knows the landmarks' names and none of their positions."""
        last = self.result
        ended = (HoldReason.SHUTDOWN,) if HoldReason.SHUTDOWN in last.reasons else ()
        return Dated(
            Result(
                reasons=(*ended, reason),
                detail=last.detail if ended else detail,
                purpose=last.purpose,
                epoch=last.epoch,
                sequence=last.sequence,
                revision=last.revision,
                landmarks=dict.fromkeys(last.landmarks, Landmark()),
                dropped=last.dropped,
            )
        )

    def naming(self, landmarks: tuple[str, ...]) -> "Dated":
        """Return this with any of the landmarks that it lacks as lost."""
        seen = dict.fromkeys(landmarks, Landmark()) | dict(self.result.landmarks)
        return Dated(replace(self.result, landmarks=seen), self.made_at_s)


def nothing_yet(purpose: Purpose) -> Dated:
    """Return the hold that stands until the first result."""
    reasons = (HoldReason.DISCONNECTED,)
    return Dated(Result(reasons=reasons, detail="no result has arrived yet", purpose=purpose))
