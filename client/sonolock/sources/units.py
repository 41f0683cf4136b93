"""The units that files state, in the spellings that people and programs use."""

import re
import unicodedata

# Each unit's dimension, and its size in that dimension's base unit.
UNITS = {
    **{"μm": ("length", 1e-3), "mm": ("length", 1.0), "cm": ("length", 10.0)},
    **{"m": ("length", 1e3), "inch": ("length", 25.4), "px": ("pixels", 1.0)},
    **{"ns": ("time", 1e-9), "μs": ("time", 1e-6), "ms": ("time", 1e-3), "s": ("time", 1.0)},
    **{"min": ("time", 60.0), "hz": ("rate", 1.0), "deg": ("angle", 1.0), "rad": ("angle", 57.296)},
}
# Windows does not save "µ" as UTF-8, so it is decoded as the replacement character, U+FFFD.
_SPELLINGS = {
    "μm": r"[uμ\ufffd]m|microns?|micromet(?:re|er)s?",
    "mm": r"millimet(?:re|er)s?",
    "cm": r"centimet(?:re|er)s?",
    "m": r"met(?:re|er)s?",
    "inch": r"in|inches",
    "px": r"pix|pixels?|vox|voxels?",
    "ns": r"nsecs?|nanoseconds?",
    "μs": r"[uμ\ufffd]s(?:ecs?)?|microseconds?",
    "ms": r"msecs?|milliseconds?",
    "s": r"secs?|seconds?",
    "min": r"minutes?",
    "hz": r"hertz|fps|vps|s\^?[-\u2212]1|(?:1|f|frames?|images?|vol|volumes?)?/s(?:ec|econd)?",
    "deg": r"°|degrees?",
    "rad": r"radians?",
}
_UNIT = re.compile("|".join(f"(?P<{unit}>{unit}|{others})" for unit, others in _SPELLINGS.items()))
_PER_SAMPLE = re.compile(r"/(?:px|pix|pixel|vox|voxel|frame)$")


def unit_named(text: str) -> str | None:
    """Return the key in UNITS for a text such as `Seconds`, `mm/pixel` or `1/s`."""
    text = unicodedata.normalize("NFKC", text).casefold().strip().removeprefix("in ")
    text = re.sub(r"[\s_]*(?:/|(?<![a-z])per(?![a-z]))[\s_]*", "/", text)
    match = _UNIT.fullmatch(_PER_SAMPLE.sub("", text))
    return match.lastgroup if match else None


def size_in(text: str, wanted: str) -> float | None:
    """Return the size of the unit that a text names, or None unless it measures the same thing."""
    if (unit := unit_named(text)) is None or UNITS[unit][0] != UNITS[wanted][0]:
        return None
    return UNITS[unit][1] / UNITS[wanted][1]
