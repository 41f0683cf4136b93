"""Reading the transform between the coordinates of a scan and those of its contours.

Each kind of file has its own direction and axes. They all end here as one 4x4 matrix, which maps
a point of the scan to the same point among the contours, in LPS millimetres.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats
from sonolock.igtl.calibration import RAS_TO_LPS
from sonolock.igtl.matrices import read_matrix
from sonolock.sources.formats import Kind, kind_of
from sonolock.sources.reader import DamagedError, reading, silenced

_ITK_TEXT = b"#Insight Transform File"
_ITK_BINARY_SUFFIXES = (".h5", ".hdf5", ".mat")
_MOST_STRETCH = 1.5  # beyond this a matrix is in other units, or maps from voxels


class Moving(StrEnum):
    MASKS = "masks"
    SCAN = "scan"


class Axes(StrEnum):
    LPS = "lps"
    RAS = "ras"


@dataclass(frozen=True)
class Registration:
    """What the user says of the two frames. Without a file, they are one and the same."""

    path: Path | None = None
    moving: Moving | None = None  # what the transform moves onto the other
    axes: Axes | None = None  # of a plain matrix

    def scan_to_masks(self, scan_uid: str, masks_uid: str) -> Floats:
        """Return the matrix between frames with these DICOM UIDs, either of which may be empty."""
        if (path := self.path) is None:
            return np.eye(4)
        if not path.is_file():
            raise InvalidInputError(f"the transform {path} does not exist")
        with reading(path), silenced():
            if kind_of(path) is Kind.DICOM:
                if self.moving or self.axes:
                    raise InvalidInputError(f"{path} names its frames; drop --moving and --axes")
                return _read_dicom(path, scan_uid, masks_uid)
            if self.moving is None:
                raise InvalidInputError(
                    f"{path} does not say which way it goes; add --moving masks if it moves the "
                    "contours onto the scan, or --moving scan if it moves the scan onto them"
                )
            fixed_to_moving = self._fixed_to_moving(path)
        return fixed_to_moving if self.moving is Moving.MASKS else _inverse(fixed_to_moving)

    def _fixed_to_moving(self, path: Path) -> Floats:
        with path.open("rb") as file:
            is_itk = _ITK_TEXT in file.read(64) or path.suffix.lower() in _ITK_BINARY_SUFFIXES
        if is_itk:
            if self.axes:
                raise InvalidInputError(f"{path} is an ITK transform, always in LPS; drop --axes")
            return _checked(path, _read_itk(path))
        matrix = _checked(path, read_matrix(path, "Moving", "Fixed"))
        if self.axes is None:
            raise InvalidInputError(
                f"{path} does not say in which axes it is; add --axes ras for a matrix as "
                "3D Slicer shows it, or --axes lps for DICOM's axes"
            )
        return _inverse(RAS_TO_LPS @ matrix @ RAS_TO_LPS if self.axes is Axes.RAS else matrix)


def _read_itk(path: Path) -> Floats:
    """ITK's files map points of the fixed image to the moving one, as resampling needs."""
    import SimpleITK

    itk: Any = SimpleITK
    if path.suffix.lower() in _ITK_BINARY_SUFFIXES:
        transform = itk.ReadTransform(str(path))
    else:
        text = path.read_text("utf-8-sig")
        _check_itk_text(text)
        with TemporaryDirectory() as folder:  # ITK takes only its own suffixes, in lower case
            (copy := Path(folder, "copy.tfm")).write_text(text)
            transform = itk.ReadTransform(str(copy))
    if transform.GetDimension() != 3 or not transform.IsLinear():
        raise ValueError(
            "it is not a linear 3D transform; apply it to the contours in the program that made it"
        )
    origin, *tips = (transform.TransformPoint(point) for point in np.eye(4, 3, -1).tolist())
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.subtract(tips, origin).T, origin
    return matrix


def _check_itk_text(text: str) -> None:
    """ITK reads an incomplete transform as the identity, and only the first of a list."""
    keys = [line.partition(":")[0].strip() for line in text.splitlines()]
    is_chain = "CompositeTransform" in text
    count = keys.count("Transform") - is_chain
    if count > 1 and not is_chain:
        raise ValueError("it lists several transforms; save them as one")
    if not 0 < count <= min(keys.count("Parameters"), keys.count("FixedParameters")):
        raise DamagedError("a transform in it lacks its Parameters or FixedParameters")


def _read_dicom(path: Path, scan_uid: str, masks_uid: str) -> Floats:
    """A Spatial Registration maps each frame that it lists into its own frame."""
    import pydicom

    dataset = pydicom.dcmread(path, force=True)
    if "RegistrationSequence" not in dataset:
        raise ValueError("it is not a Spatial Registration, or is a deformable one")
    to_own = {str(dataset.FrameOfReferenceUID): np.eye(4)}
    for item in dataset.RegistrationSequence:
        matrices = [
            np.array(step.FrameOfReferenceTransformationMatrix, float).reshape(4, 4)
            for step in item.MatrixRegistrationSequence[0].MatrixSequence
        ]
        if uid := item.get("FrameOfReferenceUID"):  # the first matrix is applied first
            to_own[str(uid)] = _checked(path, reduce(np.matmul, reversed(matrices)))
    # A file that is not DICOM names no frame. It is in the other of the two that are registered.
    others = set(to_own) - {scan_uid, masks_uid}
    other = others.pop() if len(to_own) == 2 and len(others) == 1 else ""
    scan, masks = scan_uid or other, masks_uid or other
    if scan == masks or not {scan, masks} <= set(to_own):
        raise InvalidInputError(
            f"{path} registers the frames of reference {', '.join(to_own)}, but the scan is in "
            f"{scan_uid or 'an unnamed one'} and the contours in {masks_uid or 'an unnamed one'}"
        )
    return _inverse(to_own[masks]) @ to_own[scan]


def _checked(path: Path, matrix: Floats) -> Floats:
    if not (np.isfinite(matrix).all() and np.allclose(matrix[3], (0, 0, 0, 1))):
        raise InvalidInputError(f"{path} must be written row by row, with a last row of 0 0 0 1")
    stretches = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if stretches.max() > _MOST_STRETCH or stretches.min() < 1 / _MOST_STRETCH:
        raise InvalidInputError(
            f"{path} scales lengths by {stretches.min():.3g} to {stretches.max():.3g}; "
            "a registration maps millimetres to millimetres"
        )
    if np.linalg.det(matrix) < 0:
        raise InvalidInputError(f"{path} mirrors the patient, which no registration does")
    return matrix


def _inverse(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.inv(matrix), np.float64)
