"""The network and loss of Du et al. 2020, doi:10.1007/s11548-020-02128-9, and two baselines."""

from atriumseg.network.baselines import UNet2D, UNet3D
from atriumseg.network.loss import PARTS, FourPartLoss
from atriumseg.network.net import AtriumNet
from atriumseg.network.slices import SLICE_GAP, SliceNet, TwoPass

__all__ = [
    "PARTS",
    "SLICE_GAP",
    "AtriumNet",
    "FourPartLoss",
    "SliceNet",
    "TwoPass",
    "UNet2D",
    "UNet3D",
]
