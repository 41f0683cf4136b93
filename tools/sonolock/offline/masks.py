"""A folder of the 3D target's masks, one per volume."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame
from sonolock.core.result import Result
from sonolock.core.state import TARGET_NAME
from sonolock.offline.table import Sink
from sonolock.sources import Source
from sonolock.sources.volumes import write_mask

_MASK_SUFFIXES = (".mha", ".mhd", ".nrrd", ".nhdr", ".nii", ".nii.gz")


@contextmanager
def writing_masks(folder: Path, source: Source) -> Iterator[Sink]:
    """Write each mask under its volume's name, empty when lost. They appear only on success."""
    if folder.exists() and not folder.is_dir():
        raise InvalidInputError(f"--masks-out {folder} is a file; give a folder")
    if folder.exists() and folder.samefile(source.path):
        raise InvalidInputError(f"masks in {folder} would replace its volumes; give another folder")
    is_truth = folder.name.lower() == "masks" and source.path.name.lower().split(".")[0] == "data"
    if is_truth and any(folder.glob("*")) and folder.parent.samefile(source.path.parent):
        raise InvalidInputError(f"{folder} holds the sequence's own contours; give another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".sonolock-") as scratch:

        def write(number: int, frame: Frame, result: Result) -> None:
            name, shape = source.name_of(number), frame.geometry.shape
            if not name.lower().endswith(_MASK_SUFFIXES):
                name += ".mha"
            mask = result[TARGET_NAME].mask
            voxels = mask.to_full(shape) if mask else np.zeros(shape, np.bool_)
            write_mask(Path(scratch, name), voxels, frame.geometry)

        yield write
        for file in list(Path(scratch).iterdir()):
            file.replace(folder / file.name)
