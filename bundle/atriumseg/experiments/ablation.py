"""Train each preset for the same number of steps, and compare them on the same test scans."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from atriumseg.datasets.cases import LabelledCase, find_labelled_cases
from atriumseg.evaluation.evaluate import write_scores
from atriumseg.experiments.presets import ABLATION
from atriumseg.experiments.trial import Trial, build_loader, build_study
from atriumseg.io import names
from atriumseg.support.errors import UsageError
from atriumseg.support.paths import parse_output_directory
from atriumseg.training.split import group_identical_masks

logger = logging.getLogger(__name__)


def remove_overlap(
    train: list[LabelledCase], test: list[LabelledCase], settings: Mapping[str, Any]
) -> tuple[list[LabelledCase], list[LabelledCase]]:
    """Return `train` without cases that share a mask with `test`, and `test` without 2D cases."""
    load = build_loader(settings)
    groups = group_identical_masks([*train, *test], load)
    tested = [case for group in groups if any(member in test for member in group) for case in group]
    if duplicates := [case.name for case in train if case in tested]:
        logger.warning(
            "Left out of training, for a test scan's mask: %s.", names.abbreviate_names(duplicates)
        )
    train, test = [c for c in train if c not in tested], [c for c in test if c in tested]
    if not (train and test):
        raise UsageError("TRAIN and TEST must each hold 3D scans that the other doesn't")
    return train, test


def run_ablation(
    test_dir: Path, output_dir: Any, presets: Sequence[str] | None = None, **settings: Any
) -> None:
    """Train and compare `presets`. The first is the reference, and also runs with `seed` + 1."""
    output_dir, seed = parse_output_directory(output_dir), settings.pop("seed", None) or 0
    train, test = find_labelled_cases(settings["dataset_dir"]), find_labelled_cases(test_dir)
    train, test = remove_overlap(train, test, settings)
    presets = presets or ABLATION
    rows = {preset: (preset, seed) for preset in presets}
    rows[f"{presets[0]}_seed{seed + 1}"] = presets[0], seed + 1
    trials = {name: Trial(output_dir / name) for name in rows}
    for number, (name, (preset, seed)) in enumerate(rows.items(), 1):
        logger.info("Run %d of %d: %s.", number, len(rows), name)
        trials[name].run(train, test, settings | {"seed": seed}, preset)
    study = build_study(
        test, {name: trial.find_masks(test) for name, trial in trials.items()}, settings
    )
    write_scores(
        study, output_dir, costs={name: trial.read_cost() for name, trial in trials.items()}
    )
