"""The multi-scale context module."""

import torch
from torch import Tensor, nn

from atriumseg.network.layers import conv

DILATIONS = (1, 3, 5, 7)


class MultiScaleContext(nn.Module):
    """m0 = Cat(Conv_d(f) for d in 1, 3, 5, 7), at one level."""

    def __init__(self, channels_in: int, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(conv(channels_in, channels, dilation=d) for d in DILATIONS)

    def forward(self, f: Tensor) -> Tensor:
        return torch.cat([branch(f) for branch in self.branches], dim=1)
