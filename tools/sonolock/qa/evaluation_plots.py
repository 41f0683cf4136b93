"""The plots of an evaluation."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sonolock.qa.following import Track
from sonolock.qa.scores import grouped, judged, offsets_mm

VIEW_MM = 20.0  # each way from the label


def plot_errors(tracks: list[Track]) -> Figure:
    """A box plot of the errors of each scanner group."""
    groups = grouped(tracks, lambda track: track.sequence.group)
    errors_mm = [
        np.linalg.norm(np.concatenate([offsets_mm(track) for track in members]), axis=1)
        for members in groups.values()
    ]
    errors_mm = [errors[np.isfinite(errors)] for errors in errors_mm]
    figure = Figure(figsize=(max(5, 1.5 + len(groups)), 4.5), layout="constrained")
    panel = figure.subplots()
    fliers = {"marker": ".", "markersize": 3, "alpha": 0.4}
    panel.boxplot(errors_mm, whis=(5, 95), showmeans=True, flierprops=fliers)
    labels = [f"{name}\nn = {len(errors)}" for name, errors in zip(groups, errors_mm, strict=True)]
    panel.set_xticks(range(1, len(groups) + 1), labels, parse_math=False)
    if max(errors.max(initial=0) for errors in errors_mm) > 5:  # or the boxes would be slivers
        panel.set_yscale("symlog", linthresh=2, linscale=2)
        panel.set_yticks([0, 0.5, 1, 1.5, 2, 5, 10, 20, 50, 100])
        panel.yaxis.set_major_formatter("{x:g}")
    panel.set(ylabel="Tracking error (mm)", ylim=(0, None))
    panel.set_title("Error by group: quartiles, 5th to 95th percentile, mean ▲", size=10)
    panel.grid(axis="y", alpha=0.3)
    return figure


def plot_track(track: Track) -> Figure:
    """Each axis against the frame number, with the labels; below, three labelled frames."""
    geometry = track.sequence.source.geometry
    figure = Figure(figsize=(10, 2 * geometry.ndim + 3.6), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=(2 * geometry.ndim, 3.2))
    above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    numbers, labelled = np.array(track.sequence.numbers), list(track.labels_px)
    labels_mm = geometry.to_mm(list(track.labels_px.values()))
    moves_mm = geometry.to_mm(track.positions_px) - labels_mm[0]
    doubtful = ~track.tracking & (np.arange(len(numbers)) >= track.start)
    panels = above.subplots(geometry.ndim, sharex=True)
    for axis, panel in enumerate(panels):
        truth_mm, size = labels_mm[:, axis] - labels_mm[0, axis], 6 if len(labelled) < 200 else 2
        panel.axhline(0, color="C3", linestyle="--", linewidth=1, label="first label")
        panel.plot(numbers, moves_mm[:, axis], color="C0", linewidth=1, label="tracked")
        panel.plot(numbers[labelled], truth_mm, "+", color="C2", markersize=size, label="label")
        shading = {"transform": panel.get_xaxis_transform(), "color": "0.88", "zorder": 0}
        panel.fill_between(numbers, 0, 1, doubtful, label="not tracking", **shading)
        panel.set_ylabel(f"{'xyz'[axis]} (mm)")
    panels[0].set_title(track.name, loc="left", parse_math=False)
    panels[0].legend(ncols=4, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    panels[-1].set_xlabel("Frame")

    indices, errors_mm = judged(track), np.linalg.norm(offsets_mm(track), axis=1)
    order = np.argsort(errors_mm)[: np.isfinite(errors_mm).sum()]
    for panel, rank, word in zip(
        below.subplots(1, 3), (0, len(order) // 2, -1), ("Best", "Median", "Worst"), strict=True
    ):
        panel.set_axis_off()
        if len(order):
            index = indices[order[rank]]
            _show_frame(panel, track, index)
            panel.set_title(
                f"{word}: frame {numbers[index]}, {errors_mm[order[rank]]:.2f} mm", size=10
            )
    return figure


def _show_frame(panel: Axes, track: Track, index: int) -> None:
    """Show the label's surroundings; of a volume, its slice."""
    source, label_px = track.sequence.source, track.labels_px[index]
    image = next(source.images(index))
    spacing_mm = source.geometry.spacing_mm
    plane = image[round(label_px[2])] if image.ndim == 3 else image
    panel.imshow(plane, "gray", aspect=spacing_mm[1] / spacing_mm[0])
    panel.plot(*label_px[:2], "+", color="lime", markersize=12)
    panel.plot(*track.positions_px[index, :2], "o", color="red", markersize=4)
    (x, y), (dx, dy) = label_px[:2], VIEW_MM / np.array(spacing_mm[:2])
    panel.set(xlim=(x - dx, x + dx), ylim=(y + dy, y - dy))
