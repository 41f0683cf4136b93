"""The header of a NRRD file, with the units and the time index that 3D Slicer adds."""

import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nrrd  # type: ignore[import-untyped]
import numpy as np

from sonolock.core.frame import Floats
from sonolock.sources import headers
from sonolock.sources.payload import Compression, Payload
from sonolock.sources.reader import DamagedError, Placement, UnknownSpacingError
from sonolock.sources.timing import increasing_times
from sonolock.sources.units import size_in

_SIZES = {"char": 1, "short": 2, "longlong": 8, "int8": 1, "int16": 2, "int64": 8, "int": 4}
_COMPRESSIONS: dict[str, Compression] = {
    **{"raw": "raw", "gz": "gzip", "gzip": "gzip", "bz2": "bzip2", "bzip2": "bzip2"}
}
_SIGNS_TO_LPS = {
    **dict.fromkeys(("ras", "rast", "right-anterior-superior"), (-1, -1, 1)),
    **dict.fromkeys(("las", "last", "left-anterior-superior"), (1, -1, 1)),
}


@dataclass(frozen=True, eq=False)
class _Axis:
    number: int  # among all the file's axes, the channels included
    size: int
    kind: str
    label: str
    unit: str
    step: float  # in `unit`, or NaN
    direction: Floats | None  # one step in the file's space, if it has one

    @property
    def counts_frames(self) -> bool:
        is_time = "time" in (self.kind, self.label) or size_in(self.unit, "s") is not None
        # Plus calls the third axis a list even in a reconstructed volume, where it has a direction.
        is_list = self.kind in ("list", "vector") and self.direction is None
        return is_time or is_list


def read_nrrd(path: Path) -> headers.Header:
    with path.open("rb") as file:
        # pynrrd is given text, since it would drop the first letter of "µm" from bytes.
        # It also takes a space inside a vector, which the format allows, for the vector's end.
        lines = (
            re.sub(r"\s+(?=[^(]*\))", "", line) if line.startswith("space directions") else line
            for line in headers.header_lines(file)
        )
        if not file.peek(4).startswith(b"NRRD"):
            raise ValueError("it is not a NRRD file")
        fields: dict[str, Any] = dict(nrrd.read_header(lines))
        offset = file.tell()
    headers.check_has_images(path, list(fields.get("sizes", ())), fields)
    for key in ("sizes", "type", "encoding"):
        if key not in fields:
            raise DamagedError(f"its header has no {key}")
    axes, channels = _axes(fields), 1
    if "color" in axes[0].kind or (axes[0].kind.endswith("vector") and axes[0].size <= 4):
        channels = axes.pop(0).size
    declared = next((axis for axis in axes if axis.counts_frames), None)
    frames = declared or (axes[3] if len(axes) == 4 else None)
    is_indexed = frames is not None and f"axis {frames.number} index values" in fields
    return headers.Header(
        _payload(path, fields, offset),
        tuple(axis.size for axis in axes),
        partial(_placement, fields, [axis for axis in axes if axis is not frames]),
        channels,
        axes.index(declared) if declared else None,
        times_s=_index_times(fields, frames) if frames and is_indexed else None,
        period_s=headers.period_of(frames.unit, frames.step) if frames and not is_indexed else None,
        fields={key: value for key, value in fields.items() if isinstance(value, str)},
    )


def _axes(fields: dict[str, Any]) -> list[_Axis]:
    def entry(name: str, number: int, default: Any) -> Any:
        values = fields.get(name, ())
        return values[number] if number < len(values) else default

    axes = []
    for n, size in enumerate(fields["sizes"]):
        step, unit = float(entry("spacings", n, math.nan)), entry("units", n, "")
        direction = np.array(entry("space directions", n, None), float)
        if has_direction := bool(np.isfinite(direction).all()):
            step = float(np.linalg.norm(direction))
            unit = entry("space units", int(np.abs(direction).argmax()), "") or unit
        kind, label = entry("kinds", n, "").lower(), entry("labels", n, "").lower()
        axes.append(
            _Axis(n, int(size), kind, label, unit, step, direction if has_direction else None)
        )
    return axes


def _payload(path: Path, fields: dict[str, Any], offset: int) -> Payload:
    if name := fields.get("data file", fields.get("datafile")):
        path, offset = headers.data_file(path, name), 0
    if fields.get("line skip", fields.get("lineskip")):
        raise ValueError("its `line skip` is not supported; save it as one .nrrd file")
    if (compression := _COMPRESSIONS.get(fields["encoding"].lower())) is None:
        raise ValueError(f"its pixels are encoded as {fields['encoding']}; save it raw or as gzip")
    skip = fields.get("byte skip", fields.get("byteskip", 0))
    dtype = _dtype(fields["type"]).newbyteorder(">" if fields.get("endian") == "big" else "<")
    return Payload(path, dtype, compression, -1 if skip < 0 else offset, max(skip, 0))


def _dtype(name: str) -> np.dtype[Any]:
    if name in ("float", "double"):
        return np.dtype("f4" if name == "float" else "f8")
    size = next((n for word, n in _SIZES.items() if word in name.replace(" ", "")), None)
    if size is None:
        raise ValueError(f"its pixel type {name} is not supported")
    return np.dtype(f"{'u' if name.startswith('u') else 'i'}{size}")


def _placement(fields: dict[str, Any], spatial: list[_Axis], count: int) -> Placement:
    axes = spatial[:count]
    if not all(math.isfinite(axis.step) for axis in axes):
        raise UnknownSpacingError("its header does not state it")
    sizes_mm = [headers.millimetres_in(axis.unit) for axis in axes]
    spacing_mm = tuple(abs(axis.step) * mm for axis, mm in zip(axes, sizes_mm, strict=True))
    directions = [axis.direction[:3] / axis.step for axis in axes if axis.direction is not None]
    if count == 2 or len(directions) < 3:
        return Placement(spacing_mm)
    signs = _SIGNS_TO_LPS.get(fields.get("space", "").lower().removesuffix("-time"), (1, 1, 1))
    origin_mm = np.nan_to_num(fields.get("space origin", np.zeros(3)))[:3] * signs * sizes_mm[0]
    direction = np.multiply(directions, signs).T.ravel()
    # Adding zero turns -0.0, which a flipped sign leaves, into 0.0.
    return Placement(spacing_mm, tuple((origin_mm + 0).tolist()), tuple((direction + 0).tolist()))


def _index_times(fields: dict[str, Any], axis: _Axis) -> list[float] | None:
    """Return the index of a 3D Slicer sequence in seconds, if it is a time."""
    is_numeric = fields.get(f"axis {axis.number} index type", "numeric") == "numeric"
    if not is_numeric or not (axis.unit or "time" in axis.label):
        return None
    values = np.array(fields[f"axis {axis.number} index values"].split(), float)
    if not len(values) == axis.size > 1:
        return None
    size_s = headers.seconds_in(axis.unit, float(np.median(np.diff(values))))
    return increasing_times((values * size_s).tolist()) if size_s else None
