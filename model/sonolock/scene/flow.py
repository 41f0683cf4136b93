"""How each part of the picture has moved since a keyframe."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sonolock.core.frame import Floats, Pixels
from sonolock.scene.screen import Fan, Picture

WINDOW_CELLS = 8  # about 10 mm; a multiple of eight is three times as quick as seven or nine
_MOST_SITES = 100
_SKIN_CURVE_CELLS = 12
_BULK_REACH_MM = 36.0
_GREY_PER_TEXTURE = 40
MATCHED = 0.55  # a likeness that unrelated speckle seldom reaches
_UNRELATED = 1.05  # the mismatch that is left when a window settles on unrelated speckle
_WORST_MISMATCH = 0.99


class Flow(NamedTuple):
    """Arrays with a column for each site, since numpy is slow along an axis of two."""

    moves_mm: Floats  # a row for x, and one for y
    variances_mm2: Floats  # of those
    likeness: Floats  # 1 for a perfect match, and 0 for none

    def or_better(self, other: Flow) -> Flow:
        """Take each site from the other flow, if it clearly matches better there."""
        wins = other.likeness > self.likeness + 0.05
        return Flow(
            *(np.where(wins, theirs, ours) for ours, theirs in zip(self, other, strict=True))
        )


class View:
    """One frame's texture, ready to be compared with others."""

    def __init__(self, texture: Picture) -> None:
        self.image: Pixels = np.asarray(
            cv2.addWeighted(texture, _GREY_PER_TEXTURE, texture, 0, 128, dtype=cv2.CV_8U), np.uint8
        )
        rows, columns = texture.shape[0] // 2, texture.shape[1] // 2
        half = cv2.resize(texture[: 2 * rows, : 2 * columns], (columns, rows), None, 0, 0, 3)
        self.half: Picture = np.asarray(half / (cv2.norm(half) + 1e-6), np.float32)
        self.summary = self.half.ravel()  # its dot product with another is their correlation


class Sites:
    """The places, on a regular grid over the fan, at which motion is measured."""

    def __init__(self, fan: Fan) -> None:
        self._cell_mm = fan.cell_mm
        covered = cv2.blur(fan.mask, (WINDOW_CELLS,) * 2, borderType=cv2.BORDER_CONSTANT) > 0.8
        pitch = max(4, int(np.ceil(np.sqrt(covered.sum() / _MOST_SITES))))
        # Columns start at the skin, wherever it curves. The thin body wall gets extra sites.
        cells, depths = [], []
        for column, x in enumerate(range(pitch // 4, covered.shape[1], (pitch + 1) // 2)):
            inside = np.flatnonzero(covered[:, x])
            is_skin = len(inside) and inside[0] < covered.any(1).argmax() + _SKIN_CURVE_CELLS
            extra = inside[: pitch : pitch // 2] if is_skin else inside[:0]
            for y in extra if column % 2 else np.union1d(extra, inside[::pitch]):
                cells.append((x, y))
                depths.append(y)
        self.depths_mm: Floats = (np.array(depths) - min(depths, default=0)) * fan.cell_mm
        self._index = tuple(np.array(cells, int).reshape(-1, 2).T[::-1])
        self._cells = np.array(cells, np.float32).reshape(-1, 2)
        self.places_mm: Floats = self._cells.astype(np.float64) * fan.cell_mm

    def __len__(self) -> int:
        return len(self._cells)

    def detail(self, view: View) -> Floats:
        """Return three rows: the error that unrelated speckle leaves at each site, and the
        variances in mm^2 along x and y that go with a middling match there.
        """
        image, size = view.image.astype(np.float32) - 128, (WINDOW_CELLS,) * 2
        dx, dy = (cv2.Sobel(image, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (1, 0))
        contrast, xx, xy, yy = (
            cv2.blur(values, size)[self._index].astype(np.float64)
            for values in (np.abs(image), dx * dx, dx * dy, dy * dy)
        )
        vagueness = np.array([yy + 1, xx + 1]) * contrast**2 / (xx * yy - xy * xy + 1)
        # A window holds about a dozen independent speckles.
        return np.array([_UNRELATED * (contrast + 1e-3), *vagueness * self._cell_mm**2 / 12])

    def bulk_move(self, before: View, now: View, chosen: NDArray[np.bool_]) -> Floats:
        """Return the one shift, x and y, that best matches the tissue round the chosen sites."""
        weights = np.zeros_like(before.half)
        weights[self._index[0] // 2, self._index[1] // 2] = chosen
        weights = np.asarray(cv2.dilate(weights, np.ones((5, 5), np.uint8)), np.float32)
        reach = round(_BULK_REACH_MM / self._cell_mm / 2)
        padded = cv2.copyMakeBorder(now.half, reach, reach, reach, reach, cv2.BORDER_CONSTANT)
        scores = cv2.matchTemplate(padded, before.half * weights, cv2.TM_CCORR)
        return 2 * self._cell_mm * (np.array(cv2.minMaxLoc(scores)[3], np.float64) - reach)

    def flow(
        self,
        before: View,
        detail: Floats,
        now: View,
        levels: int,
        chosen: NDArray[np.bool_] | slice = slice(None),
        guess_mm: Floats | None = None,
    ) -> Flow:
        """Follow the chosen sites. Each level of the pyramid doubles the reach, from about 4 mm."""
        cells, detail = self._cells[chosen], detail[:, chosen]
        # OpenCV prepares the whole of each picture, so it is given only the rows that the sites
        # can reach. That spares most of them when the body wall alone is followed.
        rows = slice(None if guess_mm is not None else int(cells[:, 1].max()) + 3 * WINDOW_CELLS)
        moved, found, errors = cv2.calcOpticalFlowPyrLK(
            before.image[rows],
            now.image[rows],
            cells,
            cells.copy() if guess_mm is None else (cells + guess_mm / self._cell_mm).astype("f4"),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
            winSize=(WINDOW_CELLS,) * 2,
            maxLevel=levels,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03),
        )
        mismatch = (errors.ravel() + 2) / detail[0]
        is_unmatched = (found.ravel() == 0) | (mismatch >= _WORST_MISMATCH)
        mismatch[is_unmatched] = _WORST_MISMATCH
        squares = mismatch * mismatch
        likeness = 1 - squares
        variances_mm2 = detail[1:] * (squares / (likeness * likeness))
        np.copyto(variances_mm2, 1e4, where=is_unmatched)
        moves_mm = (moved - cells).T.astype(np.float64, order="C") * self._cell_mm
        return Flow(moves_mm, variances_mm2, likeness)
