"""How one scan's landmarks move: the figures from which a margin or a window is chosen."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sonolock.analysis.breathing import Breathing, find_breathing
from sonolock.analysis.files import Row, by_axis
from sonolock.analysis.motion import Motion, combine, range_mm, reasons_to_leave_out
from sonolock.analysis.tracks import Tracks
from sonolock.analysis.windows import Trial, try_windows
from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Vector
from sonolock.motion.breath import BREATH_S, MIN_DEPTH_MM

COVERED_PERCENT = 95  # of the frames, by each axis's margin


@dataclass(frozen=True, eq=False)
class Study:
    """One scan or table."""

    tracks: Tracks
    left_out: Mapping[str, str]  # why, by the landmark's name
    motion: Motion  # of the other landmarks
    breathing: Breathing
    windows: list[Trial]

    @property
    def margins_mm(self) -> Floats:
        """How far from the mean position each axis must reach, on both sides."""
        return np.asarray(np.nanpercentile(np.abs(self.motion.moves_mm), COVERED_PERCENT, axis=0))

    def columns(self) -> Row:
        motion, axis = self.motion, self.breathing.axis
        return {
            "duration_s": np.ptp(motion.times_s) + motion.step_s,
            "frames": len(motion.times_s),
            "landmarks": len(self.tracks.landmarks) - len(self.left_out),
            "available_percent": motion.available_percent,
            "range_mm": range_mm(motion.moves_mm),
            "peak_to_peak_mm": np.ptp(motion.moves_mm[motion.seen] @ axis),
            **by_axis("margin_{}_mm", self.margins_mm),
            **by_axis("axis_{}", axis),
            **self.breathing.columns(),
        }

    def notes(self) -> list[str]:
        reasons = "; ".join(f"{name} {why}" for name, why in self.left_out.items())
        notes = [f"Left out: {reasons}."] if reasons else []
        if (missed_percent := 100 - self.motion.available_percent) > 100 - COVERED_PERCENT:
            notes.append(
                f"There is no position in {missed_percent:.0f}% of the frames. If those were the "
                "deepest breaths, the range and the margins are too small."
            )
        if range_mm(self.motion.moves_mm) < MIN_DEPTH_MM:
            notes.append(
                "The landmarks hardly move. Unless the breath was held, check that they lie in the "
                "organ and not in the body wall."
            )
        notes += self.breathing.notes()
        if not self.breathing.breaths and self.motion.seen.sum() * self.motion.step_s < BREATH_S[1]:
            notes.append(
                "It may not span a whole breath, so the range and margins may be too small."
            )
        return notes

    def landmark_rows(self, seeds_px: Mapping[str, Vector]) -> list[Row]:
        return [
            {
                "landmark": name,
                **by_axis("seed_{}_px", seeds_px.get(name, ())),
                "available_percent": 100 * track.seen.mean(),
                "range_mm": range_mm(track.positions_mm),
                "left_out": self.left_out.get(name, ""),
            }
            for name, track in self.tracks.landmarks.items()
        ]


def study_tracks(tracks: Tracks) -> Study:
    left_out = reasons_to_leave_out(tracks)
    used = [
        track.without_warned() for name, track in tracks.landmarks.items() if name not in left_out
    ]
    if not used:
        reasons = "; ".join(f"{name} {why}" for name, why in left_out.items())
        raise InvalidInputError(f"no landmark shows the motion ({reasons}); choose others")
    motion = combine(tracks.times_s, used)
    breathing = find_breathing(motion)
    return Study(tracks, left_out, motion, breathing, try_windows(motion, breathing.axis))
