"""The network that joins the paper's modules."""

from collections.abc import Sequence

from torch import Tensor, nn

from atriumseg.network.context import DILATIONS, MultiScaleContext
from atriumseg.network.decoder import Decoder, DeepSupervision
from atriumseg.network.dual_path import PlainPath, SecondPath
from atriumseg.network.layers import conv, linear, up
from atriumseg.network.message_passing import MessagePassing
from atriumseg.network.slices import SliceNet


class AtriumNet(SliceNet):
    """Maps slices (batch, slices, x, y) to the middle slice's logits (batch, 1, x, y).

    A two-class softmax is the sigmoid of the logits' difference, so one channel stands for both.
    `channels` is the width of each context branch, the messages and the decoder. `stride` is the
    first convolution's stride.

    `context_channels` gives the context branches a width of their own. Levels finer than
    `first_context_level`, where the branches cost the most, have none.

    Two additions are ours. `dropout` is the percentage of the encoder's channels that training
    drops. `subpixel` adds a full-resolution residual to the upsampled logits, by pixel shuffle.
    """

    def __init__(
        self,
        slices: int = 5,
        widths: Sequence[int] = (32, 48, 64, 96, 128),
        channels: int = 16,
        stride: int = 2,
        dual_path: bool = True,
        context: bool = True,
        downward: bool = True,
        upward: bool = True,
        deep_supervision: bool = True,
        dropout: int = 0,
        subpixel: bool = False,
        context_channels: int | None = None,
        first_context_level: int | None = None,
    ) -> None:
        settings = {
            "slices": slices,
            "widths": list(widths),
            "channels": channels,
            "stride": stride,
            "dual_path": dual_path,
            "context": context,
            "downward": downward,
            "upward": upward,
            "deep_supervision": deep_supervision,
        }
        additions = {
            "dropout": dropout,
            "subpixel": subpixel,
            "context_channels": context_channels,
            "first_context_level": first_context_level,
        }
        super().__init__(slices, 1, settings | {k: v for k, v in additions.items() if v})
        self.plain_path = PlainPath(slices, widths, stride)
        self.second_path = SecondPath(widths) if dual_path else None
        self.dropout = nn.Dropout2d(dropout / 100)
        branch_width = context_channels or channels
        plain_widths = widths[: (first_context_level or 1) - 1] if context else widths
        context_widths = widths[len(plain_widths) :]
        self.context = nn.ModuleList(
            [nn.Identity() for _ in plain_widths]
            + [MultiScaleContext(width, branch_width) for width in context_widths]
        )
        widths = [*plain_widths, *[len(DILATIONS) * branch_width] * len(context_widths)]
        self.messages = (
            MessagePassing(widths, channels, downward, upward) if downward or upward else None
        )
        if downward or upward:
            widths = [channels] * len(widths)
        self.decoder = Decoder(widths, channels)
        self.head = nn.Sequential(conv(channels, channels), linear(channels, 1))
        self.supervision = DeepSupervision(widths, channels) if deep_supervision else None
        self.subpixel = (
            nn.Sequential(linear(channels, stride**2, 3), nn.PixelShuffle(stride))
            if subpixel
            else None
        )

    def compute_features(self, image: Tensor) -> list[Tensor]:
        """Return m3 for each level, finest first."""
        f = self.plain_path(image)
        if self.second_path is not None:
            f = self.second_path(f)
        m = [context(self.dropout(f[i])) for i, context in enumerate(self.context)]
        if self.messages is not None:
            m = self.messages(m)
        return m

    def compute_final_logits(self, finest: Tensor, image: Tensor) -> Tensor:
        hidden = self.head[0](finest)
        logits = up(self.head[1](hidden), image)
        if self.subpixel is not None:
            logits = logits + self.subpixel(hidden)[:, :, : image.shape[2], : image.shape[3]]
        return logits

    def forward(self, image: Tensor) -> Tensor:
        return self.compute_final_logits(self.decoder(self.compute_features(image))[0], image)

    def predict_all_outputs(self, image: Tensor) -> dict[str, Tensor]:
        """Return the seven supervised outputs by name, or only `final` without deep supervision."""
        m3 = self.compute_features(image)
        p = self.decoder(m3)
        outputs = {}
        if self.supervision is not None:
            names = [f"level{i + 1}" for i in range(len(p))] + ["integrated"]
            outputs = dict(zip(names, self.supervision(p, m3, image), strict=True))
        return outputs | {"final": self.compute_final_logits(p[0], image)}
