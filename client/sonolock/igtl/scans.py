"""Turning a scanner's IMAGE and TRANSFORM messages into frames."""

import logging
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Frame, Geometry, Pixels, Vector
from sonolock.core.settings import is_rigid
from sonolock.igtl.calibration import (
    RAS_TO_LPS,
    describe_skew,
    is_stock_matrix,
    is_unplaced,
    nearest_right_angles,
)
from sonolock.igtl.contents import Image, decode_image, decode_transform
from sonolock.igtl.messages import Message
from sonolock.igtl.settings import BridgeSettings
from sonolock.sources.levels import Levels
from sonolock.sources.reader import Samples, format_size, to_grey
from sonolock.sources.source import per_axis

# Spacings are sent in single precision, so they vary by this fraction as a tracked image turns.
_SAME_SPACING = 1e-4
_MAX_OFF_PLANE_MM = 2.0
LIBRARY_RULE = "volumes need --library, and 2D images take none"

__all__ = ["LIBRARY_RULE", "Poses", "Scan", "ScanMaker"]

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Scan:
    """A frame, and where it lies in the world: the coordinates that clients use."""

    frame: Frame
    stamp_s: float  # the scanner's own
    px_to_world: Floats | None  # 4x4; None while the probe's pose is unknown
    is_lps: bool = True
    pose_age_s: float = 0.0

    def to_world(self, point_px: Vector) -> Vector | None:
        if self.px_to_world is None:
            return None
        steps, origin = self.px_to_world[:3, : len(point_px)], self.px_to_world[:3, 3]
        return tuple((steps @ point_px + origin).tolist())

    def move_to_world(self, move_mm: Vector) -> Vector | None:
        """Convert a displacement from the frame's own millimetres."""
        if self.px_to_world is None:
            return None
        move_px = np.linalg.solve(self.frame.geometry.axes_mm, move_mm)
        return tuple((self.px_to_world[:3, : len(move_mm)] @ move_px).tolist())

    def to_px(self, point_mm: Vector) -> Vector:
        """Return the pixel of a 2D frame that lies at a point."""
        if self.px_to_world is None:
            raise InvalidInputError("the probe's pose is unknown")
        if not np.isfinite(point_mm).all():
            raise InvalidInputError("its position is not finite")
        steps, offset_mm = self.px_to_world[:3, :2], point_mm - self.px_to_world[:3, 3]
        point_px = np.linalg.lstsq(steps, offset_mm)[0]
        if (away_mm := np.linalg.norm(steps @ point_px - offset_mm)) > _MAX_OFF_PLANE_MM:
            raise InvalidInputError(f"it lies {away_mm:.1f} mm off the image's plane")
        return tuple(point_px.tolist())

    def as_image(self) -> Image | None:
        if self.px_to_world is None:
            return None
        pixels = self.frame.pixels
        return Image(pixels.reshape(-1, *pixels.shape[-2:], 1), self.px_to_world, self.is_lps)


class Pose(NamedTuple):
    probe_to_room: Floats | None  # None: the tracker could not see the probe
    stamp_s: float
    received_s: float


class Poses:
    """The probe's latest poses."""

    def __init__(self) -> None:
        self._recent: deque[Pose] = deque(maxlen=64)

    def add(self, message: Message, received_s: float) -> None:
        matrix, said = decode_transform(message), message.metadata
        is_valid = (
            said.get("TransformStatus", "OK").upper() == "OK"
            and said.get("TransformValid", "1").lower() in ("1", "true")
            and is_rigid(matrix)
            # Plus sends the identity for a probe that is out of view, if it is set to send
            # invalid transforms. By default it sends nothing, and the last pose grows stale.
            and not np.array_equal(matrix, np.eye(4))
        )
        self._recent.append(Pose(matrix if is_valid else None, message.stamp_s, received_s))

    def has_reached(self, stamp_s: float) -> bool:
        return bool(self._recent) and 0 < stamp_s <= self._recent[-1].stamp_s

    def nearest(self, stamp_s: float, received_s: float) -> tuple[Floats | None, float]:
        """Return the pose for an image, and how far apart they are in time."""

        def gap_s(pose: Pose) -> float:
            is_stamped = stamp_s and pose.stamp_s
            return abs(stamp_s - pose.stamp_s if is_stamped else received_s - pose.received_s)

        if not self._recent or self._recent[-1].probe_to_room is None:
            return None, 0.0
        pose = min(reversed(self._recent), key=gap_s)
        return pose.probe_to_room, gap_s(pose)


class ScanMaker:
    """Keeps the grid and the grey levels of a stream the same from frame to frame."""

    def __init__(self, settings: BridgeSettings) -> None:
        self._settings = settings
        self._levels: Levels | None = None
        self._header: object = None
        self._grid: Geometry | None = None
        self._px_to_world = np.eye(4)
        self._first_stated_mm: Floats | None = None

    def continue_on(self, grid: Geometry) -> None:
        """Use a session's grid for images that differ from it only by rounding."""
        self._grid, self._header = grid, None

    def make(self, message: Message, captured_at_s: float) -> Scan:
        image = decode_image(message)
        *sides, components = image.samples.shape
        shape = [side for side in sides if side > 1]
        if len(shape) < 2 or components not in (1, 3, 4):
            raise InvalidInputError("the IMAGE is not a grey or colour picture or volume")
        pixels = self._to_8_bits(image.samples.reshape(*shape, components))
        is_lps = image.is_lps or self._settings.assume_lps
        header = (sides, image.px_to_world.tobytes(), is_lps)
        if self._grid is None or header != self._header:
            self._grid, self._px_to_world = self._locate(image, is_lps)
            self._header = header
        frame = Frame(pixels, self._grid, captured_at_s)
        return Scan(frame, message.stamp_s, self._px_to_world, is_lps)

    def place(self, scan: Scan, probe_to_room: Floats | None, pose_age_s: float) -> Scan:
        """Put a scan in the room, if there is a calibration."""
        calibration = self._settings.calibration
        if calibration is None:
            return scan
        pose = probe_to_room if calibration.probe_to_room is None else calibration.probe_to_room
        px_to_room = None
        if pose is not None and pose_age_s <= calibration.max_pose_age_s:
            px_to_room = pose @ calibration.px_to_probe(scan.frame.geometry)
        frame = replace(scan.frame, probe_to_room=probe_to_room)
        return Scan(frame, scan.stamp_s, px_to_room, False, pose_age_s)

    def _locate(self, image: Image, is_lps: bool) -> tuple[Geometry, Floats]:
        """Return the grid to track on, and its place in the scanner's coordinates."""
        sides = image.samples.shape[2::-1]
        size_px = tuple(side for side in sides if side > 1)
        calibration = self._settings.calibration
        if calibration and calibration.ndim != len(size_px):
            raise InvalidInputError(LIBRARY_RULE)
        # Senders differ on which axis of a 2D image has length 1. Here it goes last.
        px_to_world = image.px_to_world[:, [*sorted(range(3), key=lambda a: sides[a] == 1), 3]]
        spacing_mm = self._spacing(px_to_world, size_px)
        steps_mm = px_to_world[:3, : len(size_px)]
        steps_mm *= spacing_mm / np.linalg.norm(steps_mm, axis=0)
        grid = Geometry(size_px, spacing_mm)
        if grid.ndim == 3:
            grid = self._place_volume(grid, px_to_world, is_lps)
        # Any change of grid voids the session's landmarks, so rounding must not make one.
        return self._grid if self._grid and self._grid.is_same_grid(grid) else grid, px_to_world

    def _place_volume(self, plain: Geometry, px_to_world: Floats, is_lps: bool) -> Geometry:
        """Return a volume's grid in the coordinates of the files that a library is built from."""
        calibration = self._settings.calibration
        if calibration and not is_lps:
            # Plus labels every image RAS, whichever frame its matrix leads to. Its calibrations
            # start from the voxels, so neither the label nor that matrix may be applied as well.
            if calibration.spacing_mm is None and not is_unplaced(px_to_world, 3):
                raise InvalidInputError(
                    "the calibration is in mm and the volumes carry a rotation or an offset, so "
                    "it could apply before or after that; give Plus's ImageToProbe matrix, which "
                    "includes the voxel size, or add --lps to apply this one after it"
                )
            return plain
        in_lps = px_to_world if is_lps else RAS_TO_LPS @ px_to_world
        direction = nearest_right_angles(in_lps[:3, :3], "the IMAGE's matrix")
        is_skewed = not np.allclose(direction * plain.spacing_mm, in_lps[:3, :3], atol=1e-4)
        if is_skewed and self._grid is None and calibration is None:
            log.info("the volumes' matrix is not rigid; %s", describe_skew(in_lps[:3, :3]))
        origin_mm = tuple(in_lps[:3, 3].tolist())
        return replace(plain, origin_mm=origin_mm, direction=tuple(direction.ravel().tolist()))

    def _spacing(self, px_to_world: Floats, size_px: tuple[int, ...]) -> Vector:
        stated_mm = np.linalg.norm(px_to_world[:3, : len(size_px)], axis=0)
        if not stated_mm.all():
            raise InvalidInputError("the IMAGE has an axis of zero length")
        is_in_pixels = np.abs(stated_mm - 1).max() < _SAME_SPACING
        is_placeholder = is_in_pixels or is_stock_matrix(px_to_world, len(size_px))
        calibration, given_mm = self._settings.calibration, self._settings.spacing_mm
        if calibration and not given_mm:
            given_mm = calibration.spacing_mm
            if not is_placeholder:
                calibration.check_spacing(stated_mm)
        if given_mm is None:
            if is_placeholder:
                raise InvalidInputError(
                    f"the scanner's spacing of {format_size(stated_mm.round(2).tolist())} mm is a "
                    "placeholder, which Plus sends at any depth; give the right one with --spacing"
                )
            return tuple(stated_mm.round(6).tolist())
        if self._first_stated_mm is None:
            self._first_stated_mm = stated_mm
        first_mm = self._first_stated_mm
        if (
            len(first_mm) != len(stated_mm)
            or np.abs(stated_mm / first_mm - 1).max() > _SAME_SPACING
        ):
            raise InvalidInputError(
                "the scanner's zoom has changed, so the spacing that was given no longer holds"
            )
        return per_axis(given_mm, size_px)

    def _to_8_bits(self, samples: Samples) -> Pixels:
        grey = samples[..., 0] if samples.shape[-1] == 1 else to_grey(samples)
        if grey.dtype == np.uint8:
            return grey
        if not np.isfinite(grey).all():
            raise InvalidInputError("the IMAGE holds NaN or infinite values")
        if self._levels is None and grey.min() < grey.max():
            self._levels = Levels.fitting(grey)
        return self._levels.apply(grey) if self._levels else np.zeros(grey.shape, np.uint8)
