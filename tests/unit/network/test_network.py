"""The paper's equations, against values worked by hand."""

import math

import pytest
import torch
from torch import nn

from atriumseg.inference.predictor import Predictor
from atriumseg.network import AtriumNet, FourPartLoss, TwoPass, UNet3D
from atriumseg.network.context import MultiScaleContext
from atriumseg.network.decoder import Decoder
from atriumseg.network.dual_path import SecondPath
from atriumseg.network.message_passing import Stream
from atriumseg.support.workflow import load_config
from atriumseg.weights.model import fold_batch_norm

ABLATION = ("basic", "dual_path", "context", "downward", "upward", "both_ways", "full")


def make_feature_levels(values):
    return [torch.full((1, 1, 16 >> i, 16 >> i), float(value)) for i, value in enumerate(values)]


def make_identity_layers(module):
    """Make every convolution of one channel the identity."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.dirac_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module.eval().requires_grad_(False)


def approximate_means(features):
    return pytest.approx([float(feature.mean()) for feature in features], rel=1e-3)


def test_second_path_adds_the_first_stage_by_stage():
    assert approximate_means(
        make_identity_layers(SecondPath([1, 1, 1]))(make_feature_levels([1, 2, 4]))
    ) == [1, 3, 7]


def test_decoder_adds_each_coarser_level():
    assert approximate_means(
        make_identity_layers(Decoder([1, 1, 1], 1))(make_feature_levels([1, 2, 4]))
    ) == [7, 6, 4]


def test_context_reaches_1_3_5_and_7_pixels():
    module = MultiScaleContext(1, 1).eval()
    for branch in module.branches:
        nn.init.ones_(branch[0].weight)
    impulse = torch.zeros(1, 1, 21, 21)
    impulse[0, 0, 10, 10] = 1
    reached = [row.nonzero().flatten().tolist() for row in module(impulse)[0, :, 10]]
    assert reached == [[9, 10, 11], [7, 10, 13], [5, 10, 15], [3, 10, 17]]


@pytest.mark.parametrize(
    ("first_context_level", "expected_widths"),
    [(None, [8, 8, 8]), (1, [8, 8, 8]), (2, [3, 8, 8]), (3, [3, 5, 8]), (4, [3, 5, 7])],
)
def test_context_starts_at_first_context_level(first_context_level, expected_widths):
    network = AtriumNet(
        widths=[3, 5, 7],
        channels=2,
        downward=False,
        upward=False,
        first_context_level=first_context_level,
    )
    features = network.compute_features(torch.randn(2, 5, 16, 16))
    assert [level.shape[1] for level in features] == expected_widths


def test_a_message_is_gated_by_its_sender():
    g1, g2, g4 = (1 / (1 + math.exp(-value)) for value in (1, 2, 4))
    down = make_identity_layers(Stream([1, 1, 1], 1, downward=True))(make_feature_levels([1, 2, 4]))
    up = make_identity_layers(Stream([1, 1, 1], 1, downward=False))(make_feature_levels([1, 2, 4]))
    assert approximate_means(down) == [1, g1 + 2, g2 * (g1 + 2) + 4]
    assert approximate_means(up) == [g2 * (g4 * 4 + 2) + 1, g4 * 4 + 2, 4]


@pytest.mark.parametrize("downward", [True, False])
def test_zero_gate_blocks_message(downward):
    stream = make_identity_layers(Stream([1, 1, 1], 1, downward))
    for hop in stream.hops:
        hop.gate.bias.fill_(-1e4)
    assert approximate_means(stream(make_feature_levels([1, 2, 4]))) == [1, 2, 4]


@pytest.mark.parametrize(("downward", "reached"), [(True, [2, 3, 4]), (False, [0, 1, 2])])
def test_each_stream_is_unidirectional(downward, reached):
    torch.manual_seed(0)
    stream = Stream([8] * 5, 8, downward).eval()
    m0 = [torch.randn(1, 8, 32 >> i, 32 >> i) for i in range(5)]
    before, after = stream(m0), stream([m + (i == 2) for i, m in enumerate(m0)])
    assert [i for i in range(5) if not torch.equal(before[i], after[i])] == reached


@pytest.mark.parametrize("row", ABLATION)
def test_every_parameter_of_each_ablation_row_gets_a_gradient(row):
    torch.manual_seed(0)
    network = load_config("train", {}, f"ablation_{row}").get_parsed_content("segmenter")
    outputs = network.predict_all_outputs(torch.randn(2, 5, 72, 56))
    assert [tuple(o.shape) for o in outputs.values()] == [(2, 1, 72, 56)] * (
        7 if row == "full" else 1
    )
    label = (torch.rand(2, 1, 72, 56) > 0.7).float()
    sum(FourPartLoss()(logits, label).sum() for logits in outputs.values()).backward()
    assert [
        name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()
    ] == []


def test_the_ablation_rows_are_seven_different_networks():
    """Equal seeds would give equal networks equal outputs."""
    image, outputs = torch.linspace(0, 99, 5 * 32 * 32).sin().reshape(1, 5, 32, 32), set()
    for row in ABLATION:
        torch.manual_seed(0)
        network = load_config("inference", {}, f"ablation_{row}").get_parsed_content("segmenter")
        outputs.add(
            str(
                [
                    float(o.detach().sum())
                    for o in network.eval().predict_all_outputs(image).values()
                ]
            )
        )
    assert len(outputs) == 7


@pytest.mark.parametrize(("preset", "millions"), [(None, 0.95), ("large", 2.5), ("paper", 7.5)])
def test_size_of_each_preset(preset, millions):
    network = load_config("train", {}, preset).get_parsed_content("segmenter")
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.03)


def test_small_preset_is_installed_network():
    small = load_config("train", {}, "small").get_parsed_content("segmenter")
    for config in ("train", "inference"):
        given = load_config(config, {}).get_parsed_content("network_def")
        assert given.segmenter.settings == small.settings


@pytest.mark.parametrize("preset", [f"ablation_{row}" for row in ABLATION] + ["paper", "unet_2d"])
def test_a_preset_is_one_network_on_either_config(preset):
    train, inference = (load_config(config, {}, preset) for config in ("train", "inference"))
    assert train["segmenter"] == inference["segmenter"]


@torch.no_grad()
def test_each_subpixel_channel_moves_one_pixel_in_four():
    network, image = AtriumNet(subpixel=True).eval(), torch.randn(1, 5, 33, 30)
    before = network(image)
    network.subpixel[0].bias[1] += 1
    expected = torch.zeros(33, 30)
    expected[::2, 1::2] = 1
    torch.testing.assert_close((network(image) - before)[0, 0], expected, atol=1e-4, rtol=0)


def test_loss_parts_worked_by_hand():
    s, g = torch.tensor([0.8, 0.4, 0.1]), torch.tensor([1.0, 0, 0])

    def soft(*values):
        return sum(math.log(1 + math.exp(value)) for value in values) / 3

    cross_entropy = -(math.log(0.8) + math.log(0.6) + math.log(0.9)) / 3
    generalised_dice = 1 - 2 * (0.8 + 1.5 / 2) / (2.3 + 3.7 / 2)
    expected = [cross_entropy, generalised_dice, soft(0.2, 0.4, 0.1), soft(0.16, 0.24, 0.09)]
    assert FourPartLoss()(s.logit(), g).tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("label", [0.0, 1.0])
@pytest.mark.parametrize("logit", [-100.0, 0.0, 100.0])
def test_loss_is_finite_when_a_class_is_absent(label, logit):
    logits = torch.full((2, 1, 8, 8), logit, requires_grad=True)
    loss = FourPartLoss()(logits, torch.full_like(logits, label)).sum()
    loss.backward()
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


def test_volume_is_predicted_from_slice_windows():
    network, volume = TwoPass(AtriumNet()).eval(), torch.randn(2, 1, 32, 32, 6)
    stack = volume[1, 0][..., [0, 0, 1, 3, 5]].permute(2, 0, 1)
    expected = network.segmenter(stack[None])[0, 0]
    torch.testing.assert_close(network(volume)[1, 0, :, :, 1], expected, atol=1e-4, rtol=1e-4)


def test_folding_batch_norm_changes_no_output():
    torch.manual_seed(0)
    network, image = AtriumNet(), torch.randn(4, 5, 64, 64)
    network(3 * image + 1)  # gives the norms statistics of their own
    expected = network.eval()(image)
    fold_batch_norm(network)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    torch.testing.assert_close(network(image), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("preset", ["unet_2d", "unet_3d"])
@pytest.mark.parametrize("depth", [1, 7])
def test_baseline_logits_are_aligned_with_input(preset, depth):
    """With the U-Net swapped for one that hands back its middle channel."""
    network = load_config("inference", {}, preset).get_parsed_content("segmenter").eval()
    volume = torch.randn(21, 18, depth)
    assert Predictor(network, "float32")(volume).shape == volume.shape
    network.unet.forward = lambda image: image[:, image.shape[1] // 2, None]
    torch.testing.assert_close(
        Predictor(network)(volume, slice(depth // 2, None)), volume[..., depth // 2 :]
    )


def test_3d_unet_trains_in_float32_on_cpu_and_predicts_in_requested_precision():
    network, slab = UNet3D(widths=[16] * 3), torch.rand(2, 8, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        assert network(slab).dtype == torch.float32
        assert network.eval()(slab).dtype == torch.bfloat16
