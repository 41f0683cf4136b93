"""The feature network: convolutions without pooling, then local response normalisation."""

import torch
from torch import Tensor, nn

from sonolock.landmark.presets import Architecture

_FAINTEST_GREY = 1.0  # contrast below this is not amplified


class Network(nn.Module):
    """Maps patches (n, y, x) of grey levels to features (n, head, channel, y, x)."""

    shrink: Tensor
    expand: Tensor
    neighbours: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        layers, lrn = architecture.layers, architecture.lrn
        inputs = [1, *(layer.channels for layer in layers[:-1])]
        self.convolutions = nn.ModuleList(
            nn.Conv2d(count, layer.channels, layer.kernel, layer.stride, dilation=layer.dilation)
            for count, layer in zip(inputs, layers, strict=True)
        )
        channel = torch.arange(layers[-1].channels)
        head = channel * architecture.heads // len(channel)
        near = ((channel[:, None] - channel).abs() <= lrn.reach) & (head[:, None] == head)
        # Channels with the same neighbours share a divisor, so a wide reach leaves one per head.
        per_head = architecture.template_shape[1]
        near = near[:: per_head if lrn.reach >= per_head - 1 else 1]
        self.register_buffer("neighbours", lrn.gain * near, persistent=False)
        if architecture.contrast_mm:
            # A wide blur has low rank, so it is two thin matrix products along each axis.
            sigma_px = architecture.contrast_mm / architecture.cell_mm / 2**0.5
            cells = torch.arange(architecture.patch_px)
            nodes = torch.linspace(0, architecture.patch_px - 1, 12)
            bumps = torch.exp(-0.5 * ((nodes[:, None] - cells) / sigma_px) ** 2)
            self.register_buffer("shrink", bumps / bumps.sum(1, keepdim=True), persistent=False)
            self.register_buffer("expand", (bumps / bumps.sum(0)).T.contiguous(), persistent=False)

    def forward(self, patches: Tensor) -> Tensor:
        maps = self.convolved(self._normalised(patches).unsqueeze(1)).flatten(2)
        lrn, (groups, channels) = self.architecture.lrn, self.neighbours.shape
        root = (self.neighbours @ (maps * maps) + lrn.floor).sqrt()
        for _ in range(round(4 * lrn.power) - 2):  # roots are much quicker than a power
            root = root * root.sqrt()
        grouped = maps.reshape(-1, groups, channels // groups, maps.shape[2])
        return (grouped / root[:, :, None]).reshape(-1, *self.architecture.template_shape)

    def convolved(self, maps: Tensor) -> Tensor:
        for index, convolution in enumerate(self.convolutions):
            maps = convolution(maps.relu() if index else maps)
        return maps

    def _normalised(self, patches: Tensor) -> Tensor:
        """Remove gain and, with local contrast, dynamic range and the slope of shadows."""
        if not self.architecture.contrast_mm:
            return patches - patches.mean((1, 2), keepdim=True)
        detail = patches - self._spread(self._gather(patches))
        return detail * self._spread((self._gather(detail * detail) + _FAINTEST_GREY**2).rsqrt())

    def _gather(self, maps: Tensor) -> Tensor:
        return self.shrink @ (maps @ self.shrink.T)

    def _spread(self, maps: Tensor) -> Tensor:
        return (self.expand @ maps) @ self.expand.T
