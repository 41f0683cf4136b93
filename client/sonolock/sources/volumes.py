"""Reading and writing the masks of a 3D target."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Geometry
from sonolock.sources.masks import MaskFile
from sonolock.sources.reader import silenced


def read_mask(path: Path) -> tuple[NDArray[np.bool_], Geometry]:
    """Return a lone mask's voxels [z, y, x], and its grid exactly as the file states it."""
    file = MaskFile(path)
    if file.count != 1:
        raise InvalidInputError(f"the mask {path} is not a single volume")
    return np.array(list(next(file.masks()))), file.geometry


def write_mask(path: Path, voxels: NDArray[np.bool_], geometry: Geometry) -> None:
    """Write a mask [z, y, x] as zeros and ones, in the format that the name's suffix says."""
    write_volume(path, np.asarray(voxels, np.bool_).view(np.uint8), geometry, compress=True)


def write_volume(path: Path, voxels: NDArray[Any], geometry: Geometry, compress: bool) -> None:
    """Write a volume [z, y, x] as MetaImage, NRRD or NIfTI."""
    import SimpleITK

    if voxels.shape != geometry.shape:
        raise InvalidInputError(
            f"voxels of shape {voxels.shape} are not on a {geometry.shape} grid"
        )
    itk: Any = SimpleITK
    image = itk.GetImageFromArray(voxels)
    image.SetSpacing(geometry.spacing_mm)
    image.SetOrigin(geometry.origin_mm)
    image.SetDirection(geometry.direction)
    with replacing(path) as scratch:
        suffixes = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
        written = scratch.with_name(path.name.removesuffix(suffixes) + suffixes.lower())
        try:
            with silenced():
                itk.WriteImage(image, str(written), compress, 1)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InvalidInputError(f"cannot write {path}: {cause}") from error
        written.replace(scratch)
        for pixels in set(scratch.parent.iterdir()) - {scratch}:  # a .mhd or .nhdr has two files
            pixels.replace(path.with_name(pixels.name))
