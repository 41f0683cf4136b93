"""What the headers of MetaImage, NRRD and NIfTI files say, in one form.

ITK and pynrrd read a compressed sequence only as a whole, and ITK fills a truncated one with
zeros. So the libraries read the headers, and the samples are streamed from where those point.
"""

import gzip
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.sources.payload import Compression, Payload
from sonolock.sources.plus import is_plus_sequence
from sonolock.sources.reader import DamagedError, Placement, UnknownSpacingError, reading, silenced
from sonolock.sources.units import size_in

_MAX_LINE_BYTES = 1 << 20
_LONGEST_PERIOD_S = 10.0
_META_TYPES = {
    **{"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4"},
    **{"LONG": "i4", "ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8"},
    **{"FLOAT": "f4", "DOUBLE": "f8"},
}


@dataclass(frozen=True)
class Header:
    """The layout of a file's samples, and their place in space and time."""

    payload: Payload
    sizes: tuple[int, ...]  # fastest axis first, without the channels
    placement: Callable[[int], Placement]  # of the first 2 or 3 spatial axes, in mm and LPS
    channels: int = 1
    frame_axis: int | None = None  # the axis that the file itself declares to count frames
    times_s: list[float] | None = None
    period_s: float | None = None
    slope: float = 1.0
    intercept: float = 0.0
    fields: Mapping[str, str] = field(default_factory=dict)  # what Plus and 3D Slicer add


def header_lines(file: BinaryIO) -> Iterator[str]:
    while line := file.readline(_MAX_LINE_BYTES):
        yield line.decode("utf-8-sig", "replace").strip()


def data_file(path: Path, name: str) -> Path:
    if name.startswith("LIST") or ("%" in name and " " in name):
        raise ValueError("its pixels are spread over several files; save it as one file")
    if not (path.parent / name).is_file():
        raise InvalidInputError(f"{path} keeps its pixels in {name!r}, which is missing")
    return path.parent / name


def check_has_images(path: Path, sizes: Sequence[int], fields: Mapping[str, str]) -> None:
    """Plus writes a recording of a position tracker alone as a sequence of empty images."""
    if not all(sizes) and any(key.startswith("Seq_Frame") for key in fields):
        raise InvalidInputError(
            f"{path} holds no images, only the times and poses of a Plus recording; "
            "record a channel that has a video source"
        )


def millimetres_in(unit: str) -> float:
    """Return the size of a header's unit of length, which is mm where it states none."""
    if (size_mm := size_in(unit or "mm", "mm")) is None:
        raise UnknownSpacingError(f"it is stated in {unit!r}, which is no known unit of length")
    return size_mm


def seconds_in(unit: str, step: float) -> float | None:
    """Return the size of the unit of a time axis with this step, or None if it times nothing.

    Programs that know no timing write steps of 1. Many write milliseconds with no unit, or with
    the `s` that ITK always puts, so a step that is too long for a frame is not trusted either.
    """
    size_s = size_in(unit or "s", "s")
    longest_s = _LONGEST_PERIOD_S if unit else 1.0
    return size_s if size_s and step != 1 and 0 < step * size_s < longest_s else None


def period_of(unit: str, step: float) -> float | None:
    size_s = seconds_in(unit, step)
    return size_s and step * size_s


def read_metaimage(path: Path) -> Header:
    # ITK cannot tell where the samples start, so this header is read here.
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        for line in filter(None, header_lines(file)):
            key, equals, value = line.partition("=")
            if not equals:
                break
            fields[key.strip()] = value.strip()
            if key.strip() == "ElementDataFile":
                break
        offset = file.tell()

    def is_true(*keys: str) -> bool:
        return any(fields.get(key, "").lower() in ("true", "1") for key in keys)

    if not fields:
        raise ValueError("it is not a MetaImage file")
    sizes = tuple(map(int, fields.get("DimSize", "").split()))
    check_has_images(path, sizes, fields)
    for key in ("DimSize", "ElementType", "ElementDataFile"):
        if not fields.get(key):
            raise DamagedError(f"its header has no {key}")
    pixels = path
    if fields["ElementDataFile"].upper() != "LOCAL":
        pixels = data_file(path, fields["ElementDataFile"])
        offset = int(fields.get("HeaderSize", 0))
    if "BinaryData" in fields and not is_true("BinaryData"):
        raise ValueError("its pixels are written as text; save it in binary")
    code = _META_TYPES.get(fields["ElementType"].removeprefix("MET_").removesuffix("_ARRAY"))
    if code is None:
        raise ValueError(f"its pixel type {fields['ElementType']} is not supported")
    order = ">" if is_true("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    compression: Compression = "zlib" if is_true("CompressedData") else "raw"
    steps = tuple(map(float, fields.get("ElementSpacing", fields.get("ElementSize", "")).split()))

    def placement(axes: int) -> Placement:
        size_mm = millimetres_in(fields.get("DistanceUnits", "").strip("?"))
        if axes == 3 and not is_plus_sequence(fields, sizes[-1]):
            placed = _itk_placement(path, "Meta", axes)
        elif len(steps) >= axes:
            placed = Placement(steps[:axes])
        else:
            raise UnknownSpacingError("its header does not state it")
        return Placement(
            tuple(size_mm * step for step in placed.spacing_mm),
            tuple(size_mm * start for start in placed.origin_mm),
            placed.direction,
        )

    # `Kinds` is not read: Plus calls the third axis a list even in a reconstructed volume.
    is_timed = len(steps) == len(sizes) == 4
    return Header(
        Payload(pixels, np.dtype(order + code), compression, offset),
        sizes,
        placement,
        int(fields.get("ElementNumberOfChannels", 1)),
        period_s=period_of("", steps[-1]) if is_timed else None,
        fields=fields,
    )


def read_nifti(path: Path) -> Header:
    import nibabel

    compression: Compression = "gzip" if path.suffix.lower() == ".gz" else "raw"
    with gzip.open(path) if compression == "gzip" else path.open("rb") as file:
        block = file.read(nibabel.Nifti1Header.sizeof_hdr)
    kind: Any = nibabel.Nifti1Header
    if not kind.may_contain_header(block):
        raise ValueError("it has no whole NIfTI-1 header")
    header = kind(block, check=False)
    sizes, dtype, channels = header.get_data_shape(), header.get_data_dtype(), 1
    if dtype.names:  # RGB or RGBA
        dtype, channels = dtype[0], len(dtype.names)
    if dtype.kind not in "uif":
        raise ValueError(f"its pixel type {dtype} is not supported")
    slope, intercept = header.get_slope_inter()
    time_unit = header.get_xyzt_units()[1].replace("unknown", "")
    skip = max(header.get_data_offset(), kind.single_vox_offset)
    return Header(
        Payload(path, dtype, compression, skip=skip),
        sizes,
        partial(_itk_placement, path, "Nifti"),  # ITK converts the unit of length
        channels,
        period_s=period_of(time_unit, float(header["pixdim"][4])) if len(sizes) == 4 else None,
        slope=slope or 1.0,
        intercept=intercept or 0.0,
    )


def _itk_placement(path: Path, file_format: str, axes: int) -> Placement:
    """These formats can state a position in several ways. ITK chooses as 3D Slicer does."""
    import SimpleITK

    itk: Any = SimpleITK.ImageFileReader()  # type: ignore[no-untyped-call]
    with reading(path), silenced():
        itk.SetImageIO(f"{file_format}ImageIO")
        itk.SetFileName(str(path))
        itk.ReadImageInformation()
    spacing, origin = itk.GetSpacing(), itk.GetOrigin()
    if axes == 2:
        return Placement(spacing[:2])
    rows = np.reshape(itk.GetDirection(), (len(origin), len(origin)))[:3, :3].tolist()
    return Placement(spacing[:3], origin[:3], tuple(chain(*rows)))
