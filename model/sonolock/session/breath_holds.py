"""A session's breath-holds, as the gate's rule and the journal need them."""

from typing import NamedTuple

from sonolock.core.journal import Figures
from sonolock.core.settings import SessionSettings
from sonolock.motion.rule import Findings
from sonolock.motion.steadiness import Ended, Ending, Steadiness

_ENDINGS = {
    Ending.MOVED: "the target moved",
    Ending.UNSEEN: "the target was unknown",
    Ending.DISARMED: "the session was disarmed",
}


class Account(NamedTuple):
    """A finished breath-hold, for people and for programs."""

    words: str
    figures: Figures


class BreathHolds:
    """`beam_on_s` is always the gate's count for the whole session."""

    def __init__(self, settings: SessionSettings) -> None:
        self._steadiness = Steadiness(settings.steady_s, settings.steady_mm)
        self._is_under_way = False
        self._ended: Ended | None = None
        self._beam_before_s = 0.0

    def follow(self, findings: Findings, is_trusted: bool) -> None:
        """Add to a frame's findings the breath-hold that it shows, if it shows one."""
        if findings.captured_at_s is None:
            return
        target = findings.target if is_trusted else None
        move_mm = (target.room_mm or target.image_mm) if target else None
        self._ended = self._steadiness.update(findings.captured_at_s, move_mm)
        breath_hold = self._steadiness.breath_hold
        self._is_under_way = breath_hold is not None
        findings.breath_hold = breath_hold if target else None

    def restart(self, settings: SessionSettings) -> None:
        """After an edit the target may be measured from another zero, or by other settings."""
        self._ended, self._is_under_way = self._steadiness.end(Ending.DISARMED), False
        self._steadiness = Steadiness(settings.steady_s, settings.steady_mm)

    def settle(self, beam_on_s: float) -> Account | None:
        """Call this once the gate has decided. Return the breath-hold that has just ended."""
        ended, self._ended = self._ended, None
        account = _account(ended, beam_on_s - self._beam_before_s) if ended else None
        if not self._is_under_way:
            self._beam_before_s = beam_on_s
        return account


def _account(ended: Ended, beam_on_s: float) -> Account:
    held = ended.breath_hold
    level = ", ".join(f"{mm:+z.1f}" for mm in held.level_mm)
    words = (
        f"held for {held.length_s:.1f} s at ({level}) mm, stability {held.stability_mm:.2f} mm, "
        f"drift {held.drift_mm:.2f} mm, beam on for {beam_on_s:.1f} s, "
        f"until {_ENDINGS[ended.ending]}"
    )
    figures: Figures = {
        "length_s": held.length_s,
        **{f"level_{axis}_mm": mm for axis, mm in zip("xyz", held.level_mm, strict=False)},
        "stability_mm": held.stability_mm,
        "drift_mm": held.drift_mm,
        "beam_on_s": beam_on_s,
        "ending": ended.ending.value,
    }
    return Account(words, figures)
