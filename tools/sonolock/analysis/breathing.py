"""The breaths in a whole trace, and the drift of its baseline.

`motion.breath` must work from the past alone. Here the future is known too, so the first breath
counts, and so do irregular ones.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from scipy.special import stdtrit

from sonolock.analysis.files import Row, by_axis
from sonolock.analysis.motion import Motion, main_axis
from sonolock.core.frame import Floats
from sonolock.motion.breath import BREATH_S, MAX_GAP_S, MAX_STEP_S, MIN_DEPTH_MM, RETURN

_SMOOTHING_S = 0.15  # a Gaussian's sigma, which damps noise and the heartbeat and spares a breath
_LEAST_BREATHS = 2
_LEAST_FRAMES_A_BREATH = 3.5  # with fewer, the shallower breaths fall between frames
_LONG_S = 3 * BREATH_S[1]  # over this long, breaths that cannot be told apart average out
_GROUP_S = 5.0


class Breath(NamedTuple):
    """From one end-inhale to the next."""

    start_s: float
    period_s: float
    amplitude_mm: float  # from the mean of those two down to the end-exhale between them
    exhale_s: float
    exhale_mm: float  # along the main axis


@dataclass(frozen=True, eq=False)
class Drift:
    """A straight line through the baseline, from the first tracked frame to the last."""

    span_s: tuple[float, float]
    start_mm: Floats
    change_mm: Floats
    error_mm: float  # 95%, from the points' scatter about the line


@dataclass(frozen=True, eq=False)
class Breathing:
    """What a motion shows of the breath."""

    axis: Floats  # the main axis, towards inhale if there are breaths
    breaths: list[Breath] = field(default_factory=list)
    why_none: str = ""
    drift: Drift | None = None

    def columns(self) -> Row:
        """Return the summary's figures. What cannot be measured is left out."""
        row: Row = {}
        if self.breaths:
            _, periods_s, amplitudes_mm, *_ = np.transpose(self.breaths)
            row["breaths"] = len(self.breaths)
            row["period_s"], row["period_sd_s"] = periods_s.mean(), periods_s.std(ddof=1)
            row["amplitude_mm"] = amplitudes_mm.mean()
            row["amplitude_sd_mm"] = amplitudes_mm.std(ddof=1)
        if drift := self.drift:
            row["drift_mm"] = length_mm = math.hypot(*drift.change_mm)
            row["drift_error_mm"] = drift.error_mm
            row["drift_mm_per_min"] = 60 * length_mm / (drift.span_s[1] - drift.span_s[0])
            row |= by_axis("drift_{}_mm", drift.change_mm)
        return row

    def notes(self) -> list[str]:
        if not self.breaths:
            return [f"No period or amplitude: {self.why_none}."]
        between_s = sum(b.start_s - a.start_s - a.period_s for a, b in pairwise(self.breaths))
        if between_s < BREATH_S[1]:
            return []
        return [
            f"The period and amplitude leave out {between_s:.0f} s of holds, gaps or far "
            "shallower breathing."
        ]


def find_breathing(motion: Motion) -> Breathing:
    """The motion must be known in at least two frames."""
    known = motion.part(motion.seen)
    breathing = _find_breaths(known, motion.step_s)
    times_s, points_mm = _baseline(known, breathing.breaths)
    if len(times_s) < 3:
        return breathing
    span_s = known.times_s[0], known.times_s[-1]
    return replace(breathing, drift=_fit_drift(times_s, points_mm, span_s))


def _baseline(known: Motion, breaths: list[Breath]) -> tuple[Floats, Floats]:
    """Return times and positions: the end-exhales, or else means over some seconds each."""
    if len(breaths) >= 3 or np.ptp(known.times_s) < _LONG_S:
        times_s = np.array([breath.exhale_s for breath in breaths])
        exhales_mm = [np.interp(times_s, known.times_s, mm) for mm in known.moves_mm.T]
        return times_s, np.column_stack(exhales_mm)
    # Frames less than a breath apart are not independent, and would make the fit look sure.
    groups = np.unique_inverse((known.times_s - known.times_s[0]) // _GROUP_S).inverse_indices
    series = (known.times_s, *known.moves_mm.T)
    times_s, *means_mm = (np.bincount(groups, values) / np.bincount(groups) for values in series)
    return times_s, np.column_stack(means_mm)


def _find_breaths(known: Motion, step_s: float) -> Breathing:
    axis = main_axis(known.moves_mm)
    too_sparse = f"frames {step_s:.3g} s apart cannot resolve a breath"
    if step_s > MAX_STEP_S:
        return Breathing(axis, why_none=too_sparse)
    gaps = np.flatnonzero(np.diff(known.times_s) > step_s + MAX_GAP_S) + 1
    pieces = np.split(known.times_s, gaps), np.split(known.moves_mm @ axis, gaps)
    runs = [_Run.of(times_s, mm, step_s) for times_s, mm in zip(*pieces, strict=True)]
    swings_mm = np.concatenate([run.swings_mm() for run in runs])
    jitter_mm2 = sum(((run.raw_mm - run.smooth_mm) ** 2).sum() for run in runs)
    if not swings_mm.size:
        return Breathing(axis, why_none=f"it shows no swing of {MIN_DEPTH_MM / 2:g} mm and back")
    if 2 * jitter_mm2 > sum(run.smooth_mm.var() * len(run.smooth_mm) for run in runs):
        why = "the position changes faster than any breath, so the frame rate may be wrong"
        return Breathing(axis, why_none=why)

    least_mm = max(MIN_DEPTH_MM / 2, RETURN * np.percentile(swings_mm, 75))
    # The image does not say which way is inhale, but the liver dwells longest at exhale.
    up_s, down_s = (
        [width_s for run in runs for width_s in run.towards(sign).peaks(least_mm)[2]] or [math.inf]
        for sign in (1, -1)
    )
    sign = 1 if np.median(up_s) <= np.median(down_s) else -1
    swings = [breath for run in runs for breath in run.towards(sign).breaths(least_mm)]
    breaths = [breath for breath in swings if BREATH_S[0] <= breath.period_s <= BREATH_S[1]]
    if len(breaths) < max(_LEAST_BREATHS, len(swings) / 2):
        why = f"too few whole breaths of {BREATH_S[0]:g} to {BREATH_S[1]:g} s were tracked"
        return Breathing(axis, why_none=why)
    if np.median([breath.period_s for breath in breaths]) < _LEAST_FRAMES_A_BREATH * step_s:
        return Breathing(axis, why_none=too_sparse)
    return Breathing(sign * axis, breaths)


class _Run(NamedTuple):
    """A stretch with no gap that could hide a turn, at even steps."""

    times_s: Floats
    raw_mm: Floats
    smooth_mm: Floats

    @classmethod
    def of(cls, times_s: Floats, along_mm: Floats, step_s: float) -> "_Run":
        count = min(round(np.ptp(times_s) / step_s) + 1, 4 * len(times_s))
        even_s = np.linspace(times_s[0], times_s[-1], count)
        raw_mm = np.interp(even_s, times_s, along_mm)
        sigma = _SMOOTHING_S * count / max(np.ptp(times_s) + step_s, _SMOOTHING_S)
        return cls(even_s, raw_mm, gaussian_filter1d(raw_mm, sigma, mode="nearest"))

    def towards(self, sign: int) -> "_Run":
        return _Run(self.times_s, sign * self.raw_mm, sign * self.smooth_mm)

    def swings_mm(self) -> Floats:
        found = (find_peaks(s * self.smooth_mm, prominence=MIN_DEPTH_MM / 2)[1] for s in (1, -1))
        return np.concatenate([peaks["prominences"] for peaks in found])

    def peaks(self, least_mm: float) -> tuple[list[int], Floats, Floats]:
        """Return each peak's index, and the middle and the length of its time above half height.

        That middle is sharp even where the peak is flat.
        """
        indices, peaks = find_peaks(self.smooth_mm, prominence=least_mm, width=0)
        rise_s, fall_s = (
            np.interp(peaks[side], np.arange(len(self.times_s)), self.times_s)
            for side in ("left_ips", "right_ips")
        )
        return indices.tolist(), (rise_s + fall_s) / 2, fall_s - rise_s

    def breaths(self, least_mm: float) -> list[Breath]:
        indices, middles_s, _ = self.peaks(least_mm)
        breaths = []
        for (start, start_s), (end, end_s) in pairwise(zip(indices, middles_s, strict=True)):
            low = start + int(self.smooth_mm[start:end].argmin())
            amplitude_mm = self.raw_mm[[start, end]].mean() - self.raw_mm[low]
            exhale = self.times_s[low], self.raw_mm[low]
            breaths.append(Breath(start_s, end_s - start_s, amplitude_mm, *exhale))
        return breaths


def _fit_drift(times_s: Floats, points_mm: Floats, span_s: tuple[float, float]) -> Drift:
    shares = (times_s - span_s[0]) / (span_s[1] - span_s[0])
    change_mm, start_mm = np.polyfit(shares, points_mm, 1)
    scatter_mm2 = ((points_mm - start_mm - shares[:, None] * change_mm) ** 2).sum()
    freedom = len(shares) - 2
    error_mm = stdtrit(freedom, 0.975) * math.sqrt(
        scatter_mm2 / freedom / (len(shares) * shares.var())
    )
    return Drift(span_s, start_mm, change_mm, error_mm)
