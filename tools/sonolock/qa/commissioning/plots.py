"""An outcome's panels as one picture."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from sonolock.qa.commissioning.outcome import Panel

_COLOURS = ("#1f6fb2", "#d9730d", "#6a4fa3")
_BACKDROPS = ("true", "no tracking")


def draw(panels: Sequence[Panel]) -> bytes:
    """Return an SVG of the panels, stacked on one time axis."""
    heights = [0.55 if panel.label == "Beam" else 1.35 for panel in panels]
    figure = Figure(figsize=(8.5, sum(heights) + 0.45), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, panel in zip(column, panels, strict=True):
        colours = iter(_COLOURS)
        for line in panel.lines:
            colour, width = ("0.75", 2.5) if line.label in _BACKDROPS else (next(colours), 0.9)
            axes.plot(line.times_s, line.values, color=colour, linewidth=width, label=line.label)
        for level in panel.limits:
            axes.axhline(level, color="0.4", linestyle="--", linewidth=0.7)
        for span_s in panel.spans_s:
            axes.axvspan(*span_s, color="#fbe3d0", label="fault")
        if panel.label == "Beam":
            axes.set(ylim=(-0.2, 1.2), yticks=(0, 1), yticklabels=("held", "on"))
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
        axes.set_ylabel(panel.label, size=8)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    column[-1].set_xlabel("Time (s)", size=8)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return picture.getvalue()
