"""Decoding a DICOM file's frames to grey samples, one at a time."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_fragments, generate_frames, parse_basic_offsets
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from sonolock.core.errors import InvalidInputError
from sonolock.sources import jpeg
from sonolock.sources.dicom_file import DicomFile
from sonolock.sources.reader import DamagedError, Samples, damage_from, silenced, to_grey

_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes)
# The decoders are named because pydicom prefers GDCM, which aborts on some damaged frames.
_PLUGINS = {
    **dict.fromkeys((uid.JPEG2000, uid.JPEG2000Lossless), "pillow"),
    uid.RLELossless: "pydicom",
}


class DicomPixels:
    """The `count` 2D images of a file, which are its frames or its volumes' slices."""

    def __init__(self, file: DicomFile, count: int) -> None:
        self._file, self._count = file, count
        self._options = as_pixel_options(file.header, transfer_syntax_uid=file.syntax)
        self._options.update(raw=True, number_of_frames=1, extended_offsets=None)
        self._options.update(pixel_keyword=file.pixel_keyword, pixel_vr="OB")
        # Big-endian files may store 8-bit samples as 16-bit words, which swaps each pair.
        is_words = file.pixel_vr == "OW" and self._options["bits_allocated"] == 8
        self._is_swapped = is_words and not file.syntax.is_little_endian
        if not file.syntax.is_encapsulated:
            self._image_bytes = self._check_length()
        elif file.syntax not in (*_PLUGINS, *_LOSSY_JPEG, *_LOSSLESS_JPEG):
            raise file.unsupported()

    def read(self, start: int) -> Iterator[Samples]:
        stored = self._stored(start)
        for index in range(start, self._count):
            with silenced(native=False):
                if (image := next(stored, None)) is None:
                    raise DamagedError(f"its pixels end in frame {index} of {self._count}")
                samples = _to_grey(*self._decode(image), self._file.header)
            yield samples

    def _check_length(self) -> int:
        """Return the bytes of one uncompressed image, if the pixel data holds `count` of them."""
        options, held = self._options, self._file.pixel_bytes
        if (bits := options["bits_allocated"]) % 8:
            raise InvalidInputError(f"{self._file.path} has {bits}-bit pixels, which is no scan")
        size: int = options["rows"] * options["columns"] * options["samples_per_pixel"] * bits // 8
        if options["photometric_interpretation"] == "YBR_FULL_422":
            if held < size * self._count:  # each pair of pixels shares its two colour samples
                size = size * 2 // 3
            else:  # a program that decompressed a JPEG kept the JPEG's label
                options["photometric_interpretation"] = "YBR_FULL"
        if held < size * self._count:
            raise DamagedError(f"it holds {held} of {size * self._count} bytes of pixels")
        if held >= 2 * size * self._count:
            raise InvalidInputError(
                f"{self._file.path} holds the pixels of {held // size} images, but its header "
                f"describes {self._count}, so it may hold volumes in a maker's own layout; "
                "export them as NRRD or MetaImage"
            )
        return size

    def _stored(self, start: int) -> Iterator[bytes]:
        with self._file.pixels() as file:
            if self._file.syntax.is_encapsulated:
                with damage_from(Exception):
                    images = generate_frames(file, number_of_frames=self._count)
                    yield from islice(images, start, None)
                return
            size, first = self._image_bytes, file.tell()
            for at in range(start * size, self._count * size, size):
                # Swapped bytes are read in whole pairs, which an odd-sized image may share.
                before = at % 2 * self._is_swapped
                file.seek(first + at - before)
                data = file.read(size + 2 * self._is_swapped)
                if self._is_swapped:
                    data = np.frombuffer(data, np.uint16, len(data) // 2).byteswap().tobytes()
                if len(data) < before + size:
                    return
                yield data[before : before + size]

    def _decode(self, image: bytes) -> tuple[Samples, dict[str, Any]]:
        """Return the samples and the decoder's description of them, which overrules the header."""
        syntax, options = self._file.syntax, self._options
        if not syntax.is_encapsulated:
            return get_decoder(syntax).as_array(bytearray(image), **options)
        if syntax in _LOSSLESS_JPEG or (syntax in _LOSSY_JPEG and options["bits_stored"] > 8):
            return jpeg.decode_deep(image, options), options
        if syntax in _LOSSY_JPEG:
            samples, space = jpeg.decode_baseline(image, options["photometric_interpretation"])
            return samples, options | {"photometric_interpretation": space}
        if syntax != uid.RLELossless and b"\xff\xd9" not in image:  # JPEG 2000's last marker
            raise DamagedError("a frame is incomplete")
        return get_decoder(syntax).as_array(
            encapsulate([image]), decoding_plugin=_PLUGINS[syntax], **options
        )


def video_stream(file: DicomFile) -> bytes:
    """Return the one MPEG-2, H.264 or HEVC stream that holds all the frames, still compressed."""
    with file.pixels() as stream, damage_from(Exception):
        parse_basic_offsets(stream)
        return b"".join(generate_fragments(stream))


def _to_grey(samples: Samples, description: dict[str, Any], header: Dataset) -> Samples:
    match description["photometric_interpretation"]:
        case "YBR_FULL" | "YBR_FULL_422":
            return samples[..., 0]
        case "PALETTE COLOR":
            levels = np.arange(1 << description["bits_allocated"], dtype=samples.dtype)
            colours = apply_color_lut(levels[np.newaxis], header)
            if colours.max() > 255:
                colours = colours >> 8
            return np.asarray(to_grey(colours.astype(np.uint8))[0].take(samples))
        case "MONOCHROME1" if samples.dtype.kind == "u":
            return np.asarray((1 << description["bits_stored"]) - 1 - samples)
        case "MONOCHROME1":
            return ~samples
        case "MONOCHROME2" | "RGB":
            return to_grey(samples) if samples.ndim == 3 else samples
        case other:
            raise ValueError(f"its colour space {other} is not supported; export it as RGB or grey")
