"""Train the pose model: python scripts/train_pose.py DATA models/pose.npz

DATA holds lge/train, msd, mbas/train and patients.csv. Only the labels are used. It first prints
a cross-validation by patient, on which the thresholds of qc/header.py were set.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import mbas
import numpy as np
import torch
from entry_point import run_main
from pose_examples import SourceMask, sample_negative_shape
from torch import nn
from training_data import HELD_OUT_CASES

from atriumseg.app.phantom import make_phantom
from atriumseg.datasets.cases import find_mask_files, index_by_case
from atriumseg.io.labels import read_mask
from atriumseg.qc.header import (
    MIN_LEAK_LOGIT,
    SCALE_ERROR_DISTANCE,
    SCALE_WARNING_DISTANCE,
    confirms_scale,
)
from atriumseg.qc.pose import Pose, apply_perceptron, predict_axis_orders
from atriumseg.qc.shape import GRID_SIZE, Shape, get_cell_permutations
from atriumseg.training.groups import read_groups

VARIATION_COUNT, NEGATIVE_COUNT, FOLD_COUNT = 400, 9000, 4
WIDTH, STEP_COUNT, BATCH_SIZE, ALTERNATIVE_ORDER_COUNT = 128, 6000, 32, 15
HEAD_WIDTH, HEAD_STEP_COUNT, HEAD_BATCH_SIZE = 64, 2500, 64
SPREAD_SAMPLE_COUNT, ORIGINAL_REPEAT_COUNT = 120, 5
TARGET_GAIN = 8  # brings the log spreads to about unit variance
LARGE_ML = 170
PHANTOM_SEEDS = (1, 2, 3, 4)  # the demo's is 0


@dataclass(frozen=True)
class Subject:
    """`original` starts with the unmodified mask. `true_scale` has (shape, has_leak) pairs."""

    patient: str
    volume_ml: float
    original: list[Shape]
    augmented: list[Shape]
    true_scale: list[tuple[Shape, bool]]


def load_sources(data: Path) -> Iterator[tuple[str, SourceMask, bool]]:
    """Yield each mask with its patient, and whether it is a left atrium."""
    patients = read_groups(
        data / "patients.csv", list(index_by_case(find_mask_files(data / "lge/train")))
    )
    for directory, label in (
        ("lge/train", None),
        ("msd", None),
        ("mbas/train", mbas.LEFT_ATRIUM),
        ("mbas/train", mbas.RIGHT_ATRIUM),
    ):
        for case, path in index_by_case(find_mask_files(data / directory)).items():
            if case not in HELD_OUT_CASES:
                mask = read_mask(path, label)
                source = SourceMask.from_mask(mask.array, mask.affine)
                yield patients.get(case, case), source, label != mbas.RIGHT_ATRIUM
    for seed in PHANTOM_SEEDS:
        scan, atrium = make_phantom(seed)
        yield f"phantom {seed}", SourceMask.from_mask(atrium, scan.affine), True


def stack_occupancies(shapes: Sequence[Shape]) -> np.ndarray:
    return np.stack([shape.occupancy for shape in shapes]).astype(np.float32)


def optimise_network(
    network: nn.Module,
    compute_loss: Callable[[], torch.Tensor],
    step_count: int,
    weight_decay: float,
) -> None:
    """Minimise `compute_loss`, which samples a batch, by AdamW with a one-cycle schedule."""
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=step_count)
    for _ in range(step_count):
        optimiser.zero_grad()
        compute_loss().backward()
        optimiser.step()
        schedule.step()


def fit_scores(subjects: Sequence[Subject], negatives: Sequence[Shape]) -> dict[str, np.ndarray]:
    """Fit a softmax over a shape's true axis order, sampled other orders and no atrium."""
    torch.manual_seed(0)
    atria = [shape for subject in subjects for shape in subject.augmented]
    shapes, cells = (
        torch.from_numpy(stack_occupancies([*atria, *negatives])),
        torch.tensor(get_cell_permutations()),
    )
    mean = shapes.mean(dim=0)[cells].mean(dim=0)
    hidden, score = nn.Linear(GRID_SIZE**3, WIDTH), nn.Linear(WIDTH, 1)
    network = nn.Sequential(hidden, nn.ReLU(), nn.Dropout(0.2), score)

    def compute_loss() -> torch.Tensor:
        batch = torch.randint(len(shapes), (BATCH_SIZE,))
        orders = cells[[0, *(1 + torch.randperm(47)[:ALTERNATIVE_ORDER_COUNT]).tolist()]]
        permuted = (shapes[batch] - mean).T.contiguous()[orders.T]
        scores = network(permuted.flatten(1).T).reshape(-1, BATCH_SIZE).T
        targets = torch.where(batch < len(atria), 0, ALTERNATIVE_ORDER_COUNT + 1)
        # Correct for sampling fewer than the 48 orders that inference scores.
        scores = scores + (batch >= len(atria))[:, None] * np.log(
            48 / (ALTERNATIVE_ORDER_COUNT + 1)
        )
        return nn.functional.cross_entropy(nn.functional.pad(scores, (0, 1)), targets)

    optimise_network(network, compute_loss, STEP_COUNT, weight_decay=0.5)
    weights = {
        "hidden": hidden.weight.T,
        "hidden_bias": hidden(-mean),
        "score": score.weight[0],
        "score_bias": score.bias[0],
    }
    return {name: values.detach().numpy() for name, values in weights.items()}


def fit_perceptron(
    name: str, shapes: Sequence[Shape], targets: np.ndarray, loss: nn.Module
) -> dict[str, np.ndarray]:
    """Fit `targets` (shapes, outputs), and return the weights under keys that start with `name`."""
    torch.manual_seed(0)
    inputs, expected = (
        torch.from_numpy(stack_occupancies(shapes)),
        torch.from_numpy(targets).float(),
    )
    inputs -= (mean := inputs.mean(dim=0))
    hidden, output = nn.Linear(GRID_SIZE**3, HEAD_WIDTH), nn.Linear(HEAD_WIDTH, targets.shape[1])
    network = nn.Sequential(hidden, nn.ReLU(), nn.Dropout(0.1), output)

    def compute_loss() -> torch.Tensor:
        batch = torch.randint(len(inputs), (HEAD_BATCH_SIZE,))
        return loss(network(inputs[batch]), expected[batch])

    optimise_network(network, compute_loss, HEAD_STEP_COUNT, weight_decay=2.5)
    weights = {
        f"{name}_hidden": hidden.weight.T.half(),
        f"{name}_hidden_bias": hidden(-mean),
        name: output.weight.T,
        f"{name}_bias": output.bias,
    }
    return {key: values.detach().numpy() for key, values in weights.items()}


def fit_spread_and_leak(subjects: Sequence[Subject]) -> dict[str, np.ndarray]:
    """Fit the log spread and the presence of a leak, on unwarped and complete shapes."""
    examples = [
        example
        for subject in subjects
        for example in [(shape, False) for shape in subject.original] * ORIGINAL_REPEAT_COUNT
        + subject.true_scale
    ]
    shapes, has_leak = zip(*examples, strict=True)
    log_spreads = np.log([shape.spread_mm for shape in shapes])
    mean = log_spreads.mean(axis=0)
    weights = fit_perceptron("spread", shapes, (log_spreads - mean) * TARGET_GAIN, nn.MSELoss())
    weights["spread"] /= TARGET_GAIN
    weights["spread_bias"] = weights["spread_bias"] / TARGET_GAIN + mean
    return weights | fit_perceptron(
        "leak", shapes, np.array(has_leak)[:, None], nn.BCEWithLogitsLoss()
    )


def split_folds(subjects: Sequence[Subject]) -> Iterator[tuple[list[Subject], list[Subject]]]:
    """Yield each fold's training and validation subjects, split by patient."""
    patients = np.random.default_rng(0).permutation(sorted({s.patient for s in subjects}))
    for fold in range(FOLD_COUNT):
        held_out = patients[fold::FOLD_COUNT]
        yield (
            [subject for subject in subjects if subject.patient not in held_out],
            [subject for subject in subjects if subject.patient in held_out],
        )


def print_extremes(title: str, values: Sequence[float]) -> None:
    print(f"Of {len(values)} masks, the {title}:", *(f"{value:.2f}" for value in values[:8]))


def cross_validate_scores(subjects: Sequence[Subject], negatives: Sequence[Shape]) -> None:
    probabilities = []
    for training, validation in split_folds(subjects):
        weights = fit_scores(training, negatives)
        probabilities += [predict_axis_orders(s.original[0], weights) for s in validation]
    print_extremes("lowest probabilities of the true axes", sorted(p[0] for p in probabilities))
    print_extremes("highest of other axes", sorted(p[1:].max() for p in probabilities)[::-1])


def cross_validate_spread_and_leak(subjects: Sequence[Subject]) -> np.ndarray:
    """Print the results of held-out patients, and return the covariance of their size errors.

    Each row of the arrays is one subject: its unmodified label, and then its `true_scale` shapes.
    """
    error_rows, leak_rows, is_large = [], [], []
    for training, validation in split_folds(subjects):
        weights = fit_spread_and_leak(training)
        for subject in validation:
            shapes, leaks = zip((subject.original[0], False), *subject.true_scale, strict=True)
            inputs, log_spreads = stack_occupancies(shapes), np.log([s.spread_mm for s in shapes])
            error_rows.append(log_spreads - apply_perceptron(inputs, weights, "spread"))
            leak_rows.append(
                (leaks, apply_perceptron(inputs, weights, "leak")[:, 0] > MIN_LEAK_LOGIT)
            )
            is_large.append(subject.volume_ml > LARGE_ML)
    errors, (has_leak, is_detected) = np.array(error_rows), np.array(leak_rows).swapaxes(0, 1)
    covariance = errors[:, 0].T @ errors[:, 0] / len(errors)
    poses = [[Pose(np.ones(1), error, covariance) for error in row] for row in errors]
    distances = np.array([[pose.compute_scale_distance() for pose in row] for row in poses])
    print_extremes("largest misfits of size", sorted(distances[:, 0])[::-1])
    print_extremes(f"same among those over {LARGE_ML} mL", sorted(distances[is_large, 0])[::-1])
    print(f"A leak is reported in {is_detected[:, 0].sum()} of {len(errors)} labels")
    for title, selected in (("Rotated", ~has_leak), ("Rotated, with a leak", has_leak)):
        sample = distances[selected]
        print(
            f"{title}: scale warning in {(sample > SCALE_WARNING_DISTANCE).mean():.1%}, "
            f"scale error in {(sample > SCALE_ERROR_DISTANCE).mean():.1%}; "
            f"a leak reported in {is_detected[selected].mean():.1%}"
        )
    for spacing_mm in (1.0, 1.25, 0.8):
        count = sum(confirms_scale(row[0].rescale(1 / spacing_mm)) for row in poses)
        print(f"A 1 mm header is confirmed on {spacing_mm} mm voxels in {count} of {len(poses)}")
    return np.asarray(covariance)


def main(data: Path, output: Path) -> None:
    rng, spread_rng = np.random.default_rng(0), np.random.default_rng(1)
    subjects, negatives = [], [sample_negative_shape(rng) for _ in range(NEGATIVE_COUNT)]
    for patient, source, is_left_atrium in load_sources(data):
        if is_left_atrium:
            augmented = [source.sample_augmented_shape(rng) for _ in range(VARIATION_COUNT)]
            true_scale = [
                source.sample_true_scale_shape(spread_rng) for _ in range(SPREAD_SAMPLE_COUNT)
            ]
            volume_ml = source.versions[0].sum() * source.cell_mm.prod() / 1000
            original = [source.get_original_shape(version) for version in range(3)]
            subjects.append(Subject(patient, volume_ml, original, augmented, true_scale))
        else:
            negatives += [source.sample_augmented_shape(rng) for _ in range(VARIATION_COUNT)]
    cross_validate_scores(subjects, negatives)
    covariance = cross_validate_spread_and_leak(subjects)
    weights = fit_scores(subjects, negatives) | fit_spread_and_leak(subjects)
    weights["covariance"] = covariance
    weights["hidden"] = weights["hidden"].astype(np.float16)
    np.savez_compressed(output, allow_pickle=False, **weights)


if __name__ == "__main__":
    run_main(main, __doc__)
