"""Identify the network of released weights that have no `model.yaml`.

Releases up to 0.3.1 wrote none, and MONAI Label's backups have none.
"""

from typing import Any

from atriumseg.network import AtriumNet, TwoPass
from atriumseg.weights.description import build_installed_network

# The segmenters of earlier releases. When the installed network changes, its settings go here.
EARLIER_SEGMENTERS: tuple[dict[str, Any], ...] = (
    {"widths": [32, 48, 64, 96, 128], "channels": 16},
    {"widths": [48, 64, 96, 128, 192], "channels": 32, "dropout": 15, "subpixel": True},
    {"widths": [48, 64, 96, 128, 192], "channels": 32, "context_channels": 16, "subpixel": True},
)


def find_mismatched_tensors(network: TwoPass, state: dict[str, Any]) -> list[str]:
    """Return the names of tensors that are missing from `state`, extra, or of another shape."""
    expected = {name: tensor.shape for name, tensor in network.state_dict().items()}
    actual = {name: getattr(tensor, "shape", None) for name, tensor in state.items()}
    return [
        n for n in expected | actual if expected.get(n, ()) != actual.get(n) or n not in expected
    ]


def select_release_network(state: dict[str, Any], network_def: TwoPass) -> TwoPass:
    """Return the released network that best fits `state`, unless `network_def` is customised."""
    if not find_mismatched_tensors(network_def, state):
        return network_def
    shipped = [build_installed_network()]
    shipped += [
        TwoPass(AtriumNet(**settings), network_def.locator) for settings in EARLIER_SEGMENTERS
    ]
    if network_def.segmenter.settings not in [network.segmenter.settings for network in shipped]:
        return network_def
    return min(shipped, key=lambda network: len(find_mismatched_tensors(network, state)))
