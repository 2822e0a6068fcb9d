"""Run one pass's network over a stack of slices."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from atriumseg.network import SliceNet
from atriumseg.support.hardware import autocast

# Small batches keep a CPU's feature maps in its cache.
PIXELS_PER_BATCH = {"cpu": 2**16, "cuda": 2**20}


@dataclass(frozen=True)
class Predictor:
    network: SliceNet
    precision: str = "auto"

    @torch.no_grad()
    def __call__(
        self,
        volume: Tensor,
        slices: slice | Tensor = slice(None),
        prepare: Callable[[Tensor], Tensor] = lambda stacks: stacks,
    ) -> Tensor:
        """Return the logits (x, y, slices) of `volume` (x, y, z), on the CPU."""
        device = next(self.network.parameters()).device
        planes = volume.permute(2, 0, 1).contiguous().to(device)
        if self.network.labelled > 1:
            with autocast(device, self.precision):
                return (
                    self.network.predict_volumes(planes[:, None])[slices, 0].cpu().permute(1, 2, 0)
                )
        stacks = self.network.get_input_indices(planes)[slices]
        pixels = PIXELS_PER_BATCH.get(device.type, 2**18)
        logits = []
        for indices in stacks.split(max(pixels // planes[0].numel(), 1)):
            batch = prepare(planes[indices]).contiguous(memory_format=torch.channels_last)
            with autocast(device, self.precision):
                logits.append(self.network(batch)[:, 0])
        return torch.cat(logits).float().cpu().permute(1, 2, 0)
