"""The four-part loss. S is the predicted probability and G the label."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PARTS = ("cross_entropy", "generalised_dice", "absolute_error", "overlap")


def generalised_dice(s: Tensor, g: Tensor) -> Tensor:
    """Summed over the batch. An absent class is weighted as if it had one pixel."""
    n, sum_s, sum_g, sum_sg = g.numel(), s.sum(), g.sum(), (s * g).sum()
    w_g, w_s = 1 / sum_g.clamp(min=1), 1 / (n - sum_g).clamp(min=1)
    agreement = w_g * sum_sg + w_s * (n - sum_s - sum_g + sum_sg)
    return 1 - 2 * agreement / (w_g * (sum_s + sum_g) + w_s * (2 * n - sum_s - sum_g))


def absolute_error(s: Tensor, g: Tensor) -> Tensor:
    return F.softplus((g - s).abs()).mean()


def overlap(s: Tensor) -> Tensor:
    return F.softplus(s * (1 - s)).mean()


class FourPartLoss(nn.Module):
    """The four parts for one output, in the order of `PARTS`. Their sum is that output's loss."""

    def forward(self, logits: Tensor, label: Tensor) -> Tensor:
        logits = logits.float()
        s = torch.sigmoid(logits)
        cross_entropy = F.binary_cross_entropy_with_logits(logits, label)
        return torch.stack(
            [cross_entropy, generalised_dice(s, label), absolute_error(s, label), overlap(s)]
        )
