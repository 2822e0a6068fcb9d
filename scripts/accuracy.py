"""The model card's tables: python scripts/accuracy.py DATA [WEIGHTS]

DATA holds lge/test, msd and fullfield. Only held-out scans are scored, and the whole-chest slices
are used only as backgrounds.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import variations
from entry_point import run_main
from header_faults import FAULTS, VALID_HEADERS, Fault, FaultyPair
from training_data import HELD_OUT_CASES
from variations import Pair

import atriumseg
from atriumseg.analysis.result import Result
from atriumseg.datasets.cases import find_labelled_cases
from atriumseg.evaluation.summary import compute_statistics
from atriumseg.io.itk import write_nrrd

USABLE_DICE = 0.8
RESULT_CLASSES = {
    "correct": "`ok`, with the true geometry",
    "flagged": "Not `ok`",
    "wrong_scale": "`check`, with a volume at the wrong scale",
    "undetected": "`ok`, and wrong",
}


class Outcome(NamedTuple):
    dice: float
    status: str
    confidence: float


def segment_pair(pair: Pair, weights: Path | str | None) -> Result | None:
    """Segment `pair` from a temporary file. Return None if the case fails."""
    with tempfile.TemporaryDirectory() as directory:
        write_nrrd(path := Path(directory, "scan.nrrd"), pair.image, pair.affine)
        try:
            return atriumseg.segment(path, weights=weights)
        except atriumseg.AtriumsegError:
            return None


def analyse_label(pair: Pair) -> Result:
    """Analyse the label of `pair` from a temporary file, without its scan."""
    with tempfile.TemporaryDirectory() as directory:
        write_nrrd(path := Path(directory, "mask.nrrd"), pair.label.astype(np.uint8), pair.affine)
        return atriumseg.analyse(path)


def evaluate_pair(pair: Pair, weights: Path | str | None) -> Outcome:
    """Segment `pair`, and score the mask against its label. A failure has a Dice of 0."""
    if (result := segment_pair(pair, weights)) is None:
        return Outcome(0.0, "failed", 0.0)
    dice = 2 * (result.mask & pair.label).sum() / (result.mask.sum() + pair.label.sum())
    return Outcome(dice, result.status, result.confidence or 0.0)


def classify_result(faulty: FaultyPair, result: Result | None) -> str:
    """Return the key in RESULT_CLASSES of the `result` for `faulty`."""
    if result is None:
        return "flagged"
    affine, true_affine = result.reference.affine, faulty.true_affine
    if true_affine is None:
        return "undetected" if result.status == "ok" else "flagged"
    if result.status == "ok":
        is_correct = np.allclose(affine[:3, :3], true_affine[:3, :3], 0, 1e-3)
        return "correct" if is_correct else "undetected"
    has_true_scale = np.isclose(abs(np.linalg.det(affine) / np.linalg.det(true_affine)), 1)
    is_measured = result.measurements["volume_ml"] is not None
    return "wrong_scale" if is_measured and not has_true_scale else "flagged"


def print_geometry_table(
    pairs: list[Pair], faults: Mapping[str, Fault], process: Callable[[Pair], Result | None]
) -> None:
    """Print the result classes of `process` on `pairs` under each of `faults`, as Markdown."""
    print("| Header or field | Count |", " | ".join(RESULT_CLASSES.values()), "|\n|" + "---|" * 6)
    for name, fault in faults.items():
        rng = np.random.default_rng(0)
        faulty_pairs = (fault(pair, rng) for pair in pairs)
        counts = Counter(classify_result(faulty, process(faulty.pair)) for faulty in faulty_pairs)
        print(
            f"| {name} | {len(pairs)} |",
            *(f"{counts[key]} |" for key in RESULT_CLASSES),
            flush=True,
        )


def generate_test_sets(
    crops: list[Pair], decathlon_pairs: list[Pair], chests: list[Pair]
) -> Iterator[tuple[str, Iterable[Pair]]]:
    """Yield the title and the pairs of each row of the Dice table."""
    rng = np.random.default_rng(0)
    yield "LGE crops", crops
    yield "the crops set into whole chests", variations.embed_in_chests(crops, chests, rng)
    yield "Decathlon, true headers", decathlon_pairs
    yield (
        "Decathlon, original headers",
        (variations.use_decathlon_header(pair, rng) for pair in decathlon_pairs),
    )
    yield (
        "Decathlon, only slices without atrium",
        (variations.crop_outside_atrium(pair, rng) for pair in decathlon_pairs),
    )
    for name, transform in (variations.MILD_VARIATIONS | variations.DEGRADATIONS).items():
        yield f"crops, {name}", (transform(crop, rng) for crop in crops)


def load_held_out_pairs(data: Path) -> tuple[list[Pair], list[Pair], list[Pair]]:
    """Return the held-out LGE crops, Decathlon scans and whole-chest slices in `data`."""
    crops = [variations.read_pair(case) for case in find_labelled_cases(data / "lge/test")]
    decathlon_pairs, chests = (
        [
            variations.read_pair(case)
            for case in find_labelled_cases(data / name)
            if case.name in HELD_OUT_CASES
        ]
        for name in ("msd", "fullfield")
    )
    return crops, decathlon_pairs, chests


def main(data: Path, weights: Path | str | None = None) -> None:
    print("| Scans | Count | Dice (95% interval) | Worst | Not `ok` | `ok` though under 80 |")
    print("|---|---|---|---|---|---|")
    crops, decathlon_pairs, chests = load_held_out_pairs(data)
    for name, pairs in generate_test_sets(crops, decathlon_pairs, chests):
        outcomes = [evaluate_pair(pair, weights) for pair in pairs]
        dice = compute_statistics("dice", [100 * outcome.dice for outcome in outcomes])
        flagged_count = sum(outcome.status != "ok" for outcome in outcomes)
        unflagged_count = sum(
            outcome.status == "ok" and outcome.dice < USABLE_DICE for outcome in outcomes
        )
        print(
            f"| {name} | {len(outcomes)} | {dice['mean']:.2f} ({dice['ci95_low']:.1f} to "
            f"{dice['ci95_high']:.1f}) | {dice['min']:.1f} | {flagged_count} | {unflagged_count} |",
            flush=True,
        )
    for command, process in (
        ("segment", partial(segment_pair, weights=weights)),
        ("surface", analyse_label),
    ):
        print(f"\nThrough `{command}`, on the LGE crops:\n")
        print_geometry_table(crops, VALID_HEADERS | FAULTS, process)


if __name__ == "__main__":
    run_main(main, __doc__)
