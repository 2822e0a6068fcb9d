"""Bound the confidence threshold: python scripts/confidence.py VALIDATION [WEIGHTS]

VALIDATION holds the labelled scans that a run validated on. Never give it test scans.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import variations
from accuracy import USABLE_DICE, evaluate_pair

from atriumseg.analysis.pipeline import MIN_CONFIDENCE
from atriumseg.datasets.cases import find_labelled_cases

GOOD_DICE = 0.88
# Increasing degradations, which yield masks from accurate to unusable.
GRADED_DEGRADATIONS = {
    **{
        f"noise {fraction:.0%}": partial(variations.add_noise, fraction)
        for fraction in (0.3, 0.45, 0.6, 0.8)
    },
    **{f"blur {sigma} mm": partial(variations.apply_blur, sigma) for sigma in (2, 4, 6, 8)},
}
MILD_VARIATIONS = {"unchanged": lambda pair, rng: pair} | {
    name: variations.MILD_VARIATIONS[name] for name in ("4 mm slices", "bias field")
}


def main(directory: Path, weights: str | None = None) -> None:
    pairs, rng = (
        list(map(variations.read_pair, find_labelled_cases(directory))),
        np.random.default_rng(0),
    )
    ordinary, unusable = [], [0.0]
    flags_by_quality: dict[str, list[bool]] = {"under": [], "of at least": []}
    for name, vary in (MILD_VARIATIONS | GRADED_DEGRADATIONS).items():
        outcomes = [evaluate_pair(vary(pair, rng), weights) for pair in pairs]
        print(
            f"{name}:",
            ", ".join(f"{o.dice:.2f} at {o.confidence:.3f}" for o in outcomes),
            flush=True,
        )
        ordinary += [o.confidence for o in outcomes if name in MILD_VARIATIONS]
        unusable += [o.confidence for o in outcomes if o.dice < USABLE_DICE]
        for outcome in outcomes:
            quality = "under" if outcome.dice < GOOD_DICE else "of at least"
            flags_by_quality[quality].append(outcome.confidence < MIN_CONFIDENCE)
    print(f"Lowest confidence of {len(ordinary)} ordinary scans: {min(ordinary):.3f}")
    print(f"Highest of {len(unusable) - 1} with a Dice under {USABLE_DICE}: {max(unusable):.3f}")
    for quality, flags in flags_by_quality.items():
        print(f"Flagged or failed, with a Dice {quality} {GOOD_DICE}: {sum(flags)} of {len(flags)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
