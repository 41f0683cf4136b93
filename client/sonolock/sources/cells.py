"""Numbers and column headings, as people and spreadsheets write them."""

import re
from typing import NamedTuple

from sonolock.sources.units import unit_named

_NUMBER = re.compile(
    r"(?P<value>[-+]?(?:"
    r"(?:\d+(?:[.,]\d*+)?|[.,]\d++)(?<!,)(?:[eE][-+]?\d++)?"
    r"|[1-9]\d{0,2}(?P<group>[ ',.])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d++)?"
    r"))(?: ?(?P<unit>(?:[^\W\d]|\ufffd)[\w/]*+))?"
)
_GROUPED_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MISSING = re.compile(r"(?i)|[-+]?nan(?:\(ind\))?|#?n/?a|null|none|-+|\?")
_BRACKETS = re.compile(r"[(\[{]([^()\[\]{}]*)[)\]}]")
_SEPARATOR = re.compile(r"[\s_,./-]+")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_MAX_HEADING = 200


class Heading(NamedTuple):
    """A column's heading in parts. `Pixel size (x) [mm/px]` has the remark `x` and the unit mm."""

    words: tuple[str, ...]
    unit: str | None = None
    remark: str = ""  # whatever is in brackets and is no known unit

    @property
    def name(self) -> str:
        return "".join(self.words)

    @property
    def full_name(self) -> str:
        return self.name + "".join(words_of(self.remark))


def split_number(cell: str) -> tuple[str, str | None] | None:
    """Return a cell's digits, with at most a decimal mark, and its unit; None for other text."""
    match = _NUMBER.fullmatch(cell)
    if not match or (match["unit"] and not as_unit(match["unit"])):
        return None
    digits = match["value"].replace(match["group"], "") if match["group"] else match["value"]
    return digits, as_unit(match["unit"]) if match["unit"] else None


def is_number(cell: str) -> bool:
    return split_number(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds what programs write for no value, such as NaN."""
    return _MISSING.fullmatch(cell) is not None


def may_group_thousands(digits: str) -> bool:
    """Whether the mark in, say, 1,234 could as well separate thousands as decimals."""
    return _GROUPED_OR_DECIMAL.fullmatch(digits) is not None


def as_unit(text: str) -> str | None:
    """Return the unit that a text such as `(mm)` or `mm/pixel` names, if it is only that."""
    return unit_named(text[:_MAX_HEADING].strip("()[]{} "))


def words_of(text: str) -> tuple[str, ...]:
    """Split `centreX_2` into `centre`, `x` and `2`."""
    return tuple(_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()))


def split_heading(heading: str) -> Heading:
    """Find a heading's unit, which stands in brackets or at the end, as in `time_ms`."""
    heading = heading[:_MAX_HEADING]
    bracketed, text = _BRACKETS.findall(heading), _BRACKETS.sub(" ", heading).strip()
    remark = " ".join(part for part in bracketed if not as_unit(part))
    units = {unit for unit in map(as_unit, bracketed) if unit}
    if len(units) > 1:  # they contradict each other, so neither is taken
        return Heading(words_of(text), None, " ".join(bracketed))
    if unit := units.pop() if units else None:
        inner = split_heading(text) if text else None
        if inner and inner.unit == unit:  # `x_mm (mm)` says it twice
            return Heading(inner.words, unit, remark)
        return Heading(words_of(text) or (unit,), unit, remark)
    if unit := as_unit(text):  # `fps` or `mm/pixel` is both the name and the unit
        return Heading(words if len(words := words_of(text)) == 1 else (unit,), unit, remark)
    for separator in _SEPARATOR.finditer(text):
        if unit := as_unit(text[separator.end() :].replace("in_", "in ")):
            return Heading(words_of(text[: separator.start()]), unit, remark)
    return Heading(words_of(text), None, remark)
