"""The .vxp files of Varian's RPM and RGSC breathing monitors: `key=value` lines, then a table."""

from pathlib import Path

from sonolock.core.errors import InvalidInputError
from sonolock.sources.units import UNITS


def is_vxp(text: str) -> bool:
    return text[:200].lstrip().casefold().startswith("[header]")


def as_table(path: Path, text: str) -> str:
    """Return the text as a table whose header states the units. Each row keeps its line number."""
    lines = text.split("\n")
    data = next((n for n, line in enumerate(lines) if line.casefold().startswith("[data]")), 0)
    pairs = (line.partition("=") for line in lines[:data])
    fields = {key.strip().casefold(): value.strip() for key, _, value in pairs}
    if "data_layout" not in fields:
        raise InvalidInputError(f"{path} starts as a VXP file, but lacks Data_layout or [Data]")
    units = {"amplitude": _amplitude_unit(path, fields.get("scale_factor", "")), "timestamp": "ms"}
    names = [name.strip().casefold() for name in fields["data_layout"].split(",")]
    header = ",".join(f"{name} ({units[name]})" if name in units else name for name in names)
    return "\n".join([*[""] * data, header, *lines[data + 1 :]])


def _amplitude_unit(path: Path, scale_factor: str) -> str:
    """The scale factor is the size of the amplitude's unit in mm, so it is 10 for cm."""
    try:
        stated = ("length", float(scale_factor.replace(",", ".")))
        return next(unit for unit, size in UNITS.items() if size == stated)
    except (ValueError, StopIteration):
        raise InvalidInputError(
            f"{path}: Scale_factor must be the amplitude's unit in mm, such as 10 for cm, "
            f"not {scale_factor[:40]!r}"
        ) from None
