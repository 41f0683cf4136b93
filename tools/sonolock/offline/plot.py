"""A plot of each landmark's displacement against time."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Floats, Frame
from sonolock.core.result import Result
from sonolock.offline.table import Sink

SUFFIXES = (".png", ".pdf", ".svg")


@contextmanager
def writing_plot(path: Path, ndim: int) -> Iterator[Sink]:
    """Collect the tracks, a few bytes a row, and draw them when the block succeeds."""
    if path.suffix.lower() not in SUFFIXES:
        raise InvalidInputError(f"--plot {path.name} must end in one of {', '.join(SUFFIXES)}")
    rows: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def collect(_: int, frame: Frame, result: Result) -> None:
        for name, seen in result.landmarks.items():
            bound_mm = math.nan if seen.error_bound_mm is None else seen.error_bound_mm
            position_mm = seen.position_mm or (math.nan,) * ndim
            rows[name].extend((frame.captured_at_s, bound_mm, *position_mm))

    with replacing(path) as scratch:
        yield collect
        tracks = {name: np.reshape(values, (-1, 2 + ndim)) for name, values in rows.items()}
        _draw(tracks, ndim).savefig(scratch, dpi=130)


def _draw(tracks: Mapping[str, Floats], ndim: int) -> Figure:
    figure = Figure(figsize=(10, 2.2 * ndim + 1.2 + 0.15 * len(tracks)), layout="constrained")
    heights = [2.2] * ndim + [0.15 + 0.15 * len(tracks)]
    *panels, strip = figure.subplots(ndim + 1, sharex=True, height_ratios=heights)
    for index, rows in enumerate(tracks.values()):
        times_s, bounds_mm, positions_mm, colour = rows[:, 0], rows[:, 1], rows[:, 2:], f"C{index}"
        found, vouched = np.isfinite(positions_mm[:, 0]), np.isfinite(bounds_mm)
        for panel, mm in zip(
            panels, (positions_mm - positions_mm[vouched.argmax()]).T, strict=True
        ):
            panel.plot(times_s, np.where(vouched, mm, np.nan), ".-", color=colour, lw=1, ms=2)
            panel.fill_between(times_s, mm - bounds_mm, mm + bounds_mm, fc=colour, alpha=0.2)
        for where, shade in ((vouched, colour), (found & ~vouched, "0.75"), (~found, "black")):
            level = np.full(where.sum(), index)
            strip.plot(times_s[where], level, "|", color=shade, markersize=8, rasterized=True)
    for panel, axis in zip(panels, "xyz", strict=False):
        panel.set_ylabel(f"{axis} from the start (mm)")
        panel.grid(alpha=0.3)
    panels[0].set_title("Displacement while tracking, with its 95% error bound", loc="left")
    strip.set_title("State: colour is tracking, grey uncertain, black lost", loc="left", size=9)
    strip.set_yticks(range(len(tracks)), list(tracks), parse_math=False)
    strip.set(xlabel="Time (s)", ylim=(len(tracks) - 0.4, -0.6))
    return figure
