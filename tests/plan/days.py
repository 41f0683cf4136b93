"""A planning day and a later one, as a program would run them."""

import math
from dataclasses import replace

import cv2
import numpy as np

from sonolock.core.frame import Frame, Geometry
from sonolock.local import Session
from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings


def plan(frames, points_px, engine=None, **settings):
    """Track through frames, zero on the last, and return the snapshot."""
    with Session(engine=engine, **settings) as session:
        session.init_landmarks(frames[0], points_px)
        results = [session.track(frame) for frame in frames]
        session.zero_here()
        return session.snapshot(), results


def restore(snapshot, frames, engine=None):
    with Session.restore(snapshot, engine=engine) as session:
        return [session.track(frame) for frame in frames]


class Warp:
    """Another pose, gain and depth. `zoom` shrinks the pixels, and keeps their number."""

    def __init__(self, grid, about_mm, shift_mm=(0, 0), turn_deg=0.0, gain=1.0, zoom=1.0):
        cos, sin = math.cos(math.radians(turn_deg)), math.sin(math.radians(turn_deg))
        self._turn, self._gain, self._before = np.array([[cos, -sin], [sin, cos]]), gain, grid
        self._shift_mm = np.add(about_mm, shift_mm) - self._turn @ about_mm
        self.grid = Geometry(grid.size_px, tuple(mm / zoom for mm in grid.spacing_mm))

    def point_mm(self, point_mm):
        return self._turn @ point_mm + self._shift_mm

    def __call__(self, frame):
        matrix = np.column_stack([self._turn * self._before.spacing_mm, self._shift_mm])
        matrix /= self.grid.spacing_mm[0]
        pixels = cv2.warpAffine(frame.pixels, matrix, self.grid.size_px, flags=cv2.INTER_CUBIC)
        pixels = cv2.convertScaleAbs(pixels, alpha=self._gain)
        return replace(frame, pixels=pixels, geometry=self.grid)


def retimed(frames, fps):
    return [Frame(f.pixels, f.geometry, n / fps) for n, f in enumerate(frames)]


def breathing(day, direction=(6.0, 8.0, 2.0), plane_mm=0.0):
    """A breath of the day's own period, phase and depths, which always returns to zero."""

    def motion(time_s):
        depth = (1 + 0.2 * math.sin(time_s / 2.3 + day)) * (1 + 0.1 * (day % 3))
        breath = depth * math.sin(math.pi * time_s / (3.0 + 0.2 * (day % 4)) + 1 + day) ** 4
        return tuple(np.add(np.multiply(direction, breath), (0, 0, plane_mm)))

    return motion


def phantom_day(day, seconds, seed=0, move=None, plane_mm=0.0, fps=10.0, **changes):
    """Return a 2D phantom's frames, its landmarks in the first, and their middle at end-exhale."""
    settings = PhantomSettings(seed, (320, 240), 0.5, fps, speckle_life_s=20.0)
    settings = replace(as_on_screen(settings), probe=move and (lambda _: move), **changes)
    motion = breathing(day, plane_mm=plane_mm)
    # A later day starts at a later time, by which the speckle has been renewed.
    phantom, start_s = Phantom(settings, lambda time_s: motion(time_s - 100 * day)), 100 * day
    shots = [phantom.at(start_s + n / fps) for n in range(round(seconds * fps))]
    points_px = {f"L{n}": tuple(px) for n, px in enumerate(shots[0].truth_px.tolist())}
    rest_px = Phantom(settings, lambda _: (0, 0, 0)).at(0).truth_px
    frames = retimed([shot.frame for shot in shots], fps)
    return frames, points_px, phantom.geometry.to_mm(rest_px.mean(axis=0))


def volume_day(day, seconds, seed=0, fps=2.5, **changes):
    settings = VolumePhantomSettings(seed, (64, 56, 52), 1.3, fps, day=day, **changes)
    return list(VolumePhantom(settings, breathing(day, (7.0, 3.0, 1.5))).play(seconds))
