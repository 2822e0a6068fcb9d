"""The encoder: a plain path, and the dual-path module's second one."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from atriumseg.network.layers import conv, down, linear


class PlainPath(nn.Module):
    """h1[j] = Conv(h1[j-1]), with pooling between stages."""

    def __init__(self, channels_in: int, widths: Sequence[int], stride: int) -> None:
        super().__init__()
        self.first = conv(channels_in, widths[0], stride)
        self.stages = nn.ModuleList(conv(a, b) for a, b in pairwise(widths))

    def forward(self, image: Tensor) -> list[Tensor]:
        h1 = [self.first(image)]
        for stage in self.stages:
            h1.append(stage(down(h1[-1])))
        return h1


class SecondPath(nn.Module):
    """h2[j] = Conv(h1[j] + h2[j-1]), h2[0] = 0."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.first = conv(widths[0], widths[0])
        self.widen = nn.ModuleList(
            nn.Identity() if a == b else linear(a, b) for a, b in pairwise(widths)
        )
        self.stages = nn.ModuleList(conv(width, width) for width in widths[1:])

    def forward(self, h1: list[Tensor]) -> list[Tensor]:
        h2 = [self.first(h1[0])]
        for widen, stage in zip(self.widen, self.stages):
            h2.append(stage(h1[len(h2)] + widen(down(h2[-1]))))
        return h2
