"""How the phantom is moved, on the room's axes X, Y and Z. The image shows Y and Z."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Vector
from sonolock.phantom.breathing import Breathing
from sonolock.qa.commissioning.settings import Protocol
from sonolock.qa.commissioning.traces import Trace

SEEN_AXES = ("Y", "Z")
COUCH_MM_S = 25.0
BREATH_MM, BREATH_S = 4.0, 3.0  # the amplitude and period of the sine under a fault of the picture
REACH = 0.45  # of the image's width and height; further, the landmarks would leave the fan


@dataclass(frozen=True, eq=False)
class Motion:
    """A smooth path through positions. Before its start and after its end it stands still."""

    name: str
    duration_s: float
    curve: Callable[[Floats], Floats]
    notes: tuple[str, ...] = ()

    def at(self, times_s: ArrayLike) -> Floats:
        """Return (..., 3) in mm."""
        return self.curve(np.clip(np.asarray(times_s, np.float64), 0, self.duration_s))


def through(name: str, times_s: ArrayLike, positions_mm: ArrayLike) -> Motion:
    curve = PchipInterpolator(times_s, positions_mm)  # which does not overshoot a step
    return Motion(name, float(curve.x[-1]), curve)


def still() -> Motion:
    return through("still", (0, 1), np.zeros((2, 3)))


def stepping(stops: Sequence[tuple[Vector, float]]) -> tuple[Motion, list[tuple[float, float]]]:
    """Go from zero to each place and rest for its time. Also return when each rest is."""
    times_s, places_mm, rests_s = [0.0], [np.zeros(3)], []
    for place_mm, rest_s in stops:
        travel_s = float(np.linalg.norm(place_mm - places_mm[-1])) / COUCH_MM_S
        start_s = times_s[-1] + max(travel_s, 0.01)
        rests_s.append((start_s, start_s + rest_s))
        times_s += rests_s[-1]
        places_mm += [np.array(place_mm)] * 2
    return through("steps", times_s, places_mm), rests_s


def sine(amplitude_mm: float, period_s: float, duration_s: float) -> Motion:
    def curve(times_s: Floats) -> Floats:
        return np.multiply.outer(np.sin(2 * np.pi * times_s / period_s), (0, amplitude_mm, 0))

    return Motion("sine", duration_s, curve)


def built_in(duration_s: float) -> list[Motion]:
    """Return breathing that is regular, irregular, and held."""
    times_s = np.linspace(0, duration_s, round(25 * duration_s) + 1)
    share = times_s / duration_s

    def breathing(name: str, seed: int, clock_s: Floats, extra: Floats, *coughs_s: float) -> Motion:
        lungs = Breathing(np.random.default_rng(seed), coughs_s)
        depth, late = (np.array([lungs.depth(t) for t in clock_s - lag_s]) for lag_s in (0, 0.2))
        # Breathing in pushes the liver towards the feet, and a moment later forwards.
        path_mm = np.transpose([1.5 * depth, -12 * (depth + extra), 4 * late])
        return through(name, times_s, path_mm - path_mm.mean(axis=0))

    pause_s = np.clip(times_s - 0.4 * duration_s, 0, 0.25 * duration_s)
    return [
        breathing("Regular breathing", 1, times_s, 0 * share),
        breathing(
            "Irregular breathing, with drift and a cough",
            2,
            times_s + 1.2 * np.sin(times_s / 3),
            0.4 * share,
            0.6 * duration_s,
        ),
        breathing("A breath-hold", 3, times_s - pause_s, 0 * share),
    ]


def from_trace(trace: Trace, protocol: Protocol) -> Motion:
    """Lay the image along a trace's two largest motions, as a probe would be laid."""
    if trace.times_s[-1] < 4:
        raise InvalidInputError(f"{trace.name} lasts {trace.times_s[-1]:.2g} s: less than a breath")
    rows = int(np.searchsorted(trace.times_s, protocol.trace_s)) + 1
    columns = sorted(trace.columns_mm, key=lambda name: -trace.columns_mm[name][:rows].std())
    path_mm, said = np.zeros((len(trace.times_s[:rows]), 3)), []
    width_mm, height_mm = protocol.extent_mm
    for column, axis, room_mm in zip(columns, "YZX", (width_mm, height_mm, width_mm), strict=False):
        values_mm = trace.columns_mm[column][:rows]
        span_mm = np.ptp(values_mm)
        if span_mm > REACH * room_mm:
            raise InvalidInputError(
                f"{trace.name} moves {span_mm:.0f} mm along {column}, and the phantom has room for "
                f"{REACH * room_mm:.0f} mm; name the unit in its header, or raise --size"
            )
        path_mm[:, "XYZ".index(axis)] = values_mm - values_mm.min() - span_mm / 2
        said.append(f"{column} as {axis} ({span_mm:.1f} mm)")
    motion = through(trace.name, trace.times_s[:rows], path_mm)
    duration_s = min(motion.duration_s, protocol.trace_s)
    played = f"Played {duration_s:.0f} of its {trace.times_s[-1]:.0f} s, with {', '.join(said)}."
    return replace(motion, duration_s=duration_s, notes=(*trace.notes, played))
