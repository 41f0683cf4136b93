"""The parts of a tracking step, batched over landmarks.

They are pure functions of patches and state. Training calls their parts, the export traces them,
and a CUDA graph captures them. Runtimes only hold buffers.
"""

import math

import torch
from torch import Tensor, nn

from sonolock.landmark.filter import CorrelationFilter
from sonolock.landmark.network import Network
from sonolock.landmark.presets import Architecture

_SAME_PEAK_MM = 1.9  # the first head may move the peak this far
_OTHER_PEAK_MM = 4.5  # the second peak is at least this far away
_EXCLUDED = 100.0
_TYPICAL_SCORE = 0.6


class Step(nn.Module):
    """Holds every learned value of a preset.

    Every operation is a node of the graph, and most cost more to launch than to compute. So
    constants carry as much of the arithmetic as they can.
    """

    inverse_x: Tensor
    inverse_y: Tensor
    cells_mm: Tensor
    shares: Tensor
    mixes: Tensor
    head_penalties: Tensor
    border: Tensor
    zones: Tensor
    zone_terms: Tensor
    ring: Tensor
    taylor: Tensor
    origin_mm: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.network = Network(architecture)
        self.filter = CorrelationFilter(architecture)
        # Weights files store these two under their names. They mix the heads: see `trust`.
        self.gate_offsets = nn.Parameter(torch.zeros(architecture.heads, 1))
        self.gate_slopes = nn.Parameter(6 * torch.eye(architecture.heads))
        reach, seed = architecture.reach_cells, architecture.seed_share
        axis = torch.arange(-reach, reach + 1.0)
        inverse_x, inverse_y = self.filter.inverses(*[axis[None] * architecture.cell_mm] * 2)
        cells = torch.cartesian_prod(axis, axis).flip(1).T
        border = (cells.abs() == reach).any(0)
        shares = torch.kron(
            torch.tensor([architecture.head_shares]), torch.tensor([[seed, 1 - seed]])
        )
        pairs = torch.tensor([(share, 1 - share) for share in architecture.placing_seed_shares])
        placing = (torch.eye(architecture.heads)[:, :, None] * pairs).flatten(1)
        zones, zone_terms = _zones(cells, border, architecture.cell_mm)
        ring = torch.cartesian_prod(*[torch.arange(-1, 2)] * 2)
        constants = {
            "inverse_x": inverse_x[0, 0],
            "inverse_y": inverse_y[0, 0],
            "cells_mm": cells * architecture.cell_mm,
            "shares": shares,
            "mixes": torch.cat([placing, shares.expand_as(placing)], 1).T,
            "head_penalties": torch.tensor(architecture.head_penalties)[:, None],
            "border": _EXCLUDED * border,
            "zones": zones,
            "zone_terms": zone_terms,
            "ring": (ring[:, 0] * len(axis) + ring[:, 1]).expand(2 * architecture.heads, -1),
            "taylor": _taylor(architecture.cell_mm),
            "origin_mm": torch.zeros(1, 2),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.contiguous(), persistent=False)

    def locate(self, filters: Tensor, patches: Tensor) -> Tensor:
        """Search each patch with its landmark's filters. `peaks.py` names the columns."""
        spectra = self.filter.spectra(self.network(patches))
        correlations = self.filter.correlate(filters, spectra)
        maps = self.filter.responses(correlations, self.inverse_x, self.inverse_y).flatten(2)
        score = self.shares @ maps
        best = (score - self.border).argmax(2).flatten()
        # From here there are two rows: one places the peak, and the score's finds the second peak.
        trust = self.trust(maps.amax(2, keepdim=True)[:, ::2], self.head_penalties)
        mixes = (self.mixes @ trust).reshape(-1, 2, maps.shape[1])
        outside = (self.zones.index_select(0, best) @ self.zone_terms).relu()
        allowed = mixes @ maps - outside
        peaks = allowed.argmax(2, keepdim=True)
        shapes = maps.gather(2, peaks[:, :1] + self.ring) @ self.taylor
        columns = (
            peaks.float(),
            allowed.amax(2, keepdim=True),
            apce(score),
            (mixes @ shapes).flatten(1)[..., None],
            shapes.flatten(1)[..., None],
        )
        return torch.cat(columns, 1).flatten(1)

    def trust(self, peaks: Tensor, head_penalties: Tensor | float = 0.0) -> Tensor:
        """Weigh the heads' responses for placing, from their seed filters' peaks (n, head, 1).

        Speckle places a landmark more finely than its outline does, but only while the same
        slice of tissue is in view. The height of the wide head's response tells.
        """
        typical = _TYPICAL_SCORE * self.gate_slopes.sum(1, keepdim=True)
        return (self.gate_offsets - head_penalties - typical + self.gate_slopes @ peaks).softmax(1)

    def remember(self, templates: Tensor, patches: Tensor, rates: Tensor) -> Tensor:
        """Return the first-frame templates after a patch centred on each landmark.

        It comes before `learn`, with the same `rates`. Only a seed changes a template.
        """
        return _blend(templates, self.network(patches), rates[:, 0, None, None, None, None])

    def learn(self, filters: Tensor, templates: Tensor, patches: Tensor, rates: Tensor) -> Tensor:
        """Return the filters after a patch centred on each landmark.

        `rates` (n, 4) are how much the seed and the adaptive filter take from the patch, the
        first frame's share in the fusion, and the symmetry of `CorrelationFilter.fit`.
        """
        # Eq. 7 prints a sum, which would halve the response.
        fused = _blend(self.network(patches), templates, rates[:, 2, None, None, None, None])
        fitted = self.filter.fit(fused, self.origin_mm, rates[:, 3])
        return _blend(filters, fitted[:, :, None], rates[:, None, :2, None, None, None])


def apce(responses: Tensor) -> Tensor:
    """Eq. 6 for responses (n, 1, cell). The paper prints max for min below the line."""
    heights = responses - responses.amin(2, keepdim=True)
    highest = heights.amax(2, keepdim=True)
    return highest * highest / (heights @ heights.mT / heights.shape[2] + 1e-12)


def _zones(cells: Tensor, border: Tensor, cell_mm: float) -> tuple[Tensor, Tensor]:
    """Factor the penalties on cells far from the best one, on cells near it, and on the border.

    Row b of the first result, times the second, is positive where the two peaks may not be if
    the best cell is b. A squared distance is |b|^2 - 2 b.c + |c|^2, and in whole cells it is exact.
    """
    squares, ones = cells.square().sum(0), torch.ones(len(border))
    zones = [
        torch.stack([side * (squares - limit), *(-2 * side * cells), side * ones, ones], 1)
        for side, limit in (
            (1, math.floor((_SAME_PEAK_MM / cell_mm) ** 2)),
            (-1, math.ceil((_OTHER_PEAK_MM / cell_mm) ** 2)),
        )
    ]
    terms = torch.stack([ones, *cells, squares, 5 * squares.max() * border])
    return torch.stack(zones, 1), _EXCLUDED * terms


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
