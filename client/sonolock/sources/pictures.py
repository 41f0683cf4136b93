"""PNG, JPEG, TIFF and the like. A TIFF may hold a sequence."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from sonolock.sources.reader import DamagedError, Reader, Samples, reading, silenced


class PictureReader(Reader):
    def __init__(self, path: Path) -> None:
        self.path = path
        with silenced(native=False):
            if path.suffix.lower() in (".tif", ".tiff"):
                # Pillow only warns of a page whose directory is cut, and takes it for the last.
                warnings.filterwarnings("error", "Corrupt EXIF|Truncated File")
            try:
                with Image.open(path) as image:
                    self.size_px, self.count = image.size, getattr(image, "n_frames", 1)
                    self.pixel_aspect = _pixel_aspect(image)
            except UserWarning as warning:
                raise DamagedError("its list of pages is cut short") from warning

    def read(self, start: int) -> Iterator[Samples]:
        with reading(self.path), silenced(native=False):
            image = Image.open(self.path)
        with reading(self.path), image:
            for page in range(start, self.count):
                with silenced(native=image.format == "TIFF"):
                    image.seek(page)
                    is_grey = image.mode in ("L", "F") or image.mode.startswith("I")
                    samples = np.asarray(image if is_grey else image.convert("L"))
                yield samples


def _pixel_aspect(image: Image.Image) -> float:
    """A picture's density is for printing and gives no spacing, but it does give the shape."""
    stated = (image.info.get(key) for key in ("dpi", "aspect", "jfif_density", "resolution"))
    across, down = map(float, next(filter(None, stated), (1, 1)))
    return down / across if across > 0 and down > 0 else 1.0
