"""Finding the samples in MetaImage, NRRD and NIfTI files.

ITK reads a compressed sequence only as a whole, and fills a truncated one with zeros.
So the samples are streamed from what these headers say, and ITK is asked for the geometry.
"""

import gzip
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.sources.payload import Packing, Payload

_MAX_LINE_BYTES = 1 << 20

_META_TYPES = {
    **{"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4"},
    **{"LONG": "i4", "ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8"},
    **{"FLOAT": "f4", "DOUBLE": "f8"},
}
_NRRD_SIZES = {"char": 1, "short": 2, "longlong": 8, "int8": 1, "int16": 2, "int64": 8, "int": 4}
_NRRD_PACKINGS: dict[str, Packing] = {
    **{"raw": "raw", "gz": "gzip", "gzip": "gzip", "bz2": "bzip2", "bzip2": "bzip2"}
}
_NIFTI_TYPES = {
    **{2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8"},
    **{256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"},
}


@dataclass(frozen=True)
class Header:
    """The layout of a file's samples."""

    payload: Payload
    sizes: tuple[int, ...]  # fastest axis first, without the channels
    channels: int = 1
    list_axis: int | None = None  # the axis that the file itself declares to count frames
    spacing: Vector = ()  # as written, for Plus sequences
    slope: float = 1.0
    intercept: float = 0.0
    fields: Mapping[str, str] = field(default_factory=dict)


def read_header(path: Path) -> Header:
    name = path.name.lower()
    try:
        if name.endswith((".mha", ".mhd")):
            return _metaimage(path)
        return _nrrd(path) if name.endswith((".nrrd", ".nhdr")) else _nifti(path)
    except KeyError as error:
        raise ValueError(f"its header has a missing or unsupported entry, {error}") from None


def _lines(file: BinaryIO) -> Iterator[str]:
    while line := file.readline(_MAX_LINE_BYTES):
        yield line.decode("utf-8-sig", "surrogateescape").strip()


def _data_file(path: Path, name: str) -> Path:
    if not (path.parent / name).is_file():
        raise InvalidInputError(f"{path} keeps its pixels in {name!r}, which is missing")
    return path.parent / name


def _metaimage(path: Path) -> Header:
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        for line in filter(None, _lines(file)):
            key, equals, value = line.partition("=")
            fields[key.strip()] = value.strip()
            if not equals or key.strip() == "ElementDataFile":
                break
        offset = file.tell()

    def is_true(*keys: str) -> bool:
        return any(fields.get(key, "").lower() in ("true", "1") for key in keys)

    if fields["ElementDataFile"].upper() != "LOCAL":
        path, offset = _data_file(path, fields["ElementDataFile"]), int(fields.get("HeaderSize", 0))
    if "BinaryData" in fields and not is_true("BinaryData"):
        raise KeyError("BinaryData = False")
    order = ">" if is_true("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype = np.dtype(order + _META_TYPES[fields["ElementType"].removeprefix("MET_")])
    packing: Packing = "zlib" if is_true("CompressedData") else "raw"
    return Header(
        Payload(path, dtype, packing, offset),
        sizes=tuple(map(int, fields["DimSize"].split())),
        channels=int(fields.get("ElementNumberOfChannels", 1)),
        spacing=tuple(map(float, fields.get("ElementSpacing", "").split())),
        fields=fields,
    )


def _nrrd(path: Path) -> Header:
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        lines = _lines(file)
        if not next(lines, "").startswith("NRRD"):
            raise ValueError("it does not start with NRRD")
        for line in lines:
            if not line:
                break
            key, _, value = line.partition(":")
            fields[key.strip()] = value.removeprefix("=").strip()
        offset = file.tell()
    if name := fields.get("data file", fields.get("datafile")):
        path, offset = _data_file(path, name), 0
    if int(fields.get("line skip", 0)):
        raise KeyError("line skip")
    skip = int(fields.get("byte skip", 0))
    dtype = _nrrd_type(fields["type"]).newbyteorder(">" if fields.get("endian") == "big" else "<")
    packing = _NRRD_PACKINGS[fields["encoding"].lower()]
    sizes = [int(size) for size in fields["sizes"].split()]
    kinds = fields.get("kinds", "").lower().split()
    channels = 1
    if kinds and ("color" in kinds[0] or (kinds[0] == "vector" and sizes[0] <= 4)):
        channels, _ = sizes.pop(0), kinds.pop(0)
    steps = re.findall(r"\((.*?)\)", fields.get("space directions", ""))
    spacing = [float(np.linalg.norm(np.array(step.split(","), float))) for step in steps]
    return Header(
        Payload(path, dtype, packing, -1 if skip < 0 else offset, max(skip, 0)),
        tuple(sizes),
        channels,
        next((axis for axis, kind in enumerate(kinds) if kind in ("list", "time", "vector")), None),
        tuple(spacing or map(float, fields.get("spacings", "").split())),
        fields=fields,
    )


def _nrrd_type(name: str) -> np.dtype[Any]:
    if name in ("float", "double"):
        return np.dtype("f4" if name == "float" else "f8")
    size = next((n for word, n in _NRRD_SIZES.items() if word in name.replace(" ", "")), None)
    if size is None:
        raise KeyError(name)
    return np.dtype(f"{'u' if name.startswith('u') else 'i'}{size}")


def _nifti(path: Path) -> Header:
    packing: Packing = "gzip" if path.suffix.lower() == ".gz" else "raw"
    with gzip.open(path) if packing == "gzip" else path.open("rb") as file:
        block = file.read(348)
    if block[344:] != b"n+1\0":
        raise ValueError("it has no NIfTI-1 header")
    order = "<" if block[:4] == (348).to_bytes(4, "little") else ">"
    axes, *sizes = struct.unpack_from(order + "8h", block, 40)
    (code,) = struct.unpack_from(order + "h", block, 70)
    offset, slope, intercept = struct.unpack_from(order + "3f", block, 108)
    is_scaled = slope != 0 and np.isfinite([slope, intercept]).all()
    return Header(
        Payload(path, np.dtype(order + _NIFTI_TYPES[code]), packing, skip=max(int(offset), 352)),
        tuple(sizes[:axes]),
        slope=slope if is_scaled else 1.0,
        intercept=intercept if is_scaled else 0.0,
    )
