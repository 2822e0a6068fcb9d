"""Channel pruning, on networks whose redundant channels are known."""

import pytest
import torch
from torch import nn

from atriumseg.network import AtriumNet, UNet2D
from atriumseg.network.pruning import (
    build_pruned_network,
    fit_pruned_network,
    select_channels,
    solve_convolution,
)

WIDTHS = [6, 8, 10]


def zero_channels(blocks, count):
    """Make `count` random output channels of each convolution block constantly zero."""
    for block in blocks:
        block[1].weight[torch.randperm(len(block[1].weight))[:count]] = 0


def assert_pruning_is_exact(source, changes):
    pruned = build_pruned_network(source, changes).double()
    calibration_images, images = torch.randn(2, 16, 5, 64, 48, dtype=torch.float64)
    fit_pruned_network(source, pruned, calibration_images, ridge=1e-13)
    assert sum(map(torch.numel, pruned.parameters())) < sum(map(torch.numel, source.parameters()))
    torch.testing.assert_close(
        pruned.predict_all_outputs(images), source.predict_all_outputs(images), atol=1e-4, rtol=1e-4
    )


def make_network(**settings):
    torch.manual_seed(0)
    network = AtriumNet(widths=WIDTHS, channels=8, **settings).double().requires_grad_(False)
    # Calibrate the batch norms. A channel that is almost never active has no unique kernel.
    for _ in range(30):
        network(torch.randn(4, 5, 32, 24, dtype=torch.float64))
    return network.eval()


@pytest.mark.parametrize(
    "settings", [{}, {"upward": False}, {"downward": False}, {"first_context_level": 2}]
)
def test_pruning_zero_context_channels_preserves_outputs(settings):
    source = make_network(**settings)
    zero_channels([b for context in source.context for b in getattr(context, "branches", ())], 5)
    assert_pruning_is_exact(source, {"context_channels": 3})


def test_pruning_zero_encoder_channels_preserves_outputs():
    source = make_network()
    zero_channels([source.plain_path.first, source.second_path.first], 2)
    zero_channels([source.plain_path.stages[0], source.second_path.stages[0]], 3)
    is_zero = source.plain_path.stages[0][1].weight == 0
    for parameter in source.second_path.widen[0].parameters():
        parameter[is_zero] = 0
    assert_pruning_is_exact(source, {"widths": [4, 5, 10]})


def test_selection_skips_linearly_dependent_channels():
    torch.manual_seed(0)
    a, b, c = torch.randn(3, 4, 16, 16)
    selected = select_channels(torch.stack([3 * a, 2 * a, b, 4 * a, 0.1 * c], dim=1), 3).tolist()
    assert {2, 4} < set(selected)


@pytest.mark.parametrize("geometry", [(3, 1, 1, 1), (3, 2, 1, 1), (3, 1, 5, 5), (1, 1, 0, 1)])
def test_least_squares_recovers_convolution(geometry):
    torch.manual_seed(0)
    conv, inputs = nn.Conv2d(3, 4, *geometry).requires_grad_(False), torch.randn(20, 3, 16, 12)
    expected = torch.column_stack([conv.weight.flatten(1), conv.bias])
    torch.testing.assert_close(solve_convolution(conv, inputs, conv(inputs), ridge=0), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"channels": 9}, "more channels"),
        ({"widths": [6, 8, 10, 12]}, "more channels"),
        ({"slices": 3}, "slices is not one of"),
        ({"context_channels": True}, "not a boolean"),
    ],
)
def test_invalid_changes_are_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        build_pruned_network(make_network(), changes)


def test_unet_is_rejected():
    with pytest.raises(ValueError, match="only an AtriumNet"):
        build_pruned_network(UNet2D(), {"widths": WIDTHS})
