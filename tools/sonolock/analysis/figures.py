"""The figures, at the width of a journal's page. None holds a user's text or a patient's image."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from sonolock.analysis.breathing import Breathing
from sonolock.analysis.files import Row
from sonolock.analysis.fraction import Fraction
from sonolock.analysis.motion import Motion, main_axis
from sonolock.analysis.study import Study
from sonolock.analysis.windows import Trial
from sonolock.core.files import replacing
from sonolock.core.frame import Floats
from sonolock.motion.breath import MAX_STEP_S

_WIDTH_IN = 180 / 25.4
_BLUE, _ORANGE, _GREEN = "#0072b2", "#d55e00", "#009e73"  # colour-blind readers tell them apart
_STYLE = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1,
    "lines.markersize": 3,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.hashsalt": "sonolock",
}


def draw_study(study: Study, stem: Path) -> None:
    with _drawing(stem, 4.1) as figure:
        top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
        _draw_trace(top.subplots(), study)
        path, duty, residual = bottom.subplots(1, 3)
        _draw_path(path, study)
        widths_mm, _, *ideal, _, gate_duty, gate_residual = np.transpose(study.windows)
        for axes, series, gated in zip(
            (duty, residual), ideal, (gate_duty, gate_residual), strict=True
        ):
            axes.plot(widths_mm, series, color=_BLUE, label="Ideal gate")
            if np.isfinite(gated).any():
                axes.plot(widths_mm, gated, "--", color=_ORANGE, label="With bound\nand dwell")
        _label_windows(duty, residual, "cd")


def draw_cohort(studies: Sequence[Sequence[Trial]], stem: Path) -> None:
    """Draw every study's ideal gate, and their median."""
    widths_mm = [trial.width_mm for trial in max(studies, key=len)]
    with _drawing(stem, 2.3) as figure:
        panels = figure.subplots(1, 2)
        for axes, name in zip(panels, ("ideal_duty_percent", "ideal_residual_mm"), strict=True):
            # A window that holds all of the motion gives the same however wide it is made.
            curves = [
                np.interp(
                    widths_mm, *np.transpose([(t.width_mm, getattr(t, name)) for t in trials])
                )
                for trials in studies
            ]
            axes.plot(widths_mm, np.transpose(curves), color="0.7", lw=0.6)[0].set_label(
                "Each input"
            )
            axes.plot(widths_mm, np.median(curves, axis=0), color=_BLUE, lw=1.6, label="Median")
        _label_windows(panels[0], panels[1], "ab")


def draw_fraction(fraction: Fraction, stem: Path) -> None:
    recorded, beam = fraction.recorded, fraction.beam
    target = recorded.target
    ndim = target.moves_mm.shape[1]
    zeroed_s = target.times_s[target.seen][1:][np.diff(recorded.references[target.seen]) > 0]
    shown = [n for n in range(ndim) if n != recorded.unseen_axis and target.seen.any()]
    with _drawing(stem, 1.15 * len(shown) + 0.95) as figure:
        heights = [1.15] * len(shown) + [0.3]
        *panels, strip = figure.subplots(
            len(heights), sharex=True, squeeze=False, height_ratios=heights
        )[:, 0]
        for axes, n in zip(panels, shown, strict=True):
            _draw_series(axes, target, target.moves_mm[:, n], "Target")
            on_mm = np.where(fraction.treated, target.moves_mm[:, n], math.nan)
            axes.plot(*_corners(target.times_s, on_mm), color=_GREEN, lw=1.6, label="Beam on")
            for limit_mm, label in zip(recorded.window_mm[..., n].T, ("Window", ""), strict=True):
                corners = _corners(target.times_s, limit_mm)
                axes.step(*corners, "--", where="post", color="0.3", lw=0.7, label=label)
            if len(zeroed_s):
                whole = axes.get_xaxis_transform()
                axes.vlines(
                    zeroed_s, 0, 1, "k", ":", label="New reference", lw=0.7, transform=whole
                )
            _draw_drift(axes, fraction.breathing, np.eye(ndim)[n])
            axes.set_ylabel(
                f"Room {'XYZ'[n]} (mm)" if recorded.in_room else f"Image {'xyz'[n]} (mm)"
            )
        if panels:
            _legend_above(panels[0])
        for row, (spans_s, colour) in enumerate(
            ((beam.on_spans_s, _GREEN), (beam.armed_spans_s, "0.6"))
        ):
            strip.broken_barh(
                [(a, b - a) for a, b in spans_s], (row - 0.4, 0.8), color=colour, lw=0
            )
        coverage = fraction.recording.coverage
        end_s = max([coverage.end_utc_s - coverage.start_utc_s, *target.times_s[-1:], 1e-3])
        cut = "" if coverage.is_complete else "; the recording ends early"
        strip.set(xlim=(0, end_s), xlabel=f"Time from the session's opening (s){cut}")
        strip.set(ylim=(-0.7, 1.6), yticks=(0, 1), yticklabels=("Beam on", "Armed"))
        figure.align_ylabels()


def draw_course(fractions: Sequence[Row], stem: Path) -> None:
    """Draw the summary's rows of the fractions, which are in the order of time."""
    numbers = np.arange(1, len(fractions) + 1)
    # Offsets on the image's axes and on the room's do not make one trend.
    in_room = np.array([row.get("axes") == "room" for row in fractions])
    early = np.array([not row["complete"] for row in fractions])
    panels = {
        "Beam-on time (s)": ["beam_on_s"],
        "Duty cycle (%)": ["duty_percent"],
        "Residual motion (mm)": ["residual_mm"],
        "Range of motion (mm)": ["range_mm"],
        "Baseline drift (mm)": ["drift_mm"],
        f"Offset in {'room' if in_room.any() else 'image'} (mm)": [
            f"offset_{axis}_mm" for axis in "xyz"
        ],
    }
    with _drawing(stem, 3.6) as figure:
        grid = figure.subplots(2, 3, sharex=True)
        for axes, letter, (title, names) in zip(grid.flat, "abcdef", panels.items(), strict=True):
            for name, colour, marker in zip(names, (_BLUE, _ORANGE, _GREEN), "os^", strict=False):
                values = np.array([row.get(name) for row in fractions], float)
                if len(names) > 1:
                    values[in_room != in_room.any()] = math.nan
                if np.isfinite(values).any():
                    axes.plot(
                        numbers, values, marker=marker, color=colour, ms=4, label=name.split("_")[1]
                    )
                    axes.plot(
                        numbers[early], values[early], marker, color=colour, mfc="white", ms=4
                    )
                if name == "drift_mm":
                    errors_mm = np.array([row.get("drift_error_mm") for row in fractions], float)
                    axes.vlines(
                        numbers,
                        np.maximum(values - errors_mm, 0),
                        values + errors_mm,
                        colour,
                        lw=0.7,
                        zorder=1,
                    )
            axes.set(title=f"({letter}) {title}", xlim=(0.5, len(numbers) + 0.5))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            if not axes.lines:
                axes.text(0.5, 0.5, "Not measured", ha="center", transform=axes.transAxes)
                axes.set_yticks(())
            elif len(names) == 1:
                axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
            else:
                axes.axhline(0, color="0.7", lw=0.6, zorder=0)
                axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.2)
        for axes in grid[1]:
            axes.set_xlabel("Fraction")


@contextmanager
def _drawing(stem: Path, height_in: float) -> Iterator[Figure]:
    """Yield a figure, and then save it as SVG and PDF."""
    with matplotlib.style.context(_STYLE, after_reset=True):
        figure = Figure(figsize=(_WIDTH_IN, height_in), layout="constrained")
        yield figure
        for suffix, date in ((".svg", "Date"), (".pdf", "CreationDate")):
            with replacing(stem.with_suffix(suffix)) as scratch:
                figure.savefig(scratch, metadata={date: None, "Creator": None})
            figure.set_layout_engine("none")  # laying out takes half of the time


def _draw_trace(axes: Axes, study: Study) -> None:
    motion, breathing = study.motion, study.breathing
    along_mm = motion.moves_mm @ breathing.axis
    low_mm, high_mm = np.nanpercentile(along_mm, (5, 95))
    _draw_series(axes, motion, along_mm, "Mean of landmarks")
    axes.axhspan(low_mm, high_mm, color="0.93", lw=0, zorder=0, label="Range, 5–95%")  # noqa: RUF001
    if breathing.breaths:
        _, _, _, exhales_s, exhales_mm = np.transpose(breathing.breaths)
        axes.plot(exhales_s, exhales_mm, "o", color=_ORANGE, ms=2.5, label="End-exhale")
    _draw_drift(axes, breathing, breathing.axis)
    if len(missed_s := motion.times_s[~motion.seen]):
        foot = np.full(len(missed_s), 0.02)
        axes.plot(missed_s, foot, "k|", transform=axes.get_xaxis_transform(), label="Not tracked")
    axes.set(title="(a) Motion", xlabel="Time (s)", ylabel="Along the main axis (mm)")
    axes.margins(x=0.005, y=0.08)
    _legend_above(axes)


def _draw_series(axes: Axes, motion: Motion, values_mm: Floats, label: str) -> None:
    """A line would show a motion that nobody saw, across a gap or between sparse frames."""
    gaps = np.flatnonzero(motion.gaps) + 1
    series = (np.insert(values, gaps, math.nan) for values in (motion.times_s, values_mm))
    axes.plot(*series, "." if motion.step_s > MAX_STEP_S else "-", color=_BLUE, lw=0.8, label=label)


def _corners(times_s: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Leave out the inside of level stretches and gaps. Matplotlib copies a point many times."""
    is_same = np.isclose(values[1:], values[:-1], rtol=0, atol=0, equal_nan=True)
    is_kept = np.ones(len(values), bool)
    is_kept[1:-1] = ~(is_same[1:] & is_same[:-1])
    return times_s[is_kept], values[is_kept]


def _draw_drift(axes: Axes, breathing: Breathing | None, direction: Floats) -> None:
    if breathing and (drift := breathing.drift):
        ends_mm = np.array([drift.start_mm, drift.start_mm + drift.change_mm]) @ direction
        axes.plot(drift.span_s, ends_mm, color=_ORANGE, lw=0.7, label="Baseline")


def _draw_path(axes: Axes, study: Study) -> None:
    """Of a volume's three axes, draw the two that move most."""
    points_mm, margins_mm = study.motion.moves_mm[study.motion.seen], study.margins_mm
    shown = np.sort(np.argsort(margins_mm)[-2:])
    some_mm = points_mm[np.random.default_rng(0).permutation(len(points_mm))[:1500]]
    axes.plot(*some_mm[:, shown].T, ".", color=_BLUE, ms=2.5, mew=0, alpha=0.6)
    (across_mm, down_mm), main = margins_mm[shown], main_axis(points_mm[:, shown])
    axes.add_patch(
        Rectangle(
            (-across_mm, -down_mm), 2 * across_mm, 2 * down_mm, fill=False, ec=_ORANGE, lw=0.8
        )
    )
    axes.axline((0, 0), tuple(main), color="0.5", lw=0.5, ls=":")
    axes.set_aspect("equal", adjustable="datalim")
    axes.invert_yaxis()  # as in the image
    across, down = (f"{'xyz'[n]} (mm)" for n in shown)
    axes.set(title="(b) Positions and margins", xlabel=across, ylabel=down)


def _label_windows(duty: Axes, residual: Axes, letters: str) -> None:
    duty.set(title=f"({letters[0]}) Duty cycle", ylabel="Time with beam on (%)", ylim=(0, 102))
    residual.set(title=f"({letters[1]}) Residual motion", ylabel="Range with beam on (mm)")
    residual.set_ylim(bottom=0)
    duty.legend(loc="lower right", handlelength=1.6, borderaxespad=0.1)
    for axes in (duty, residual):
        axes.set(xlabel="Window width (mm)", xlim=(0, None))
        axes.grid(color="0.92", lw=0.5)


def _legend_above(axes: Axes) -> None:
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=5,
        borderaxespad=0,
        handlelength=1.4,
        columnspacing=1.2,
    )
