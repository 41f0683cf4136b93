"""A probe's calibration as it was measured, and the rigid one that a session needs."""

from dataclasses import dataclass

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Geometry, Vector
from sonolock.core.settings import Calibration, is_rigid
from sonolock.sources.reader import format_size

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
# Plus's fCal fits each axis on its own, so its axes are not quite at right angles.
MAX_SKEW = 0.05
# A calibration in water fits a spacing that is a percent or two from the scanner's own. One step
# of the depth control changes the spacing by more than this fraction.
MAX_SPACING_MISMATCH = 0.03
_STOCK_SPACING_MM = 0.2


@dataclass(frozen=True, eq=False)
class ProbeCalibration:
    """Where an image lies on its probe, and where a clamped probe lies in the room.

    `image_to_probe` maps from pixel indices, as Plus's matrices do, unless its axes have a length
    of 1. In that case it maps from the image's millimetres.
    """

    image_to_probe: Floats  # 4x4
    ndim: int  # of the images. The third axis means nothing for a 2D image, and is ignored.
    probe_to_room: Floats | None = None  # None: each image comes with a pose
    max_pose_age_s: float = Calibration.max_pose_age_s

    def __post_init__(self) -> None:
        matrix = self.image_to_probe
        if not (np.abs(matrix).max() < 1e5 and np.allclose(matrix[3], (0, 0, 0, 1))):
            raise InvalidInputError(
                "the image-to-probe matrix must be finite and written row by row, "
                "with a last row of 0 0 0 1"
            )
        nearest_right_angles(matrix[:3, : self.ndim], "the image-to-probe matrix")
        if self.probe_to_room is not None and not is_rigid(self.probe_to_room):
            raise InvalidInputError(
                "the probe-to-room matrix must be rigid, in mm and written row by row: "
                "no scale or skew, and a last row of 0 0 0 1"
            )

    @property
    def spacing_mm(self) -> Vector | None:
        """The size of a pixel, if the matrix maps from pixels."""
        lengths = np.linalg.norm(self.image_to_probe[:3, : self.ndim], axis=0)
        return tuple(lengths.round(6).tolist()) if np.abs(lengths - 1).max() >= 0.005 else None

    def check_spacing(self, measured_mm: Floats) -> None:
        """Refuse images whose spacing shows that the matrix was measured at another depth."""
        own_mm = self.spacing_mm
        if own_mm and np.abs(measured_mm / own_mm - 1).max() > MAX_SPACING_MISMATCH:
            raise InvalidInputError(
                f"the scanner's spacing is {format_size(measured_mm.round(4).tolist())} mm and the "
                f"calibration's is {format_size(np.round(own_mm, 4).tolist())} mm; set the depth "
                "and zoom at which the probe was calibrated, or give the calibration for these"
            )

    def px_to_probe(self, geometry: Geometry) -> Floats:
        """Return the 4x4 matrix from a grid's pixels to the probe, with the measured skew."""
        matrix = self.image_to_probe.copy()
        axes = matrix[:3, : self.ndim]
        axes /= np.linalg.norm(axes, axis=0)
        if self.ndim == 2:
            matrix[:3, 2] = _normal(axes)
        if self.spacing_mm is None:
            return matrix @ px_to_mm(geometry)
        axes *= geometry.spacing_mm
        return matrix

    def for_session(self, geometry: Geometry) -> Calibration:
        """Return the nearest rigid calibration, which is exact at the centre of the image."""
        mm_to_probe = self.px_to_probe(geometry) @ np.linalg.inv(px_to_mm(geometry))
        rigid = mm_to_probe.copy()
        rigid[:3, :3] = _nearest_orthonormal(mm_to_probe[:3, :3])
        centre_mm = geometry.to_mm((np.array(geometry.size_px) - 1) / 2)
        rigid[:3, 3] += (mm_to_probe - rigid)[:3, : self.ndim] @ centre_mm
        fixed = () if self.probe_to_room is None else tuple(self.probe_to_room.ravel())
        return Calibration(tuple(rigid.ravel()), fixed, self.max_pose_age_s)

    def describe(self) -> str:
        """Say what was read, and what it costs to make it rigid."""
        spacing = "x".join(f"{mm:.4g}" for mm in self.spacing_mm or ())
        source = f"pixels of {spacing} mm" if spacing else "the image's millimetres"
        skew = describe_skew(self.image_to_probe[:3, : self.ndim])
        return f"the calibration maps from {source}; {skew}"


def nearest_right_angles(axes: Floats, owner: str) -> Floats:
    """Return the nearest perpendicular unit axes to 2 or 3 columns that are slightly skewed."""
    if not np.linalg.norm(axes, axis=0).all():
        raise InvalidInputError(f"{owner} has an axis of zero length")
    if round(skew := _skew(axes), 3) > MAX_SKEW:
        raise InvalidInputError(
            f"{owner} has a skew of {skew:.3f}, the cosine between two of its axes, and the limit "
            f"is {MAX_SKEW}; check its values, or calibrate again"
        )
    return _nearest_orthonormal(_unit(axes))


def describe_skew(axes: Floats) -> str:
    """Say how far the target can be off when these axes are taken to be perpendicular."""
    error = np.linalg.norm(_unit(axes) - _nearest_orthonormal(_unit(axes)), ord=2)
    return (
        f"its skew of {_skew(axes):.3f} is left out of the target, which is off by up to "
        f"{10 * error:.2f} mm for each 10 mm that it moves in the image"
    )


def is_unplaced(px_to_world: Floats, ndim: int) -> bool:
    """Whether a matrix only scales the pixels, with no rotation and no offset."""
    scales = np.diag(px_to_world)[:ndim]
    is_upright = np.allclose(px_to_world[:3, :ndim], np.eye(3, ndim) * np.abs(scales), atol=1e-5)
    # Senders differ by half a pixel on where the centre of an image is.
    return is_upright and bool(np.abs(px_to_world[:3, 3]).max() <= scales.max())


def is_stock_matrix(px_to_world: Floats, ndim: int) -> bool:
    """Whether this is the matrix that Plus's stock configurations state, whatever the depth."""
    has_stock_spacing = np.allclose(np.diag(px_to_world)[:ndim], _STOCK_SPACING_MM, atol=1e-5)
    return has_stock_spacing and is_unplaced(px_to_world, ndim)


def px_to_mm(geometry: Geometry) -> Floats:
    """Return a grid as a 4x4 matrix. A 2D image lies at z = 0."""
    matrix, axes = np.eye(4), geometry.ndim
    matrix[:axes, :axes], matrix[:axes, 3] = geometry.axes_mm, geometry.origin_mm
    return matrix


def _unit(axes: Floats) -> Floats:
    return np.asarray(axes / np.linalg.norm(axes, axis=0))


def _normal(axes: Floats) -> Floats:
    return _unit(np.asarray(np.cross(axes[:, 0], axes[:, 1]), np.float64))


def _skew(axes: Floats) -> float:
    return float(np.abs(_unit(axes).T @ _unit(axes) - np.eye(axes.shape[1])).max())


def _nearest_orthonormal(axes: Floats) -> Floats:
    left, _, right = np.linalg.svd(axes, full_matrices=False)
    return np.asarray(left @ right)
