"""What the Plus toolkit adds to a MetaImage or NRRD header to make it a sequence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.sources.timing import increasing_times


@dataclass(frozen=True)
class PlusSequence:
    """The per-frame facts of a recording."""

    times_s: list[float] | None
    invalid: frozenset[int]
    flipped_axes: tuple[int, ...]  # array axes to reverse, to reach Plus's standard orientation


def is_plus_sequence(fields: Mapping[str, str], last_size: int) -> bool:
    """Whether the last axis counts frames. A volume from Plus may describe its one frame too."""
    prefix = f"Seq_Frame{min(last_size - 1, 1):04d}_"
    return any(key.startswith(prefix) for key in fields)


def read_sequence(path: Path, fields: Mapping[str, str], count: int, axes: int) -> PlusSequence:
    def of_frame(index: int, *names: str) -> str:
        keys = (f"Seq_Frame{index:04d}_{name}" for name in names)
        return next((fields[key] for key in keys if key in fields), "")

    statuses = (of_frame(index, "ImageStatus", "Status") for index in range(count))
    invalid = frozenset(n for n, status in enumerate(statuses) if status.upper() not in ("", "OK"))
    stamps = [_number(of_frame(n, "Timestamp", "UnfilteredTimestamp")) for n in range(count)]
    return PlusSequence(_times(stamps, invalid), invalid, _flipped_axes(path, fields, axes))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _times(stamps: list[float], invalid: frozenset[int]) -> list[float] | None:
    """Return the valid frames' stamps. An invalid frame's may be anything, so it is filled in."""
    valid = np.array([n for n in range(len(stamps)) if n not in invalid], int)
    known = increasing_times([stamps[n] for n in valid]) or [stamps[n] for n in valid]
    if len(known) < 2 or not np.isfinite(known).all() or known[-1] <= known[0]:
        return None
    period_s = (known[-1] - known[0]) / (valid[-1] - valid[0])
    numbers = np.arange(len(stamps))
    beyond = numbers - numbers.clip(valid[0], valid[-1])
    return [float(time_s) for time_s in np.interp(numbers, valid, known) + beyond * period_s]


def _flipped_axes(path: Path, fields: Mapping[str, str], axes: int) -> tuple[int, ...]:
    # The standard is MFA: x runs to the probe's Marked side, y to the Far field, z Ascending.
    named = {key.replace(" ", "").lower(): v for key, v in fields.items() if key[:4] != "Seq_"}
    content = named.get("ultrasoundimagetype", "").upper()
    code = named.get("ultrasoundimageorientation", "MF").upper()
    if content.startswith("RF") or code[:1] in ("F", "N"):
        raise InvalidInputError(f"{path} holds radio-frequency lines; record B-mode images")
    letters = zip(code[:axes], "UND", strict=False)
    return tuple(-1 - axis for axis, (letter, flip) in enumerate(letters) if letter == flip)
