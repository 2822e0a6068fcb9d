"""A training run's output directory and initial network."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from atriumseg.network import TwoPass
from atriumseg.network.pruning import build_pruned_network
from atriumseg.support.errors import UsageError, check_boolean, check_number
from atriumseg.support.paths import get_installed_weights, parse_output_directory
from atriumseg.weights.description import (
    build_installed_network,
    build_network,
    check_settings,
    resolve_weights_path,
)
from atriumseg.weights.model import move_network
from atriumseg.weights.storage import load_network, load_tensors


@dataclass(frozen=True)
class Run:
    """`start` is the weights file to fine-tune. With `installs`, the result replaces that file."""

    directory: Path
    seed: int
    start: Path | None = None
    installs: bool = False

    @property
    def weights(self) -> Path:
        return self.directory / "model.pt"

    @property
    def checkpoint(self) -> Path:
        return self.directory / "checkpoint.pt"


def check_seed(seed: int) -> None:
    check_number("seed", seed, 0, 2**32 - 1, integer=True)


def plan_run(
    dataset_dir: Any, output_dir: Any, seed: int, finetune: bool, weights: Any, bundle_root: str
) -> Run:
    """Return the run's paths. This seeds torch, so call it before building the network."""
    check_seed(seed)
    torch.manual_seed(seed)
    if output_dir is None:
        # Only MONAI Label passes a root without directories. It loads weights only from `models`.
        installs = dataset_dir is None and bundle_root != "."
        directory = Path(bundle_root, "eval", time.strftime("%Y%m%d_%H%M%S"))
        return Run(
            directory, seed, get_installed_weights(bundle_root) if installs else None, installs
        )
    start = resolve_weights_path(weights, bundle_root) if finetune or weights is not None else None
    run = Run(parse_output_directory(output_dir), seed, start)
    protected = [path.resolve() for path in (get_installed_weights(bundle_root), start) if path]
    if run.weights.resolve() in protected:
        raise UsageError(
            f"{run.weights}: training never writes over these; choose another output directory"
        )
    if run.weights.exists() and not run.checkpoint.exists():
        raise UsageError(f"{run.weights}: already exists; choose another output directory")
    return run


def load_pretrained_network(start: Path, checkpoint: Path, fresh: TwoPass, prune: Any) -> TwoPass:
    """Load `start`. A resumed run uses the network in `checkpoint`, in case `start` has changed."""
    saved = load_tensors(checkpoint).get("settings", {}) if checkpoint.exists() else {}
    if saved.get("starting weights"):
        network = build_network(saved, checkpoint)
    else:
        network = load_network(start, fresh)
    if prune is None:
        return network
    changes = prune if isinstance(prune, dict) else {"context_channels": prune}
    try:
        check_settings(changes)
        return TwoPass(build_pruned_network(network.segmenter, changes), network.locator)
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"{start}: can't be pruned to {changes}: {error}") from error


def build_initial_network(
    run: Run,
    fresh: TwoPass,
    device: torch.device | str,
    prune: Any = None,
    train_locator: bool = True,
) -> TwoPass:
    """Return the network to train.

    `prune` holds narrower settings for the segmenter, or just its `context_channels`. That
    segmenter is untrained until `calibrate_network` fits it.

    Without `train_locator`, the locator is frozen: the starting weights', or the installed one.
    """
    check_boolean("train_locator", train_locator)
    if run.start is not None:
        network = load_pretrained_network(run.start, run.checkpoint, fresh, prune)
    elif prune is not None:
        raise UsageError("pruned networks need weights to start from; give --weights")
    else:
        network = fresh
        if not train_locator and network.locator is not None:
            network.locator = load_network(
                get_installed_weights(), build_installed_network()
            ).locator
    if network.locator is not None:
        network.locator.requires_grad_(train_locator)
    return move_network(network, device)
