"""Cuts patches out of their regions as part of the step, so that on a GPU the host need not."""

import torch
from torch import Tensor, nn

from sonolock.landmark.patches import BLUR_TAPS, region_px


class Resampler(nn.Module):
    """`patches.resample` for a batch: blurring and sampling are one matrix along each axis."""

    cells: Tensor
    shifts: Tensor
    pixels: Tensor

    def __init__(self, patch_px: int) -> None:
        super().__init__()
        constants = {
            "cells": torch.arange(patch_px),
            "shifts": torch.arange(BLUR_TAPS)[:, None] - BLUR_TAPS // 2,
            "pixels": torch.arange(region_px(patch_px)),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.float(), persistent=False)

    def forward(self, regions: Tensor, samplings: Tensor) -> Tensor:
        """Take bytes (n, y, x), each region in its corner, and rows of `patches.sampling`."""
        columns = samplings.reshape(-1, 2, 1, 3 + BLUR_TAPS)
        first, step, last = (columns[..., index : index + 1] for index in range(3))
        taps = columns[..., 3:]
        # Both limits repeat the region's edge, so what lies beyond it gets no weight.
        samples = (first + step * self.cells).relu().minimum(last)
        tapped = (samples + self.shifts).relu().minimum(last)
        shares = (1 - (tapped[..., None] - self.pixels).abs()).relu()  # of linear interpolation
        weights = (taps @ shares.flatten(3)).reshape(-1, 2, len(self.cells), len(self.pixels))
        across, down = weights[:, 0], weights[:, 1]
        return down @ regions.float() @ across.mT
