"""Time training beside nnU-Net's: python scripts/benchmark_training.py DATA NNUNET_PYTHON

DATA is a directory of labelled scans. Both trainers use the same training and validation split.
"""

import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from benchmarking import print_row, run_peer
from ignite.engine import Events

from atriumseg.datasets.cases import DatasetItem
from atriumseg.support.workflow import load_config

TARGET_DICE, PEER_TIME_FACTOR = 0.9, 10
TIMED_STEP_COUNT = 40  # preceded by as many warm-up steps
# The learning rate schedule spans the budget, so each budget needs a separate run.
STEP_BUDGETS = (150, 225, 340, 500, 750, 1100)


@dataclass(frozen=True)
class Outcome:
    dice: float
    seconds: float
    split: dict[str, list[DatasetItem]]


def run_training(data: Path, directory: Path, steps: int) -> Outcome:
    """Train for `steps`. The time spans the first batch to the last step, without validation."""
    settings = {"dataset_dir": data, "output_dir": directory, "steps": steps, "val_interval": steps}
    parser = load_config("train", settings)
    parser.get_parsed_content("train::trainer").run()
    dice = parser.get_parsed_content("history").rows[-1]["val_dice"]
    seconds = parser.get_parsed_content("budget").seconds
    return Outcome(dice, seconds, parser.get_parsed_content("split"))


def measure_step_seconds(data: Path, directory: Path, fresh_batches: bool) -> float:
    """Return the median step time. Without `fresh_batches`, one batch is sampled and reused."""
    parser = load_config(
        "train", {"dataset_dir": data, "output_dir": directory, "steps": 2 * TIMED_STEP_COUNT}
    )
    trainer, batches = map(parser.get_parsed_content, ("train::trainer", "train::dataloader"))
    if not fresh_batches:
        batch = batches.sample_batch(0)
        batches.sample_batch = lambda step: batch
    times: list[float] = []
    trainer.add_event_handler(Events.ITERATION_STARTED, lambda: times.append(time.perf_counter()))
    trainer.run()
    return float(np.median(np.diff(times[TIMED_STEP_COUNT:])))


def main(data: Path, peer_python: Path) -> None:
    print(f"| Training | On {os.cpu_count()} cores |\n|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for steps in STEP_BUDGETS:
            outcome = run_training(data, Path(name, str(steps)), steps)
            print_row(
                f"atriumseg, {steps} steps",
                f"Dice {100 * outcome.dice:.1f} in {outcome.seconds:.0f} s",
            )
            if outcome.dice >= TARGET_DICE:
                break
        fresh, fixed = (
            measure_step_seconds(data, Path(name, str(new)), new) for new in (True, False)
        )
        print_row("Fraction of a step spent sampling its batch", f"{1 - fixed / fresh:.0%}")
        seconds, validate = PEER_TIME_FACTOR * outcome.seconds, outcome.split["validate"]
        cases, names = [*outcome.split["train"], *validate], (case["case"] for case in validate)
        step_count, dice = run_peer(peer_python, cases, Path(name, "peer"), seconds, *names)
        print_row(
            f"nnU-Net 2D, {step_count:.0f} steps", f"Dice {100 * dice:.1f} in {seconds:.0f} s"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
