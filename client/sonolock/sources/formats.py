"""Choosing the reader for a path. Each format's library is imported only when it is needed."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from os import PathLike
from pathlib import Path

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.sources.folders import FolderReader, one_series
from sonolock.sources.reader import Reader, check_size, reading
from sonolock.sources.source import Source


class Kind(Enum):
    PICTURE = auto()
    DICOM = auto()
    RASTER = auto()
    NUMPY = auto()
    VIDEO = auto()


_SUFFIXES = {
    Kind.PICTURE: (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".webp"),
    Kind.DICOM: (".dcm", ".dicom", ".ima"),
    Kind.RASTER: (".mha", ".mhd", ".nrrd", ".nhdr", ".nii", ".nii.gz"),
    Kind.NUMPY: (".npy",),
    Kind.VIDEO: (
        *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".gif"),
        *(".ts", ".mts", ".ogv", ".flv", ".h264"),
    ),
}


def open_source(
    path: str | PathLike[str],
    spacing_mm: float | Sequence[float] | None = None,
    fps: float | None = None,
    landmarks_px: Sequence[Vector] = (),
    prefer_2d: bool = False,
) -> Source:
    """Open a file, or a folder of single frames.

    `spacing_mm` (one value, or x, y[, z]) and `fps` override what the file says.
    `landmarks_px` choose among the calibrated regions of a DICOM image.

    Many programs store a 2D cine as one 3D image whose third axis is time. It is read so if two
    spacings are given. With `prefer_2d` or 2D landmarks, it is read so unless the file states a
    spacing for its slices.
    """
    path = Path(path)
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    reader = _open_folder(path) if path.is_dir() else open_file(path)
    has_two_spacings = spacing_mm is not None and np.size(spacing_mm) == 2
    if has_two_spacings or prefer_2d or any(len(point) == 2 for point in landmarks_px):
        reader = reader.as_2d_frames(insist=has_two_spacings)
    return Source(reader, spacing_mm, fps, landmarks_px)


def kind_of(path: Path) -> Kind | None:
    """Return the format of a file, or None for a hidden file or one that holds no images."""
    name = path.name.lower()
    if name.startswith(".") or name == "dicomdir" or not path.is_file():
        return None
    for kind, suffixes in _SUFFIXES.items():
        if name.endswith(suffixes):
            return kind
    with path.open("rb") as file:  # scanners name DICOM files freely
        return Kind.DICOM if file.read(132)[128:] == b"DICM" else None


def open_file(path: Path) -> Reader:
    with reading(path):
        reader = _opener(path)(path)
    check_size(path, reader.count, reader.size_px)
    return reader


def _opener(path: Path) -> Callable[[Path], Reader]:
    match kind_of(path):
        case Kind.PICTURE:
            from sonolock.sources.pictures import PictureReader

            return PictureReader
        case Kind.DICOM:
            from sonolock.sources.dicom import open_dicom

            return open_dicom
        case Kind.RASTER:
            from sonolock.sources.rasters import RasterReader

            return RasterReader
        case Kind.NUMPY:
            from sonolock.sources.arrays import ArrayReader

            return ArrayReader
        case Kind.VIDEO:
            from sonolock.sources.videos import VideoReader

            return VideoReader
    raise InvalidInputError(
        f"cannot read {path}: it is not DICOM, a video, an image, MetaImage, NRRD, NIfTI or .npy"
    )


def _open_folder(folder: Path) -> Reader:
    by_kind: dict[Kind, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if kind := kind_of(path):
            by_kind.setdefault(kind, []).append(path)
    if (folder / "Data").is_dir() and all(len(files) == 1 for files in by_kind.values()):
        return _open_folder(folder / "Data")  # a sequence in CLUST's layout
    if not by_kind:
        raise InvalidInputError(f"the folder {folder} holds no images or volumes")
    # On a tie the scan wins over its preview pictures.
    kind, files = max(by_kind.items(), key=lambda item: (len(item[1]), item[0] != Kind.PICTURE))
    if len(files) == 1 and (only := open_file(files[0])).count > 1:
        return only
    if kind is Kind.DICOM:
        from sonolock.sources.dicom import DicomSeriesReader

        return DicomSeriesReader(folder, files, open_file)
    return FolderReader(folder, one_series(folder, files), open_file)
