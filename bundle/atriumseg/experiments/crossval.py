"""Cross-validation: each scan is scored once, by weights that were not trained on it."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from atriumseg.datasets.cases import LabelledCase, build_dataset_items, find_labelled_cases
from atriumseg.evaluation.evaluate import write_scores
from atriumseg.experiments.folds import assign_folds
from atriumseg.experiments.trial import Trial, build_loader, build_study
from atriumseg.support.errors import UsageError, check_number
from atriumseg.support.files import format_json, write_output
from atriumseg.support.paths import parse_output_directory
from atriumseg.training.checkpoints import format_changed_settings, hash_cases
from atriumseg.training.groups import read_groups
from atriumseg.training.run import check_seed
from atriumseg.training.split import group_identical_masks

logger = logging.getLogger(__name__)
FORMAT = 1
PLANNED_SETTINGS = ("seed", "steps", "minutes", "spacing", "orientation", "label")


def check_or_write_plan(path: Path, plan: dict[str, Any], started: bool) -> None:
    """Raise if a `started` cross-validation had a different `plan`, and otherwise store it."""
    if started and path.exists():
        saved_plan = json.loads(path.read_bytes())
        if changed := [
            k for k, v in json.loads(json.dumps(plan)).items() if v != saved_plan.get(k)
        ]:
            changes = format_changed_settings(changed, saved_plan, plan)
            raise UsageError(
                f"{path}: the started folds differ in {changes}; choose another output directory"
            )
    else:
        write_output(path, format_json(plan))


def score_finished_folds(
    output_dir: Path,
    trials: Sequence[Trial],
    tests: Sequence[Sequence[LabelledCase]],
    settings: Mapping[str, Any],
) -> None:
    """Write the scores, and repeat if another job finishes a fold in the meantime."""
    scored: list[int] = []
    while scored != (finished := [fold for fold, trial in enumerate(trials) if trial.finished]):
        scored = finished
        folds = {case.name: fold for fold in scored for case in tests[fold]}
        cases = sorted((c for fold in scored for c in tests[fold]), key=lambda case: case.name)
        masks = {
            c: path for fold in scored for c, path in trials[fold].find_masks(tests[fold]).items()
        }
        write_scores(build_study(cases, {"": masks}, settings), output_dir, folds)
    if len(scored) < len(trials):
        print(f"These scores cover {len(scored)} of {len(trials)} folds so far.")


def cross_validate(
    output_dir: Any,
    folds: int = 5,
    fold: int | None = None,
    groups: Path | None = None,
    preset: str | None = None,
    **settings: Any,
) -> None:
    """Train and score all `folds`, or only `fold`. `settings` are ids of train.json."""
    output_dir, settings["seed"] = parse_output_directory(output_dir), settings.get("seed") or 0
    check_seed(settings["seed"])
    check_number("folds", folds, 2, integer=True)
    if fold is not None:
        check_number("fold", fold, 0, folds - 1, integer=True)
    cases = find_labelled_cases(settings["dataset_dir"])
    patients = read_groups(groups, [case.name for case in cases]) if groups else {}
    load = build_loader(settings)
    mask_groups = [[case.name for case in group] for group in group_identical_masks(cases, load)]
    fold_by_case = assign_folds(mask_groups, patients, folds, settings["seed"])
    volumes = {case for group in mask_groups for case in group}
    if single_slice_count := len(cases) - len(volumes):
        logger.info(
            "Single slices, which are trained on but can't be scored: %d.", single_slice_count
        )
    trials = [Trial(output_dir / f"fold{number}") for number in range(folds)]
    plan = {
        "format": FORMAT,
        "preset": preset,
        **{key: settings.get(key) for key in PLANNED_SETTINGS},
    }
    plan |= {"scans": hash_cases(build_dataset_items(cases)), "fold_of_case": fold_by_case}
    check_or_write_plan(output_dir / "crossval.json", plan, any(trial.started for trial in trials))
    tests = [
        [case for case in cases if case.name in volumes and fold_by_case[case.name] == number]
        for number in range(folds)
    ]
    for number in range(folds) if fold is None else [fold]:
        if trials[number].finished:
            logger.info("Fold %d is already done.", number)
            continue
        train = [case for case in cases if fold_by_case.get(case.name) != number]
        logger.info(
            "Fold %d: %d scans to learn, %d to score.", number, *map(len, (train, tests[number]))
        )
        trials[number].run(train, tests[number], settings, preset)
    score_finished_folds(output_dir, trials, tests, settings)
