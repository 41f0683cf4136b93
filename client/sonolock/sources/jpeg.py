"""The JPEG frames of a DICOM file, whose colour space and depth pydicom may get wrong."""

import io
import re
import struct
from typing import Any

import imagecodecs
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from sonolock.sources.reader import DamagedError, Samples, damage_from

_JPEG_LS = b"\xf7"


def decode_baseline(frame: bytes, label: str) -> tuple[Samples, str]:
    """Return the samples of an 8-bit lossy JPEG and their photometric interpretation.

    `label` is the DICOM header's. Scanners often label YCbCr as RGB, so the frame overrules it.
    """
    with damage_from(OSError, SyntaxError), JpegImageFile(io.BytesIO(frame)) as image:
        if image.mode == "L":
            return np.asarray(image), label if label.startswith(("MONO", "PAL")) else "MONOCHROME2"
        names, *sampling, _ = zip(*image.layer, strict=True)
        is_named_rgb, is_jfif = bytes(names) == b"RGB", "jfif" in image.info
        if "adobe_transform" in image.info or (is_named_rgb and not is_jfif):
            return np.asarray(image), "RGB"  # libjpeg reads these marks, and converts by them
        is_subsampled = any(len(set(factors)) > 1 for factors in sampling)  # only chroma ever is
        is_rgb = bytes(names).upper() == b"RGB"
        if not is_rgb and (is_jfif or label != "RGB" or is_subsampled):
            image.draft("L", image.size)  # the luma alone is decoded in half the time
            return np.asarray(image), "MONOCHROME2"
        image.draft("YCbCr", image.size)  # which leaves the components as they are stored
        samples = np.asarray(image)
    return samples, "YBR_FULL" if not is_rgb and _is_greyer_as_ybr(samples) else "RGB"


def _is_greyer_as_ybr(samples: Samples) -> bool:
    # Ultrasound is mostly grey, which is three equal values in RGB and a chroma of 128 in YCbCr.
    few = samples[::4, ::4].astype(np.int16)
    colour_as_rgb, colour_as_ybr = np.abs(np.diff(few)).mean(), np.abs(few[..., 1:] - 128).mean()
    return bool(2 * colour_as_ybr < colour_as_rgb)


def decode_deep(frame: bytes, options: dict[str, Any]) -> Samples:
    """Return the stored samples of a lossless JPEG, JPEG-LS or 12-bit JPEG frame.

    `options` is pydicom's description of the header. Pillow decodes none of these. GDCM ends the
    process on a damaged header, and FFmpeg misreads a 16-bit frame whose first pixel is black.
    """
    size = struct.pack(">HHB", options["rows"], options["columns"], options["samples_per_pixel"])
    start = re.search(rb"(?s)\xff([\xc1\xc3\xf7])..." + re.escape(size), frame)
    if start is None:
        raise DamagedError("a frame is not a JPEG of the size that the header states")
    if b"\xff\xd9" not in frame[start.end() :]:  # libjpeg would fill in the rest
        raise DamagedError("a frame is incomplete")
    with damage_from(RuntimeError):
        if start[1] == _JPEG_LS:
            samples = imagecodecs.jpegls_decode(frame)
        else:  # the same colour space in and out leaves the components as they are
            space = "RGB" if options["samples_per_pixel"] == 3 else None
            samples = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    # The shifts clear the unused bits, or fill them with the sign.
    unused = max(8 * samples.itemsize - options["bits_stored"], 0)
    kind = "i" if options["pixel_representation"] else "u"
    return np.asarray((samples << unused).view(f"{kind}{samples.itemsize}") >> unused)
