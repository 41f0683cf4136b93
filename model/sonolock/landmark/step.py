"""The two halves of a tracking step, batched over landmarks.

They are pure functions of patches and state. Training calls their parts, the export traces them,
and a CUDA graph captures them. Runtimes only hold buffers.
"""

import torch
from torch import Tensor, nn

from sonolock.landmark.filter import CorrelationFilter, row_sums
from sonolock.landmark.network import Network
from sonolock.landmark.presets import Architecture

_SAME_PEAK_MM = 1.9  # the first head may move the peak this far
_OTHER_PEAK_MM = 4.5  # a rival is at least this far away
_EXCLUDED = 100.0
_TYPICAL_SCORE = 0.6


class Step(nn.Module):
    """Holds every learned value of a preset."""

    inverse_x: Tensor
    inverse_y: Tensor
    cells_mm: Tensor
    shares: Tensor
    placing_shares: Tensor
    cautions: Tensor
    border: Tensor
    ring: Tensor
    taylor: Tensor
    origin_mm: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.network = Network(architecture)
        self.filter = CorrelationFilter(architecture)
        self.gate_offsets = nn.Parameter(torch.zeros(architecture.heads, 1))
        self.gate_slopes = nn.Parameter(6 * torch.eye(architecture.heads))
        reach, anchor = architecture.reach_cells, architecture.anchor_share
        axis_mm = torch.arange(-reach, reach + 1) * architecture.cell_mm
        inverse_x, inverse_y = self.filter.inverses(axis_mm[None], axis_mm[None])
        cells_mm = torch.cartesian_prod(axis_mm, axis_mm).flip(1).T
        filter_shares = torch.tensor([[anchor, 1 - anchor]])
        ring = torch.cartesian_prod(*[torch.arange(-1, 2)] * 2)
        constants = {
            "inverse_x": inverse_x[0, 0],
            "inverse_y": inverse_y[0, 0],
            "cells_mm": cells_mm,
            "shares": torch.kron(torch.tensor([architecture.head_shares]), filter_shares),
            "placing_shares": torch.tensor(
                [(share, 1 - share) for share in architecture.placing_anchor_shares]
            ),
            "cautions": torch.tensor(architecture.cautions)[:, None],
            "border": _EXCLUDED * (cells_mm.abs() == axis_mm[-1]).any(0),
            "ring": (ring[:, 0] * len(axis_mm) + ring[:, 1]).expand(2 * architecture.heads, -1),
            "taylor": _taylor(architecture.cell_mm),
            "origin_mm": torch.zeros(1, 2),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.contiguous(), persistent=False)

    def locate(self, filters: Tensor, patches: Tensor) -> Tensor:
        """Search each patch with its landmark's filters. `readings.py` explains the columns."""
        spectra = self.filter.spectra(self.network(patches))
        correlations = self.filter.correlate(filters, spectra)
        maps = self.filter.responses(correlations, self.inverse_x, self.inverse_y).flatten(2)
        score = (self.shares @ maps)[:, 0] - self.border
        anchors = maps.amax(2, keepdim=True)[:, ::2]
        trust = (self.trust(anchors, self.cautions) * self.placing_shares).reshape(
            -1, 1, maps.shape[1]
        )
        placing = (trust @ maps)[:, 0] - self.border
        best = score.argmax(1)
        offsets_mm = self.cells_mm - self._cells(best)[:, :, None]
        apart_mm2 = (offsets_mm * offsets_mm).sum(1)
        peak = (placing - _EXCLUDED * (apart_mm2 - _SAME_PEAK_MM**2).relu()).argmax(1)
        others = score - _EXCLUDED * (_OTHER_PEAK_MM**2 - apart_mm2).relu()
        shapes = maps.gather(2, peak[:, None, None] + self.ring) @ self.taylor
        columns = (
            self._cells(peak),
            self._cells(others.argmax(1)),
            others.amax(1, keepdim=True),
            apce(score + self.border),
            (trust @ shapes).flatten(1),
            shapes.flatten(1),
        )
        return torch.cat(columns, 1)

    def trust(self, peaks: Tensor, cautions: Tensor | float = 0.0) -> Tensor:
        """Weigh the heads' responses for placing, from their anchors' heights (n, head, 1).

        Speckle places a landmark more finely than its outline does, but only while the same
        slice of tissue is in view. The height of the wide head's response tells.
        """
        return (self.gate_offsets - cautions + self.gate_slopes @ (peaks - _TYPICAL_SCORE)).softmax(
            1
        )

    def learn(
        self, filters: Tensor, templates: Tensor, patches: Tensor, rates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the filters and first-frame templates after a patch centred on each landmark.

        `rates` (n, 4) are how much the anchor and the adaptive filter take from the patch, the
        first frame's share in the fusion, and the symmetry of `CorrelationFilter.fit`.
        """
        features = self.network(patches)
        anchor_rate, fusion = (rates[:, column, None, None, None, None] for column in (0, 2))
        templates = _blend(templates, features, anchor_rate)
        # Eq. 7 prints a sum, which would halve the response.
        fitted = self.filter.fit(_blend(features, templates, fusion), self.origin_mm, rates[:, 3])
        return _blend(filters, fitted[:, :, None], rates[:, None, :2, None, None, None]), templates

    def _cells(self, indices: Tensor) -> Tensor:
        return self.cells_mm.T.index_select(0, indices)  # one node of a graph; [] makes seven


def apce(responses: Tensor) -> Tensor:
    """Eq. 6 for rows of responses. The paper prints max for min below the line."""
    heights = responses - responses.amin(1, keepdim=True)
    squares = heights * heights
    mean = row_sums(squares)[:, None] / squares.shape[1]
    return squares.amax(1, keepdim=True) / (mean + 1e-12)


def _blend(old: Tensor, new: Tensor, rate: Tensor) -> Tensor:
    """Eq. 9. At a rate of 1 not even rounding is left of a slot's last landmark."""
    return old * (1 - rate) + new * rate


def _taylor(cell_mm: float) -> Tensor:
    """Maps 3x3 samples to value, d/dx, d/dy, d2/dx2, d2/dxdy and d2/dy2 at their centre."""
    value = torch.tensor([0.0, 1, 0])
    slope = torch.tensor([-0.5, 0, 0.5]) / cell_mm
    bend = torch.tensor([1.0, -2, 1]) / cell_mm**2
    pairs = (
        (value, value),
        (value, slope),
        (slope, value),
        (value, bend),
        (slope, slope),
        (bend, value),
    )
    return torch.stack([torch.kron(y, x) for y, x in pairs], 1)
