"""The context-aware correlation filter (Eq. 1-4) on a band-limited spectrum.

A Gaussian label has no high frequencies, so only the low bins are computed, by matrix products.
That is quicker than an FFT, exports to every device, and can be inverted on any grid.
Complex numbers are an axis of two, and the bins with negative x frequency are implied.
"""

import math

import torch
from torch import Tensor, nn

from sonolock.landmark.presets import Architecture

_CONTEXT_SHIFTS = ((1, 0), (-1, 0), (0, 1), (0, -1))  # in thirds of the feature map


class CorrelationFilter(nn.Module):
    """Fits filters to templates and applies them to search features."""

    axis_mm: Tensor
    radii_mm: Tensor
    x_rates: Tensor
    y_rates: Tensor
    along_x: Tensor
    along_y: Tensor
    search_x: Tensor
    search_y: Tensor
    edge: Tensor
    square_rates: Tensor
    copies: Tensor
    odd_part: Tensor
    shifts_mm: Tensor
    product_signs: Tensor
    context: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        size, band = architecture.feature_px, architecture.band
        span_mm = (size + 2 * architecture.rim_px) * architecture.feature_mm
        axis_mm = (torch.arange(size) - (size - 1) / 2) * architecture.feature_mm
        x_rates = 2 * math.pi / span_mm * torch.arange(band + 1)
        y_rates = 2 * math.pi / span_mm * torch.arange(-band, band + 1)
        rates = torch.cartesian_prod(y_rates, x_rates).flip(1).T
        along_x = _rotations(-axis_mm[:, None] * x_rates)[:, 0].transpose(0, 1).flatten(1)
        along_y = _rotations(-y_rates[:, None] * axis_mm).permute(0, 2, 3, 1).reshape(-1, 2 * size)
        search = _tukey(axis_mm / span_mm, architecture.search_taper)
        edge = _tukey(axis_mm / span_mm, 0.2)
        odd_part = torch.zeros(architecture.heads, 1 + len(_CONTEXT_SHIFTS), 1, 2, 1)
        odd_part[0, 0, 0, 1] = 1
        signs = torch.tensor([[1.0, 0, 0, 1], [0, 1, -1, 0]])  # of a conjugate product's four terms
        constants = {
            "axis_mm": axis_mm,
            "radii_mm": torch.tensor(architecture.window_radii_mm),
            "x_rates": x_rates,
            "y_rates": y_rates,
            "along_x": along_x,
            "along_y": along_y,
            "search_x": along_x * search[:, None],
            "search_y": along_y * search.repeat_interleave(2),
            "edge": torch.stack([torch.ones(size), *[edge] * len(_CONTEXT_SHIFTS)]),
            "square_rates": rates * rates,
            "copies": 1.0 + (rates[0] > 0),  # stands in for the implied bins
            "odd_part": odd_part,
            "shifts_mm": torch.tensor([(0, 0), *_CONTEXT_SHIFTS]) * span_mm / 3,
            "product_signs": signs.repeat(1, architecture.template_shape[1]),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.contiguous(), persistent=False)
        self.register_buffer("context", torch.tensor([architecture.context]))
        sigmas_mm = torch.full((architecture.heads, 2), architecture.label_sigma_mm)
        self.log_sigmas_mm = nn.Parameter(sigmas_mm.log())  # of each head's label, along x and y
        self.log_ridges = nn.Parameter(torch.full((architecture.heads,), architecture.ridge).log())

    def spectra(self, features: Tensor) -> Tensor:
        """Transform search features (n, head, channel, y, x) to (n, head, channel, 2, bin)."""
        spectra = self._transform(features, self.search_x, self.search_y)
        return spectra.reshape(-1, self.architecture.heads, *self.architecture.filter_shape[2:])

    def fit(self, features: Tensor, centres_mm: Tensor, symmetry: Tensor | None = None) -> Tensor:
        """Solve Eq. 2 for a landmark at `centres_mm` (n or 1, 2) in each template.

        The context patches are windows on the same features. The result is scaled so that the
        template itself scores 1, since context would otherwise shrink the response.

        With a `symmetry` (n) of 1 the first head keeps only the part of the template that a half
        turn leaves alone. For a round vessel the rest is speckle, which would bias every frame.
        """
        heads = self.architecture.heads
        shape = self.architecture.filter_shape[2:]
        offsets_mm = self.axis_mm - (centres_mm[:, None] + self.shifts_mm)[:, None, :, :, None]
        inward = (1 - offsets_mm.abs() / self.radii_mm[:, None, None, None]).relu()
        profiles = (0.5 - 0.5 * torch.cos(math.pi * inward)) * self.edge[:, None]
        windows = profiles[:, :, :, 1, None, :, None] * profiles[:, :, :, 0, None, None, :]
        patches = self._transform(features[:, :, None] * windows, self.along_x, self.along_y)
        patches = patches.reshape(-1, heads, len(self.shifts_mm), *shape)
        if symmetry is not None:
            patches = patches * (1 - symmetry.reshape(-1, 1, 1, 1, 1, 1) * self.odd_part)
        energies = (patches * patches).flatten(3, 4).sum(3)
        context = self.context * energies[:, :, 1:].sum(2)
        labels = self.copies * torch.exp(-0.5 * (2 * self.log_sigmas_mm).exp() @ self.square_rates)
        gains = labels / (energies[:, :, 0] + context + self.log_ridges.exp()[:, None])
        filters = patches[:, :, 0] * gains[:, :, None, None]
        own = row_sums((filters * self.spectra(features)).flatten(2))
        return filters / (own.abs() + 1e-3)[:, :, None, None, None]

    def correlate(self, filters: Tensor, spectra: Tensor) -> Tensor:
        """Eq. 3 before its inverse transform.

        Takes filters (n, head, k, channel, 2, bin), and returns (n, head * k, 2 * y bin, x bin).
        """
        heads, k, channels, _, bins = filters.shape[1:]
        products = filters[..., None, :] * spectra.reshape(-1, heads, 1, channels, 1, 2, bins)
        summed = self.product_signs @ products.reshape(-1, 4 * channels, bins)
        return summed.reshape(-1, heads * k, 2 * len(self.y_rates), len(self.x_rates))

    def inverses(self, x_mm: Tensor, y_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Return the matrices with which `responses` evaluates the shifts x by y, each (n, m)."""
        x = _rotations(-x_mm[:, None, :] * self.x_rates[:, None])[:, 0]
        y = _rotations(y_mm[:, :, None] * self.y_rates)
        return x.transpose(0, 1).flatten(1, 2)[:, None], y.permute(2, 3, 0, 1, 4).flatten(
            3
        ).flatten(1, 2)[:, None]

    @staticmethod
    def responses(correlations: Tensor, inverse_x: Tensor, inverse_y: Tensor) -> Tensor:
        """Return real response maps (n, map, y, x)."""
        rows = inverse_y @ correlations
        return rows.reshape(-1, rows.shape[1], rows.shape[2] // 2, 2 * rows.shape[3]) @ inverse_x

    def _transform(self, features: Tensor, along_x: Tensor, along_y: Tensor) -> Tensor:
        """Take maps (..., y, x) to (map, 2 * y bin, x bin)."""
        return along_y @ (features @ along_x).reshape(-1, along_y.shape[1], len(self.x_rates))


def row_sums(rows: Tensor) -> Tensor:
    """Sum in double, or rounding would vary with a row's place in the batch and spoil replays."""
    return rows.double().sum(-1).float()


def _rotations(angles: Tensor) -> Tensor:
    """Multiplication by exp(i angle) as a real matrix, in two leading axes."""
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.stack([cos, -sin]), torch.stack([sin, cos])])


def _tukey(fractions: Tensor, taper: float) -> Tensor:
    """A window over -1/2 to 1/2 whose outer `taper` falls as a cosine."""
    inward = ((0.5 - fractions.abs()) / (taper / 2)).clamp(max=1)
    return 0.5 - 0.5 * torch.cos(math.pi * inward)
