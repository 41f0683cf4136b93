"""One motion from several landmarks, and how far it reaches."""

import math
from dataclasses import dataclass

import numpy as np

from sonolock.analysis.tracks import Flags, Track, Tracks
from sonolock.core.frame import Floats
from sonolock.core.settings import SILENT_PERIODS

_LEAST_FRAMES = 0.2  # of those in which the best landmark was tracked
_LEAST_RANGE = 1 / 3  # of the largest; parts of one liver differ by far less


@dataclass(frozen=True, eq=False)
class Motion:
    """A displacement in every frame. It and its bound are NaN where it is unknown."""

    times_s: Floats
    moves_mm: Floats  # (frames, 2 or 3)
    bounds_mm: Floats

    @property
    def seen(self) -> Flags:
        return np.isfinite(self.moves_mm[:, 0])

    @property
    def step_s(self) -> float:
        """The usual time between frames."""
        return float(np.median(np.diff(self.times_s))) if len(self.times_s) > 1 else math.inf

    @property
    def gaps(self) -> Flags:
        """For each frame but the last, whether the stream fell silent after it."""
        return np.diff(self.times_s) > SILENT_PERIODS * self.step_s

    @property
    def available_percent(self) -> float:
        """The share of frames with a position. Those that never came count as without."""
        absent = (np.diff(self.times_s)[self.gaps] / self.step_s - 1).sum()
        return float(100 * self.seen.sum() / (len(self.times_s) + absent))

    def part(self, frames: Flags) -> "Motion":
        return Motion(self.times_s[frames], self.moves_mm[frames], self.bounds_mm[frames])


def main_axis(points_mm: Floats) -> Floats:
    """Return the unit vector along which points spread most. Its largest part is positive."""
    centred_mm = points_mm - points_mm.mean(axis=0)
    axis = np.linalg.eigh(centred_mm.T @ centred_mm).eigenvectors[:, -1]
    return np.asarray(axis * np.sign(axis[np.abs(axis).argmax()]))


def range_mm(points_mm: Floats) -> float:
    """Return the 5th to 95th percentile along the points' main axis, passing over NaN."""
    points_mm = points_mm[np.isfinite(points_mm[:, 0])]
    if len(points_mm) < 2:
        return math.nan
    return float(np.ptp(np.percentile(points_mm @ main_axis(points_mm), (5, 95))))


def reasons_to_leave_out(tracks: Tracks) -> dict[str, str]:
    """Say which landmarks do not show the organ's motion, and why."""
    reasons = {
        n: f"has the warning {', '.join(t.warnings)}"
        for n, t in tracks.landmarks.items()
        if 2 * t.warned.sum() > t.seen.sum()
    }
    counted = {n: t.without_warned() for n, t in tracks.landmarks.items() if n not in reasons}
    counts = {name: int(track.seen.sum()) for name, track in counted.items()}
    least = max(2, _LEAST_FRAMES * max(counts.values(), default=0))
    reasons |= {
        n: f"was tracked in only {count} frames" for n, count in counts.items() if count < least
    }
    # In a mean, a point that stays with the probe would shrink the range and the margin.
    kept = {name: track for name, track in counted.items() if name not in reasons}
    widest = max(kept.values(), key=lambda track: range_mm(track.positions_mm), default=None)
    for name, track in kept.items():
        if widest and not _moves_with(track, widest):
            reasons[name] = "does not move with the others"
    return reasons


def _moves_with(track: Track, other: Track) -> bool:
    """Compare them in the same frames, since one that is lost at inhale seems to move less."""
    both = track.seen & other.seen
    return range_mm(track.positions_mm[both]) >= _LEAST_RANGE * range_mm(other.positions_mm[both])


def combine(times_s: Floats, tracks: list[Track]) -> Motion:
    """Return the landmarks' mean displacement from its mean position.

    Landmarks move by different amounts, so a plain mean would step whenever one was lost. Each is
    therefore fitted as its own zero plus its own gain times the mean, and the mean is taken from
    whichever are tracked. Where all are, it is their plain mean. The gate's rule of agreement is
    not used: it drops the deepest breaths, which are what a margin must cover.
    """
    seen = np.array([track.seen for track in tracks])
    known = seen.any(axis=0)
    seen = seen[:, known]
    positions_mm = np.nan_to_num([track.positions_mm[known] for track in tracks])
    zeros_mm = positions_mm.sum(axis=1) / seen.sum(axis=1)[:, None]
    gains = np.ones(len(tracks))
    for _ in range(1 if seen.all() else 30):
        mean_mm = ((positions_mm - zeros_mm[:, None]) * seen[..., None]).sum(axis=0)
        mean_mm /= (gains @ seen)[:, None]
        for k, frames in enumerate(seen):
            own_mm, common_mm = positions_mm[k, frames], mean_mm[frames]
            centred_mm = common_mm - common_mm.mean(axis=0)
            gain = (centred_mm * own_mm).sum() / max((centred_mm**2).sum(), 1e-9)
            gains[k] = max(gain, _LEAST_RANGE)
            zeros_mm[k] = (own_mm - gains[k] * common_mm).mean(axis=0)
        gains /= gains.mean()
    moves_mm = np.full(tracks[0].positions_mm.shape, math.nan)
    moves_mm[known] = mean_mm - mean_mm.mean(axis=0)
    bounds_mm = np.full(len(times_s), math.nan)
    each_mm = np.where(seen, [track.bounds_mm[known] for track in tracks], 0)
    bounds_mm[known] = each_mm.sum(axis=0) / seen.sum(axis=0)
    return Motion(times_s, moves_mm, bounds_mm)
