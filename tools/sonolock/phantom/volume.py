"""A 3D liver phantom with exact truth: a lobed lesion among winding vessels, seen in a fan.

x is lateral, y is depth and z is elevation. Breathing moves the tissue mostly along x, squeezes
it against the probe and shears it, so the lesion changes shape as well as place.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sonolock.core.frame import Floats, Frame, Geometry, Vector
from sonolock.core.observation import Mask
from sonolock.phantom.tissue3d import Lesion, draw_tissue
from sonolock.volume.estimate import tight_mask

BREATH_S = 4.3
NOISE_GREY = 5.0
GRAIN_GREY = 2.0
LIFTED_GREY = 12.0


@dataclass(frozen=True)
class VolumePhantomSettings:
    """The patient, the day and the scanner. The seed and the extent in mm fix the anatomy."""

    seed: int = 0
    size_px: tuple[int, int, int] = (96, 80, 72)
    spacing_mm: float | tuple[float, float, float] = 0.9
    fps: float = 4.0
    amplitude_mm: float = 12.0
    lesion_db: float = -9.0
    day: int = 0  # another day has the same anatomy, with new speckle
    setup_mm: Vector = (0.0, 0.0, 0.0)  # how the patient lies on that day
    setup_deg: Vector = (0.0, 0.0, 0.0)  # a rotation vector
    lifts_s: tuple[tuple[float, float], ...] = ()  # when the probe is off the skin
    rib_db: float = 0.0  # the depth of a shadow that stays with the probe
    lookalike: bool = False  # a second lesion of the same shape


@dataclass(frozen=True, eq=False)
class VolumeShot:
    """A volume and its truth."""

    frame: Frame
    centre_mm: Floats
    mask: Mask | None  # None when the lesion has left the grid
    hidden: bool


class VolumePhantom:
    """Renders volumes, each fixed by its time alone.

    With `motion`, a function from seconds to x, y, z in mm, tissue moves rigidly by exactly that.
    """

    def __init__(
        self,
        settings: VolumePhantomSettings | None = None,
        motion: Callable[[float], ArrayLike] | None = None,
    ) -> None:
        self.settings = settings = settings or VolumePhantomSettings()
        self._motion = motion
        spacing_mm = np.broadcast_to(settings.spacing_mm, 3).astype(float)
        self.geometry = Geometry(settings.size_px, tuple(spacing_mm.tolist()))
        self._half_mm = (np.array(settings.size_px) - 1) * spacing_mm / 2
        self._lesion = Lesion(settings.seed)
        self._tissue = draw_tissue(
            self._lesion,
            self._half_mm,
            (settings.seed, settings.day),
            settings.lesion_db,
            settings.lookalike,
        )
        self._turn = Rotation.from_rotvec(settings.setup_deg, degrees=True).as_matrix()
        self._axes_mm = [
            np.linspace(-h, h, n) for h, n in zip(self._half_mm, settings.size_px, strict=True)
        ]

    def at(self, time_s: float) -> VolumeShot:
        settings = self.settings
        hidden = any(start <= time_s < end for start, end in settings.lifts_s)
        shift_mm, breath = self._breathing(time_s)
        rng = np.random.default_rng([settings.seed, settings.day, round(time_s * 1e6) % 2**63])
        x, y, z = self._axes_mm
        # Attenuation that the gain does not quite make up for, and the rib's shadow.
        shade = -0.15 * y[:, None] - 3 * settings.rib_db * np.exp(-(((x - 8) / 5) ** 2))
        fan_mm = 0.75 * self._half_mm[:, None] + 0.45 * (y + self._half_mm[1] / 2)
        in_fan = np.abs(x) < fan_mm[0, :, None]
        pixels = np.empty(self.geometry.shape, np.uint8)
        along_x, along_y, along_z = self._to_tissue(self._axes_mm, shift_mm, breath)
        plane_mm = along_y[:, None] + along_x
        # Part of a scanner's noise has a grain, which is how a live picture differs from a copy.
        grain = GRAIN_GREY * rng.standard_normal(np.add(pixels.shape, 3) // 4, np.float32)
        grain = grain.repeat(4, 1).repeat(4, 2)[:, : len(y), : len(x)]
        for k in range(len(z)):
            grey = NOISE_GREY * rng.standard_normal(shade.shape, np.float32) + grain[k // 4]
            if hidden:
                grey += LIFTED_GREY
            else:
                grey += np.nan_to_num(self._tissue.sample(plane_mm + along_z[k]), nan=90) + shade
            pixels[k] = np.clip(grey, 1, 255) * (in_fan & (abs(z[k]) < fan_mm[2, :, None]))
        centre_mm, mask = self._truth(shift_mm, breath)
        return VolumeShot(Frame(pixels, self.geometry, time_s), centre_mm, mask, hidden)

    def play(self, seconds: float) -> Iterator[VolumeShot]:
        """Yield the volumes of the first seconds, as fast as they can be drawn."""
        fps = self.settings.fps
        return (self.at(n / fps) for n in range(round(seconds * fps)))

    def _breathing(self, time_s: float) -> tuple[Floats, float]:
        """Return the lesion's shift, and the depth of breath in mm, which deforms the tissue."""
        if self._motion is not None:
            return np.add(self.settings.setup_mm, np.asarray(self._motion(time_s), float)), 0.0
        phase = np.pi * time_s / BREATH_S + 0.3 * np.sin(time_s / 3.1)
        breath = self.settings.amplitude_mm * (
            (1 + 0.2 * np.sin(time_s / 5.3)) * np.sin(phase) ** 4 - 0.4
        )
        loop_mm = 0.08 * self.settings.amplitude_mm * np.sin(2 * phase)  # in and out differ
        return self.settings.setup_mm + breath * np.array([0.9, 0.35, 0.2]) + (
            0,
            0,
            loop_mm,
        ), breath

    def _to_tissue(self, axes_mm: list[Floats], shift_mm: Floats, breath: float) -> list[Floats]:
        """Return a part for each axis. A voxel shows the tissue at the sum of its three parts."""
        x, y, z = (axis - shift for axis, shift in zip(axes_mm, shift_mm, strict=True))
        squeeze = 0.25 * breath * (1 - np.exp(-np.maximum(y, -40) / 35))
        shear, sag = 0.2 * breath * np.tanh(z / 20), 0.2 * breath * (1 - np.exp(-((x / 25) ** 2)))
        parts = ([x, sag, 0 * x], [0 * y, y + squeeze, 0 * y], [shear, 0 * z, z])
        return [np.transpose(part) @ self._turn for part in parts]

    def _truth(self, shift_mm: Floats, breath: float) -> tuple[Floats, Mask | None]:
        """Draw the lesion on the volume's grid, continued beyond its faces."""
        spacing_mm, reach_mm = self.geometry.spacing_mm, 1.4 * self._lesion.reach_mm
        low = np.floor((self._half_mm + shift_mm - reach_mm) / spacing_mm).astype(int)
        axes_mm = [
            (start + np.arange(2 * reach_mm / step + 2)) * step - half
            for start, step, half in zip(low, spacing_mm, self._half_mm, strict=True)
        ]
        x, y, z = self._to_tissue(axes_mm, shift_mm, breath)
        depth_mm = self._lesion.depth_mm(z[:, None, None] + y[:, None] + x)
        # Partly covered voxels count in part, so the centre is not tied to the grid.
        share = np.clip(0.5 + depth_mm / (2 * max(spacing_mm)), 0, 1)
        centre_px = low + (np.indices(share.shape) * share).sum(axis=(1, 2, 3))[::-1] / share.sum()
        first = np.maximum(low, 0)
        box = tuple(map(slice, first - low, np.maximum(self.geometry.size_px - low, 0)))
        return self.geometry.to_mm(centre_px), tight_mask(depth_mm[box[::-1]] > 0, tuple(first))
