"""The paper's Conv, Down and Up."""

from torch import Tensor, nn
from torch.nn import functional as F


def conv(channels_in: int, channels_out: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """3×3 convolution, batch norm and ReLU. Dilated ones start from a truncated normal."""
    layer = nn.Conv2d(channels_in, channels_out, 3, stride, dilation, dilation, bias=False)
    if dilation > 1:
        std = (2 / (9 * channels_in)) ** 0.5
        nn.init.trunc_normal_(layer.weight, std=std, a=-2 * std, b=2 * std)
    else:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(layer, nn.BatchNorm2d(channels_out), nn.ReLU(inplace=True))


def linear(channels_in: int, channels_out: int, size: int = 1) -> nn.Conv2d:
    """A convolution with no norm or activation, for gates, projections and outputs."""
    layer = nn.Conv2d(channels_in, channels_out, size, padding=size // 2)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return layer


def down(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 2, ceil_mode=True)


def up(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, size=like.shape[2:], mode="bilinear", align_corners=False)
