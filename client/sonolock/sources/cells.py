"""Numbers, units and column names, as people and spreadsheets write them."""

import re

# Each unit's dimension, and its size in that dimension's base unit.
UNITS = {
    **{"μm": ("length", 1e-3), "um": ("length", 1e-3), "mm": ("length", 1.0)},
    **{"cm": ("length", 10.0), "m": ("length", 1e3), "px": ("pixels", 1.0)},
    **{"μs": ("time", 1e-6), "us": ("time", 1e-6), "ms": ("time", 1e-3), "s": ("time", 1.0)},
    **{"min": ("time", 60.0), "hz": ("rate", 1.0), "deg": ("angle", 1.0)},
}
_SPELLINGS = {
    **dict.fromkeys(("sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("msec", "millisecond", "milliseconds"), "ms"),
    **dict.fromkeys(("pixel", "pixels"), "px"),
    **dict.fromkeys(("millimetres", "millimeters"), "mm"),
    **dict.fromkeys(("centimetres", "centimeters"), "cm"),
}
_NUMBER = re.compile(
    r"(?P<value>[-+]?(?:"
    r"(?:\d+(?:[.,]\d*+)?|[.,]\d++)(?<!,)(?:[eE][-+]?\d++)?"
    r"|[1-9]\d{0,2}(?P<group>[ ',.])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d++)?"
    r"))(?: ?(?P<unit>[^\W\d][\w/]*+))?"
)
_GROUPED_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PER_PIXEL = re.compile(r"(?<=m)[\W_]*(?:/|per)[\W_]*(?:px|pix|pixel|voxel)\b")


def split_number(cell: str) -> tuple[str, str | None] | None:
    """Return a cell's digits, with at most a decimal mark, and its unit; None for other text."""
    match = _NUMBER.fullmatch(cell)
    if not match or (match["unit"] and not as_unit(match["unit"])):
        return None
    digits = match["value"].replace(match["group"], "") if match["group"] else match["value"]
    return digits, as_unit(match["unit"]) if match["unit"] else None


def is_number(cell: str) -> bool:
    return split_number(cell) is not None


def may_group_thousands(digits: str) -> bool:
    """Whether the mark in, say, 1,234 could as well separate thousands as decimals."""
    return _GROUPED_OR_DECIMAL.fullmatch(digits) is not None


def as_unit(text: str) -> str | None:
    """Return the unit that a text such as `(mm)` or `mm/pixel` names, if it is only that."""
    name, unit = split_heading(f"x {text}")
    return unit if name == "x" else None


def split_heading(heading: str) -> tuple[str, str | None]:
    """Split `Pixel size [mm/px]` into `pixelsize` and `mm`."""
    words = re.findall(r"[^\W_]+", _PER_PIXEL.sub("", heading.casefold()))
    unit = _SPELLINGS.get(words[-1], words[-1]) if words else None
    if unit not in UNITS:
        return "".join(words), None
    name = words[:-2] if len(words) > 2 and words[-2] == "in" else words[:-1]
    return "".join(name or words), unit
