"""The context-aware correlation filter (Eq. 1-4) on a band-limited spectrum.

A Gaussian label has no high frequencies, so only the low bins are computed, by matrix products.
That is quicker than an FFT, exports to every device, and can be inverted on any grid.
Complex numbers are an axis of two, and the bins with negative x frequency are implied.

A spectrum's axes are real or imaginary, y bin, and then each channel's x bins in one row. Rows that
long fill a CPU's vectors, and one matrix product then transforms all of a head's channels.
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
    context_shifts_mm: Tensor
    square_rates: Tensor
    copies: Tensor
    odd_part: Tensor
    over_channels: Tensor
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
        along_x = _rotations(-axis_mm[:, None] * x_rates)[:, 0]
        along_y = _rotations(-y_rates[:, None] * axis_mm).transpose(1, 2).flatten(0, 1).flatten(1)
        search = _tukey(axis_mm / span_mm, architecture.search_taper)
        odd_part = torch.zeros(architecture.heads, 2, 1, 1)
        odd_part[0, 1] = 1
        signs = torch.tensor([[1.0, 0, 0, 1], [0, 1, -1, 0]])  # of a conjugate product's four terms
        constants = {
            "axis_mm": axis_mm,
            "radii_mm": torch.tensor(architecture.window_radii_mm),
            "x_rates": x_rates,
            "y_rates": y_rates,
            "along_x": along_x,
            "along_y": along_y,
            "search_x": along_x * search[:, None],
            "search_y": along_y * search.repeat(2),
            "edge": _tukey(axis_mm / span_mm, 0.2),
            "square_rates": rates * rates,
            "copies": 1.0 + (rates[0] > 0),  # stands in for the implied bins
            "odd_part": odd_part,
            "context_shifts_mm": torch.tensor(_CONTEXT_SHIFTS) * span_mm / 3,
            "product_signs": signs,
            "over_channels": torch.eye(band + 1).repeat(architecture.template_shape[1], 1),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.contiguous(), persistent=False)
        self.register_buffer("context", torch.tensor([architecture.context]))
        sigmas_mm = torch.full((architecture.heads, 2), architecture.label_sigma_mm)
        self.log_sigmas_mm = nn.Parameter(sigmas_mm.log())  # of each head's label, along x and y
        self.log_ridges = nn.Parameter(torch.full((architecture.heads,), architecture.ridge).log())

    def spectra(self, features: Tensor) -> Tensor:
        """Transform search features (n, head, channel, y, x) to a spectrum for each head."""
        return self._transform(features, self.search_x, self.search_y).squeeze(2)

    def fit(self, features: Tensor, centres_mm: Tensor, symmetry: Tensor | None = None) -> Tensor:
        """Solve Eq. 2 for a landmark at `centres_mm` (n or 1, 2) in each template.

        The context patches are windows on the same features. The result is scaled so that the
        template itself scores 1, since context would otherwise shrink the response.

        With a `symmetry` (n) of 1 the first head keeps only the part of the template that a half
        turn leaves alone. For a round vessel the rest is speckle, which would bias every frame.
        """
        target = self._windowed(features, centres_mm[:, None])
        if symmetry is not None:
            target = target * (1 - symmetry.reshape(-1, 1, 1, 1, 1, 1) * self.odd_part[:, None])
        around = self._windowed(features, centres_mm[:, None] + self.context_shifts_mm, self.edge)
        energies = self._energies(target) + self.context * self._energies(around)
        labels = self.copies * torch.exp(-0.5 * (2 * self.log_sigmas_mm).exp() @ self.square_rates)
        gains = labels.reshape(energies.shape[1:]) / (
            energies + self.log_ridges.exp()[:, None, None]
        )
        filters = target.squeeze(2) * (gains @ self.over_channels.T)[:, :, None]
        own = row_sums((filters * self.spectra(features)).flatten(2))
        return filters * (1 / (own.abs() + 1e-3))[:, :, None, None, None]

    def correlate(self, filters: Tensor, spectra: Tensor) -> Tensor:
        """Eq. 3 before its inverse transform.

        Takes k filters (n, head, k, ...spectrum), and returns (n, head * k, 2 * y bin, x bin).
        """
        heads, k, _, y_bins, row = filters.shape[1:]
        products = filters[:, :, :, :, None] * spectra[:, :, None, None]
        summed = self.product_signs @ products.reshape(-1, 4, y_bins * row)
        return summed.reshape(-1, heads * k, 2 * y_bins, row) @ self.over_channels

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

    def _windowed(self, features: Tensor, centres_mm: Tensor, edge: Tensor | float = 1) -> Tensor:
        """Transform features under each head's window at centres (n or 1, window, 2).

        A window is the product of a profile along x and one along y, so it folds into the matrices.
        """
        offsets_mm = self.axis_mm - centres_mm[:, None, :, :, None, None]
        inward = (1 - offsets_mm.abs() / self.radii_mm.reshape(-1, 1, 1, 1, 1)).relu()
        x, y = ((0.5 - 0.5 * torch.cos(math.pi * inward)) * edge).unbind(3)
        along_y = self.along_y * torch.cat([y, y], -1)
        return self._transform(features, self.along_x * x[..., None], along_y)

    def _transform(self, features: Tensor, along_x: Tensor, along_y: Tensor) -> Tensor:
        """Take features (n, head, channel, y, x) to spectra (n, head, window, ...spectrum)."""
        heads, channels, size, _ = features.shape[1:]
        rows = features.transpose(2, 3).reshape(-1, heads, 1, 1, size * channels, size) @ along_x
        windows, spectrum = rows.shape[2], self.architecture.filter_shape[2:]
        spectra = along_y @ rows.reshape(-1, heads, windows, 2 * size, spectrum[-1])
        return spectra.reshape(-1, heads, windows, *spectrum)

    def _energies(self, spectra: Tensor) -> Tensor:
        """Sum squared magnitudes over windows and channels, to (n, head, y bin, x bin)."""
        return (spectra * spectra).flatten(2, 3).sum(2) @ self.over_channels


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
