"""Validate the labelled scans, and hold out a validation set."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from atriumseg.datasets.cases import DatasetItem, LabelledCase, build_dataset_items
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.support.diagnostics import (
    join_messages,
)
from atriumseg.support.errors import AtriumsegError, check_number
from atriumseg.support.paths import parse_path
from atriumseg.training.groups import read_groups
from atriumseg.training.run import check_seed

logger = logging.getLogger(__name__)


def group_identical_masks(
    cases: list[LabelledCase], load: Callable[[DatasetItem], dict[str, Any]]
) -> list[list[LabelledCase]]:
    """Return the 3D cases grouped by identical label. Logs every invalid case before raising."""
    groups, invalid_count = defaultdict(list), 0
    for case in cases:
        try:
            loaded = load(case.to_item())
        except AtriumsegError as error:
            logger.error("%s: %s", case.name, error)
            invalid_count += 1
            continue
        scan, label = loaded["scan"], loaded["label"].numpy()[0]
        for warning in loaded["warnings"]:
            logger.warning("%s: %s", case.name, warning.format_message())
        if not np.allclose(scan.affine, scan.header_affine, atol=1e-4):
            corrections = (item for item in scan.diagnostics if item not in loaded["warnings"])
            logger.info("%s: %s", case.name, join_messages(corrections))
        if min(label.shape) > 1:
            groups[hashlib.sha256(label[compute_bounding_box(label)].tobytes()).digest()].append(
                case
            )
    if invalid_count:
        raise AtriumsegError(
            f"{invalid_count} of {len(cases)} cases can't be trained on; correct or remove them"
        )
    return list(groups.values())


def group_related_cases(
    mask_groups: Sequence[Sequence[str]], patients: Mapping[str, str]
) -> list[list[str]]:
    """Return the connected components of cases under identical masks and shared patients."""
    by_patient = defaultdict(list)
    for case, patient in patients.items():
        by_patient[patient].append(case)
    groups = [*mask_groups, *by_patient.values()]
    disjoint_set = DisjointSet(case for group in groups for case in group)
    for first, *others in groups:
        for other in others:
            disjoint_set.merge(first, other)
    return sorted(sorted(group) for group in disjoint_set.subsets())


def split_cases(
    cases: list[LabelledCase],
    load: Callable[[DatasetItem], dict[str, Any]],
    val_fraction: float,
    seed: int,
    groups: Any = None,
) -> dict[str, list[DatasetItem]]:
    """Return the `train` and `validate` data set items. Related cases stay in the same set.

    `groups` is the table of patients. Single slices are trained on unless their patient is held
    out.
    """
    check_number("val_fraction", val_fraction, 0, 0.9)
    check_seed(seed)
    if not cases:
        return {"train": [], "validate": []}
    cases_by_name = {case.name: case for case in cases}
    patients = (
        {} if groups is None else read_groups(parse_path("groups", groups), list(cases_by_name))
    )
    mask_groups = [[case.name for case in group] for group in group_identical_masks(cases, load)]
    volumes = [name for group in mask_groups for name in group]
    group_by_case = {
        name: tuple(group) for group in group_related_cases(mask_groups, patients) for name in group
    }
    related = list(dict.fromkeys(group_by_case[name] for name in volumes))
    count = min(max(round(val_fraction * len(related)), 1), len(related) - 1)
    if count < 1 or val_fraction == 0:
        logger.info("No scans are held out, so validation scores are on training scans.")
        samples = [cases_by_name[group[0]] for group in mask_groups[:4]]
        return {"train": build_dataset_items(cases), "validate": build_dataset_items(samples)}
    selected = np.random.default_rng(seed).permutation(len(related))[:count]
    held_out = {name for index in selected for name in related[index]}
    validate = [name for name in volumes if name in held_out]
    logger.info("Validating on %s.", ", ".join(validate))
    return {
        "train": [case.to_item() for case in cases if case.name not in held_out],
        "validate": [cases_by_name[name].to_item() for name in validate],
    }
