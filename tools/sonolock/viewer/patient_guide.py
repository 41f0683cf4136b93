"""What a patient is shown of a breath-hold: a bar, the band that it should reach, and a count."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Window
from sonolock.core.state import Status
from sonolock.motion.rule import BREATHING

# With any other reason the target may be elsewhere. A patient practises while it is disarmed.
_SHOWN_WITH = BREATHING | {HoldReason.DISARMED, HoldReason.DWELL}
BAND = 0.6, 0.8  # as shares of the bar's full height
_OPEN_BAND_MM = 6.0  # sets the scale where the window has only one limit
LET_GO_MM = 3.0  # a patient who is this far from the window is no longer trying to hold
_BLANK_S = 2.0  # After this long without a bar, the patient has been told to breathe.


class Axis(NamedTuple):
    """One of the window's axes, and the sign of the motion that raises the bar."""

    number: int
    sign: int

    @classmethod
    def parse(cls, text: str) -> "Axis":
        name = text.strip().lower()
        if name not in [f"{sign}{axis}" for sign in "+-" for axis in "xyz"]:
            raise InvalidInputError(f"--inhale takes a sign and an axis, such as +y, not {text!r}")
        return cls("xyz".index(name[1]), 1 if name[0] == "+" else -1)


@dataclass(frozen=True)
class Cue:
    """Heights are shares of the bar's full height."""

    height: float
    band: tuple[float, float]
    is_inside: bool  # on every axis, as the gate judges it
    left_s: int | None  # of the breath-hold that is asked for; None between breath-holds


class Guide:
    """Follows one patient. It reads no clock.

    The image does not say which way is inhale, and coaching upsets the breath's phase. So unless
    an axis is given, the bar rises from where the patient breathes freely towards the window.
    """

    def __init__(self, hold_s: float, axis: Axis | None = None) -> None:
        self._hold_s, self._given, self._axis = hold_s, axis, axis
        self._epoch, self._set_up = 0, object()
        self._away_mm: dict[Axis, float] = defaultdict(float)  # summed over free breathing
        self._began_s: float | None = None
        self._shown_at_s = -math.inf

    def follow(self, result: Result, status: Status, now_s: float) -> Cue | None:
        """Return what to show for a result, or None if that is nothing."""
        window, target = status.settings.window, result.target
        if (result.epoch, result.revision) != (status.epoch, status.revision):
            return None  # The window may no longer be this one.
        self._note_set_up(status)
        if not (window and target and _SHOWN_WITH.issuperset(result.reasons)):
            return None
        if now_s - self._shown_at_s > _BLANK_S:
            self._began_s = None
        self._shown_at_s = now_s
        move_mm = target.room_mm or target.image_mm
        is_inside = HoldReason.OUT_OF_WINDOW not in result.reasons
        if away_mm := _away_mm(move_mm, window):
            self._began_s = None
            for axis, mm in away_mm.items():
                self._away_mm[axis] += mm
            self._axis = self._given or max(self._away_mm, key=self._away_mm.__getitem__)
        elif is_inside and self._began_s is None:
            self._began_s = now_s
        if self._axis is None or self._axis.number >= len(move_mm):
            return None
        number, sign = self._axis
        low_mm, high_mm = sorted((sign * window.low_mm[number], sign * window.high_mm[number]))
        # The gate narrows the window by the error bound, and so the band must too.
        low_mm, high_mm = low_mm + target.error_bound_mm, high_mm - target.error_bound_mm
        if not low_mm < high_mm or (math.isinf(low_mm) and math.isinf(high_mm)):
            return None
        band = 0.0 if math.isinf(low_mm) else BAND[0], 1.0 if math.isinf(high_mm) else BAND[1]
        height = _height(sign * move_mm[number], low_mm, high_mm)
        return Cue(height, band, is_inside, self._left_s(result, now_s))

    def _note_set_up(self, status: Status) -> None:
        set_up = status.settings.calibration, status.reference, status.settings.window
        if status.epoch != self._epoch:  # It may be another patient.
            self._axis, self._began_s = self._given, None
        if (status.epoch, set_up) != (self._epoch, self._set_up):
            self._away_mm.clear()
        self._epoch, self._set_up = status.epoch, set_up

    def _left_s(self, result: Result, now_s: float) -> int | None:
        """A slip out of the band does not start the count again: the breath is still being held."""
        if self._began_s is None:
            return None
        if result.breath_hold:  # It may have begun before this display did.
            self._began_s = min(self._began_s, now_s - result.breath_hold.length_s)
        return max(0, math.ceil(self._hold_s - (now_s - self._began_s)))


def _away_mm(move_mm: Vector, window: Window) -> dict[Axis, float]:
    """Return each way in which the target is well short of the window, and by how much."""
    short_mm = {}
    for number, mm in enumerate(move_mm):
        short_mm[Axis(number, 1)] = window.low_mm[number] - mm
        short_mm[Axis(number, -1)] = mm - window.high_mm[number]
    return {axis: mm for axis, mm in short_mm.items() if mm > LET_GO_MM}


def _height(mm: float, low_mm: float, high_mm: float) -> float:
    """The scale is even in the band and shrinks away from it, so that any breath fits."""
    if math.isinf(low_mm):
        low_mm = high_mm - _OPEN_BAND_MM
    elif math.isinf(high_mm):
        high_mm = low_mm + _OPEN_BAND_MM
    bottom, top = BAND
    even = bottom + (top - bottom) * (mm - low_mm) / (high_mm - low_mm)
    if even < bottom:
        return bottom * math.exp((even - bottom) / bottom)
    return even if even <= top else 1 - (1 - top) * math.exp((top - even) / (1 - top))
