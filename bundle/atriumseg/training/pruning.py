"""Initialise a pruned segmenter from the starting weights, on training batches."""

import logging
from typing import Any

import torch

from atriumseg.network import TwoPass
from atriumseg.network.inputs import PATCH_SIZE
from atriumseg.network.pruning import fit_pruned_network
from atriumseg.training.batches import BatchStream
from atriumseg.training.run import Run
from atriumseg.weights.storage import load_network

logger = logging.getLogger(__name__)
CALIBRATION_PIXELS = 64 * PATCH_SIZE[0] * PATCH_SIZE[1]


def calibrate_network(
    network: TwoPass, fresh: TwoPass, prune: Any, run: Run, batches: BatchStream
) -> TwoPass:
    """Return `network`. If `prune` is set and the run is new, its segmenter is fitted in place."""
    if prune is None or run.start is None or run.checkpoint.exists():
        return network
    images: list[torch.Tensor] = []
    while sum(batch[:, 0].numel() for batch in images) < CALIBRATION_PIXELS:
        images.append(batches.sample_batch(len(images))["segmenter"][0])
    logger.info("Fitting the pruned segmenter to %d examples.", sum(map(len, images)))
    source: Any = load_network(run.start, fresh).segmenter.to(batches.device)
    segmenter: Any = network.segmenter
    fit_pruned_network(source, segmenter, torch.cat(images))
    return network
