"""The base of enumerations whose members are written as words."""

from enum import Enum


class Word(str, Enum):
    """Behaves like `enum.StrEnum`, which the SDK cannot use because it runs on Python 3.10."""

    __str__ = str.__str__
    __format__ = str.__format__  # type: ignore[assignment]
