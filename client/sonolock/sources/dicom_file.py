"""A DICOM file's header, and the stream of bytes in which its pixels lie."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import pydicom
from pydicom import uid
from pydicom.datadict import keyword_for_tag
from pydicom.filereader import read_dataset, read_preamble

from sonolock.core.errors import InvalidInputError
from sonolock.sources.payload import inflated
from sonolock.sources.reader import DamagedError

_PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)  # float, double and integer samples
_EXPLICIT_TYPES = (b"OB\0\0", b"OW\0\0", b"OF\0\0", b"OD\0\0", b"UN\0\0")
_BARE_DEFLATE = -15  # zlib's name for a stream with neither header nor checksum
_AS_MASKS = "; give it to `library build` as --masks, with its scan"


class NoImageError(InvalidInputError):
    """A sound DICOM file of another kind, such as a report or a structure set."""


class DicomFile:
    """Reads the header at once and the pixels on demand, since a cine may not fit in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            meta = pydicom.Dataset()
            if has_preamble := bool(read_preamble(file, force=True)):
                meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
            self._body_at = file.tell()
        stated = meta.get("TransferSyntaxUID")
        self._is_deflated = stated == uid.DeflatedExplicitVRLittleEndian
        with self._open() as file:
            if self._is_deflated:  # dcmread would inflate all the pixels too
                header = read_dataset(file, False, True, stop_when=lambda t, *_: t in _PIXEL_TAGS)
            else:
                header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
                stated = header.file_meta.get("TransferSyntaxUID")
            self.header: pydicom.Dataset = header
            self.syntax: uid.UID = stated or _syntax_found(header)
            if not self.syntax.is_transfer_syntax:
                raise self.unsupported()
            # Some files are implicit whatever their syntax says, so the element itself decides.
            element = file.read(8)
            self.pixel_vr = element[4:6].decode() if element[4:] in _EXPLICIT_TYPES else None
            element += file.read(4 if self.pixel_vr else 0)
            self._pixels_at = file.tell()
        if header.get("Modality") == "SEG":
            raise NoImageError(f"{path} is a DICOM Segmentation, which holds no scan{_AS_MASKS}")
        if len(element) < 8 or not header.get("Rows"):
            kind = header.get("SOPClassUID") or meta.get("MediaStorageSOPClassUID")
            raise self._without_pixels(uid.UID(kind or ""), has_preamble)
        order = "<" if self.syntax.is_little_endian else ">"
        group, number = struct.unpack_from(f"{order}HH", element)
        self.pixel_keyword = keyword_for_tag(group << 16 | number)
        (self.pixel_bytes,) = struct.unpack(f"{order}L", element[-4:])
        held = path.stat().st_size - self._pixels_at
        if not (self._is_deflated or self.syntax.is_encapsulated) and held < self.pixel_bytes:
            raise DamagedError(f"it holds {held} of {self.pixel_bytes} bytes of pixels")

    @contextmanager
    def pixels(self) -> Iterator[BinaryIO]:
        """Open the file at the first byte of its pixel data."""
        with self._open() as file:
            file.seek(self._pixels_at)
            yield file

    def unsupported(self) -> InvalidInputError:
        return InvalidInputError(
            f"cannot read {self.path}, whose transfer syntax is {self.syntax.name!r}; "
            "export it uncompressed, or as JPEG, lossless JPEG, JPEG 2000 or RLE"
        )

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with self.path.open("rb") as file:
            if self._is_deflated:
                file.seek(self._body_at)
            yield cast(BinaryIO, inflated(file, _BARE_DEFLATE)) if self._is_deflated else file

    def _without_pixels(self, kind: uid.UID, has_preamble: bool) -> Exception:
        if not kind:
            if has_preamble and not self.header:
                return DamagedError("its header is incomplete")
            return ValueError("it holds no DICOM image")
        if kind.is_private or (kind.type == "SOP Class" and "Image" not in kind.name):
            name = "private object" if kind.is_private else kind.name.removesuffix(" Storage")
            advice = _AS_MASKS * ("Structure Set" in name)
            return NoImageError(f"{self.path} is a DICOM {name}, which holds no image{advice}")
        return ValueError("it ends before its pixels: it was truncated, or saved without them")


def _syntax_found(header: pydicom.Dataset) -> uid.UID:
    """Old files have no meta information, and pydicom tells their encoding from the first tag."""
    is_implicit, is_little_endian = header.original_encoding
    if is_implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
