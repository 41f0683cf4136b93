"""A picture of a target's outline on its scan, for checking the contour by eye."""

from pathlib import Path

import numpy as np

from sonolock.core.files import replacing
from sonolock.core.frame import Frame
from sonolock.core.observation import Mask

_AXIS_NAMES = ("columns", "rows", "slices")


def write_overlay(path: Path, volume: Frame, mask: Mask, title: str) -> None:
    """Draw the scan's three planes through the target as a PNG file."""
    from matplotlib.figure import Figure

    geometry = volume.geometry
    voxels = mask.to_full(geometry.shape)
    # The centre of a target in two parts may be in neither, so the nearest voxel is taken.
    points_px = np.argwhere(voxels)[:, ::-1]
    middle_px = points_px[np.linalg.norm(points_px - points_px.mean(axis=0), axis=1).argmin()]
    figure = Figure(figsize=(13, 4.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for plot, normal in zip(figure.subplots(1, 3), (2, 1, 0), strict=True):
        across, down = (axis for axis in range(3) if axis != normal)
        x_mm, y_mm = (
            np.arange(geometry.size_px[axis]) * geometry.spacing_mm[axis] for axis in (across, down)
        )
        greys, inside = (a.take(middle_px[normal], 2 - normal) for a in (volume.pixels, voxels))
        plot.pcolormesh(x_mm, y_mm, greys, cmap="gray", vmin=0, vmax=255)
        plot.contour(x_mm, y_mm, inside, [0.5], colors="orange", linewidths=1)
        plot.set(
            aspect="equal",
            title=f"{_AXIS_NAMES[normal][:-1]} {middle_px[normal]}",
            xlabel=f"mm across the {_AXIS_NAMES[across]}",
            ylabel=f"mm across the {_AXIS_NAMES[down]}",
        )
        plot.invert_yaxis()
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=110)
