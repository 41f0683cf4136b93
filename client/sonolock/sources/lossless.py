"""The lossless JPEG and JPEG-LS frames of a DICOM file.

Not through GDCM, which ends the process on a damaged header, nor FFmpeg, which misreads the
largest step of 16-bit lossless JPEG: that of a black first pixel.
"""

import re
import struct
from typing import Any

import imagecodecs
import numpy as np

from sonolock.sources.reader import Samples

_JPEG_LS = b"\xf7"


def decode_lossless(frame: bytes, options: dict[str, Any]) -> Samples:
    """Return the samples as stored. `options` is pydicom's account of the header."""
    size = struct.pack(">HHB", options["rows"], options["columns"], options["samples_per_pixel"])
    start = re.search(rb"(?s)\xff([\xc3\xf7])..." + re.escape(size), frame)
    if start is None:
        raise ValueError("a frame is not lossless JPEG of the size that the header states")
    if b"\xff\xd9" not in frame[start.end() :]:  # libjpeg would fill in the rest
        raise EOFError("a frame is incomplete")
    if start[1] == _JPEG_LS:
        samples = imagecodecs.jpegls_decode(frame)
    else:  # the same colour space in and out leaves the components as they are
        space = "RGB" if options["samples_per_pixel"] == 3 else None
        samples = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    # The shifts clear the unused bits, or fill them with the sign.
    unused = max(8 * samples.itemsize - options["bits_stored"], 0)
    kind = "i" if options["pixel_representation"] else "u"
    return np.asarray((samples << unused).view(f"{kind}{samples.itemsize}") >> unused)
