"""Channel pruning with least-squares reconstruction (He, Zhang and Sun 2017).

A narrower network keeps a subset of each layer's channels. Each convolution that loses inputs is
then refitted, in execution order, to reproduce its original output on calibration images.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atriumseg.network.message_passing import Hop
from atriumseg.network.net import AtriumNet
from atriumseg.network.slices import SliceNet

PRUNABLE_SETTINGS = ("widths", "channels", "context_channels", "first_context_level")
# The ridge penalty, relative to the mean of the Gram matrix's diagonal.
RIDGE = 2e-3
IMAGES_PER_CHUNK = 8


def build_pruned_network(source: SliceNet, changes: Mapping[str, Any]) -> AtriumNet:
    """Return `source` with the settings in `changes`, untrained and without dropout."""
    if not isinstance(source, AtriumNet):
        raise ValueError("only an AtriumNet can be pruned")
    if unknown := sorted(set(changes) - set(PRUNABLE_SETTINGS)):
        raise ValueError(f"{unknown[0]} is not one of {', '.join(PRUNABLE_SETTINGS)}")
    if booleans := [name for name, value in changes.items() if isinstance(value, bool)]:
        raise ValueError(f"{booleans[0]} must be a number, not a boolean")
    pruned = AtriumNet(**{**source.settings, **changes, "dropout": 0})
    source_state = source.state_dict()
    for name, tensor in pruned.state_dict().items():
        if name not in source_state or tensor.shape[:1] > source_state[name].shape[:1]:
            raise ValueError(f"{name} would have more channels than in these weights")
    return pruned


def record_outputs(network: AtriumNet, names: Iterable[str], images: Tensor) -> dict[str, Tensor]:
    """Return the output of each submodule in `names`. For the decoder, it is the finest level."""
    outputs = {}

    def store_output(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        outputs[name] = (output[0] if isinstance(output, list) else output).clone()

    hooks = [
        network.get_submodule(n).register_forward_hook(partial(store_output, n)) for n in names
    ]
    network.predict_all_outputs(images)
    for hook in hooks:
        hook.remove()
    return outputs


def find_channel_owner(network: AtriumNet, name: str) -> str:
    """Return the submodule whose output channels the layer `name` writes.

    Layers whose outputs are added or multiplied must keep the same channels, so they share one.
    """
    parts = name.replace("second_path.widen", "plain_path.stages").split(".")
    prefixes = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    for prefix in prefixes:
        module = network.get_submodule(prefix)
        is_block = isinstance(module, nn.Sequential) and isinstance(module[-1], nn.ReLU)
        if is_block or isinstance(module, Hop) or module is network.decoder:
            return prefix
    return name


def select_channels(features: Tensor, count: int) -> Tensor:
    """Return the `count` channels of `features` (batch, channels, x, y) that best predict the rest.

    This is greedy column subset selection on their covariance.
    """
    covariance = torch.cov(features.transpose(0, 1).flatten(1)).double()
    selected: list[int] = []
    for _ in range(count):
        variances = covariance.diag().clamp(min=1e-9)
        explained = covariance.square().sum(dim=0) / variances
        explained[selected] = -1
        selected.append(index := int(explained.argmax()))
        covariance = covariance - covariance[index].outer(covariance[index]) / variances[index]
    return torch.tensor(sorted(selected), device=features.device)


def solve_convolution(conv: Any, inputs: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """Return the kernels and intercepts (out, in × size² + 1) that map `inputs` to `targets`."""
    gram, moments = torch.zeros(()), torch.zeros(())
    for x, y in zip(inputs.split(IMAGES_PER_CHUNK), targets.split(IMAGES_PER_CHUNK), strict=True):
        patches = F.unfold(x, conv.kernel_size, conv.dilation, conv.padding, conv.stride)
        design = F.pad(patches.mT.flatten(0, 1), (0, 1), value=1)
        gram = gram + (design.T @ design).double()
        moments = moments + (design.T @ y.movedim(1, -1).flatten(0, 2)).double()
    gram.diagonal().add_(ridge * gram.diagonal().mean())
    solution: Tensor = torch.linalg.solve(gram, moments)
    return solution.T.to(inputs.dtype)


@torch.no_grad()
def fit_pruned_network(
    source: AtriumNet, pruned: AtriumNet, images: Tensor, ridge: float = RIDGE
) -> None:
    """Set the weights of `pruned` so that it approximates `source` on `images`."""
    source.eval()
    pruned.eval()
    layers: dict[str, tuple[Any, Any]] = {
        name: (source.get_submodule(name), layer)
        for name, layer in pruned.named_modules()
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    }
    owners = {name: find_channel_owner(source, name) for name in layers}
    widths = {
        owners[n]: len(new.weight)
        for n, (old, new) in layers.items()
        if len(new.weight) < len(old.weight)
    }
    refitted = [
        n for n, (old, new) in layers.items() if new.weight.shape[1:] != old.weight.shape[1:]
    ]
    outputs = record_outputs(source, {*widths, *refitted}, images)
    channels = {owner: select_channels(outputs[owner], width) for owner, width in widths.items()}
    for name, (old, new) in layers.items():
        state = {
            key: tensor[channels.get(owners[name], slice(None))] if tensor.ndim else tensor
            for key, tensor in old.state_dict().items()
        }
        new.load_state_dict(state | {"weight": new.weight} if name in refitted else state)

    def refit_convolution(name: str, conv: Any, inputs: tuple[Tensor]) -> None:
        targets = outputs[name][:, channels.get(owners[name], slice(None))]
        solution = solve_convolution(conv, inputs[0], targets, ridge)
        conv.weight.copy_(solution[:, :-1].reshape(conv.weight.shape))
        if conv.bias is not None:
            conv.bias.copy_(solution[:, -1])
        else:  # the batch norm that follows takes the intercept
            pruned.get_buffer(f"{name.removesuffix('0')}1.running_mean").sub_(solution[:, -1])

    hooks = [
        layers[n][1].register_forward_pre_hook(partial(refit_convolution, n)) for n in refitted
    ]
    pruned.predict_all_outputs(images)
    for hook in hooks:
        hook.remove()
