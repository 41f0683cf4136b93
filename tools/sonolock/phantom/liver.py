"""A 2D liver phantom whose landmarks are known exactly."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Frame, Geometry
from sonolock.phantom.breathing import Breathing
from sonolock.phantom.neighbours import Streak, branch
from sonolock.phantom.probe import ProbeMove, Wall
from sonolock.phantom.scanner import Scanner, ScannerSettings
from sonolock.phantom.screen import Overlay, grabbed
from sonolock.phantom.texture import Field, Texture, sampled
from sonolock.phantom.vessels import Vessel

Motion = Callable[[float], tuple[float, float, float]]  # seconds to x, y and out-of-plane mm

_SCATTER_PX = 0.7  # coarse enough to survive interpolation
_SPECKLE_DEPTH_MM = 2.0  # slices this far apart share little speckle
_VESSEL_GAP_MM = 12.0
_WALL_SHARE = 0.125  # of the image's height


@dataclass(frozen=True)
class PhantomSettings:
    """The scene and its hardships."""

    seed: int = 0
    size_px: tuple[int, int] = (640, 480)
    spacing_mm: float = 0.3
    fps: float = 20.0
    landmarks: int = 3
    lookalikes: int = 0  # copies of each landmark, close to it
    faint: bool = False  # also draw small and barely visible landmarks
    spread: float = 0.4  # the share of the image's width and height that holds landmarks
    breath_mm: float = 12.0
    out_of_plane_mm: float = 2.5
    texture_db: float = 2.0  # unevenness of the tissue
    irregular: float = 0.0  # the share of vessels that are sheathed, branch, slant or collapse
    streaks_per_cm2: float = 0.0
    deformation: float = 1.0  # scales the strain that a breath brings
    speckle_life_s: float = math.inf  # speckle renews in about this time, even at rest
    rib_db: float = 0.0
    clutter_db: float = -20.0
    coughs_s: tuple[float, ...] = ()
    breath_holds_s: tuple[tuple[float, float], ...] = ()  # spans at deep inhale
    lifts_s: tuple[tuple[float, float], ...] = ()  # spans with the probe off the skin
    scanner: ScannerSettings = field(default_factory=ScannerSettings)
    wall_mm: float = 0.0  # the thickness of the body wall, under which the liver slides
    overlay: bool = False  # burned-in text, a depth scale, a grey bar and a clock
    grabber_noise: float = 0.0  # sigma in grey levels, over the whole screen
    probe: Callable[[float], ProbeMove] | None = None  # of seconds; fan, shadow and overlay stay


def as_on_screen(settings: PhantomSettings) -> PhantomSettings:
    """Add a body wall in proportion to the image, and an overlay."""
    wall_mm = _WALL_SHARE * settings.size_px[1] * settings.spacing_mm
    return replace(settings, wall_mm=wall_mm, overlay=True)


@dataclass(frozen=True, eq=False)
class Shot:
    """A frame and the truth about it."""

    frame: Frame
    truth_px: Floats  # (landmarks, 2)
    hidden: NDArray[np.bool_]  # (landmarks,)


@dataclass(frozen=True)
class _Pose:
    """Where the tissue is: moved, strained about the image's centre, and rippled."""

    shift_mm: Floats
    depth_mm: float
    strain: Floats
    ripple_mm: Floats


class Phantom:
    """Speckled, deforming tissue with vessels. With `motion`, it moves rigidly by exactly that."""

    def __init__(self, settings: PhantomSettings | None = None, motion: Motion | None = None):
        self.settings = settings = settings or PhantomSettings()
        self.geometry = Geometry(settings.size_px, (settings.spacing_mm,) * 2)
        self._motion = motion
        rng = np.random.default_rng(settings.seed)
        shape, px_per_mm = self.geometry.shape, 1 / settings.spacing_mm
        self._extent_mm = np.array(settings.size_px) * settings.spacing_mm
        self._breathing = Breathing(rng, settings.coughs_s, settings.breath_holds_s)
        heading = rng.uniform(0.25, 1.1)
        self._direction = np.array([rng.choice([-1, 1]) * math.cos(heading), math.sin(heading)])
        self._strain_per_mm = rng.normal(0, 0.003, (2, 2))
        self._strain_per_mm += rng.normal(0, 0.003) * np.array([[0, -1], [1, 0]])
        self._ripple_per_mm = rng.normal(0, 0.04, 2)
        self._vessels = self._place_vessels(rng)
        self._scatter = Texture(rng, (*shape, 2), (_SCATTER_PX,) * 2, rng.uniform(0.7, 1.6))
        self._lobes = Texture(rng, shape, (4 * px_per_mm, 3 * px_per_mm), rng.uniform(2, 6))
        grain_px = (rng.uniform(1, 2.5) * px_per_mm, rng.uniform(0.5, 1.1) * px_per_mm)
        self._strands = Texture(rng, shape, grain_px, rng.uniform(1.2, 3.5))
        self._fat = Texture(rng, shape, (2.5 * px_per_mm, 1.6 * px_per_mm), rng.uniform(2, 6))
        self._diaphragm_db = self._draw_diaphragm(rng)
        self._scanner = Scanner(
            settings.scanner, rng, shape, settings.spacing_mm, settings.rib_db, settings.clutter_db
        )
        self._streaks: list[Streak] = []
        self._roughen(np.random.default_rng([settings.seed, 0, 1]))
        self._wall = self._overlay = None
        if settings.wall_mm:
            width_mm = float(self._extent_mm[0])
            self._wall = Wall(rng, settings.wall_mm, width_mm, settings.spacing_mm, _SCATTER_PX)
        if settings.overlay:
            self._overlay = Overlay(self.geometry, self._scanner.face.middle_mm.imag)

    def play(self, seconds: float) -> Iterator[Shot]:
        """Yield the frames of the first `seconds`, as fast as they can be drawn."""
        fps = self.settings.fps
        return (self.at(index / fps) for index in range(round(seconds * fps)))

    def at(self, time_s: float) -> Shot:
        """Return the frame at any instant."""
        settings, pose = self.settings, self._pose(time_s)
        lifted = any(start_s <= time_s < end_s for start_s, end_s in settings.lifts_s)
        x_mm, y_mm = (
            np.arange(n, dtype=np.float32) * settings.spacing_mm for n in settings.size_px
        )
        face, move = self._scanner.face, settings.probe(time_s) if settings.probe else ProbeMove()
        source_mm = self._source_mm(*face.to_body(x_mm, y_mm[:, None], move), pose)
        x_px, y_px = [m / settings.spacing_mm for m in source_mm]
        tissue_db = sampled(self._tissue_db(pose.depth_mm, time_s), x_px, y_px)
        renewal_mm = _SPECKLE_DEPTH_MM * time_s / settings.speckle_life_s
        scatter = sampled(self._scatter.at(pose.depth_mm + renewal_mm), x_px, y_px)
        truth_mm = face.to_image(self._landmarks_mm(pose), move)
        truth_px = truth_mm / settings.spacing_mm
        hidden = np.array([lifted or not self._scanner.sees(*p) for p in truth_px], bool)
        if self._wall:
            self._wall.cover(
                tissue_db, scatter, *face.along_and_below_mm(x_mm, y_mm[:, None], move)
            )
            across_mm, down_mm = truth_mm.T.astype(np.float32)
            hidden |= face.along_and_below_mm(across_mm, down_mm, move)[1] < settings.wall_mm
        rng = np.random.default_rng([settings.seed, abs(round(time_s * 1e6))])
        pixels = self._scanner.image(
            tissue_db - 70 if lifted else tissue_db,
            scatter,
            _SCATTER_PX,
            gain_db=math.sin(time_s / 3.3),
            rng=rng,
        )
        if self._overlay:
            self._overlay.burn(pixels, time_s)
        if settings.grabber_noise:
            pixels = grabbed(pixels, settings.grabber_noise, rng)
        return Shot(Frame(pixels, self.geometry, time_s), truth_px, hidden)

    def _pose(self, time_s: float) -> _Pose:
        if self._motion:
            x_mm, y_mm, depth_mm = self._motion(time_s)
            return _Pose(np.array([x_mm, y_mm]), depth_mm, np.zeros((2, 2)), np.zeros(2))
        breath = self._breathing.depth(time_s) - 0.4
        travel_mm = self.settings.breath_mm * breath
        # The liver comes back by another path than it left, and creeps through the plane.
        lag = self._breathing.depth(time_s - 0.3) - 0.4 - breath
        sideways_mm = 0.15 * self.settings.breath_mm * lag * self._direction[::-1] * (1, -1)
        return _Pose(
            travel_mm * self._direction + sideways_mm,
            self.settings.out_of_plane_mm * (0.7 * breath + 0.6 * math.sin(time_s / 19)),
            travel_mm * self.settings.deformation * self._strain_per_mm,
            travel_mm * self.settings.deformation * self._ripple_per_mm,
        )

    def _source_mm(self, x_mm: Field, y_mm: Field, pose: _Pose) -> list[Field]:
        """Return where the tissue now seen at (x, y) lies at rest."""
        (xx, xy), (yx, yy) = pose.strain.tolist()
        (shift_x, shift_y), (ripple_x, ripple_y) = pose.shift_mm.tolist(), pose.ripple_mm.tolist()
        u, v = x_mm - float(self._extent_mm[0] / 2), y_mm - float(self._extent_mm[1] / 2)
        return [
            (x_mm - shift_x - xx * u) - (xy * v + ripple_x * np.sin(v / 14)),
            (y_mm - shift_y - yy * v) - (yx * u + ripple_y * np.sin(u / 19)),
        ]

    def _landmarks_mm(self, pose: _Pose) -> Floats:
        """Invert the deformation, which is a contraction, by iteration."""
        vessels = self._vessels[: self.settings.landmarks]
        rest_mm = np.reshape([vessel.centre_mm(pose.depth_mm) for vessel in vessels], (-1, 2))
        seen_mm = rest_mm + pose.shift_mm
        for _ in range(10):
            x_mm, y_mm = seen_mm.T.astype(np.float32)
            seen_mm += rest_mm - np.transpose(self._source_mm(x_mm, y_mm, pose))
        return np.asarray(seen_mm, np.float64)

    def _tissue_db(self, depth_mm: float, time_s: float) -> Field:
        strands = self._strands.at(depth_mm)  # cubed: a few stand out, as small vessels do
        lobes, fat = self._lobes.at(depth_mm), self._fat.at(depth_mm)
        strands += 0.35 * lobes
        fat = np.clip(fat + 0.4 * lobes - 1.0, 0, 1.2)  # bright patches, as round portal veins
        texture = 0.8 * lobes + 3 * np.tanh(0.05 * strands * strands * strands) + 3.5 * fat
        tissue_db: Field = self.settings.texture_db * texture + self._diaphragm_db
        for streak in self._streaks:
            streak.paint(tissue_db, depth_mm, self.settings.spacing_mm)
        for vessel in self._vessels:
            vessel.pulsed(time_s).paint(tissue_db, depth_mm, self.settings.spacing_mm)
        return tissue_db

    def _roughen(self, rng: np.random.Generator) -> None:
        """Make some vessels irregular, and add what surrounds them."""
        for index in np.flatnonzero(rng.random(len(self._vessels)) < self.settings.irregular):
            vessel = self._vessels[index] = self._vessels[index].irregular(rng)
            self._streaks += [Streak.beside(vessel, rng) for _ in range(rng.integers(4))]
            if rng.random() < 0.25:
                self._vessels.append(branch(vessel, rng))
            if rng.random() < 0.3:
                self._streaks.append(Streak.tributary(vessel, rng))
        count = round(self.settings.streaks_per_cm2 * self._extent_mm.prod() / 100)
        self._streaks += [Streak.anywhere(self._extent_mm, rng) for _ in range(count)]

    def _draw_diaphragm(self, rng: np.random.Generator) -> Field:
        y_mm, x_mm = np.indices(self.geometry.shape, np.float32) * self.settings.spacing_mm
        width_mm, height_mm = self._extent_mm.tolist()
        centre_mm = rng.uniform(0.35, 0.65) * width_mm
        below_mm = np.hypot(x_mm - centre_mm, y_mm) - rng.uniform(0.86, 0.94) * height_mm
        bright_db = 16 * np.exp(-((below_mm / 1.8) ** 2)) - 5 * np.clip(below_mm / 6, 0, 1)
        return np.asarray(bright_db, np.float32)

    def _place_vessels(self, rng: np.random.Generator) -> list[Vessel]:
        """Return the landmarks, then their look-alikes."""
        settings = self.settings
        vessels: list[Vessel] = []

        def free_spot(centre_mm: Floats, reach_mm: Floats | float) -> Floats:
            for attempt in range(400):  # a crowded region grows
                spot_mm = centre_mm + rng.uniform(-1, 1, 2) * reach_mm * (1 + attempt / 400)
                if all(math.dist(spot_mm, other.home_mm) > _VESSEL_GAP_MM for other in vessels):
                    return np.asarray(spot_mm, np.float64)
            raise InvalidInputError("the phantom is too small for so many vessels")

        for _ in range(settings.landmarks):
            spot_mm = free_spot(self._extent_mm / 2, self._extent_mm * settings.spread / 2)
            vessels.append(Vessel.random(spot_mm, rng, settings.faint))
        for original in vessels[: settings.landmarks] * settings.lookalikes:
            vessels.append(replace(original, home_mm=free_spot(original.home_mm, 15.0)))
        return vessels
