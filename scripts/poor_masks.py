"""Count the poor masks of a cross-validation that are flagged: python scripts/poor_masks.py CV

CV is the output directory of a finished `atriumseg crossval`.
"""

import csv
from pathlib import Path

import numpy as np
from confidence import GOOD_DICE
from entry_point import run_main
from scipy import stats

from atriumseg.experiments.trial import Trial
from atriumseg.store.record import read_record
from atriumseg.support.diagnostics import Code, list_codes


def main(directory: Path) -> None:
    with (directory / "metrics.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    records = [
        read_record(Trial(directory / f"fold{row['fold']}").predictions / row["case"])
        for row in rows
    ]
    dice = np.array([float(row["dice"]) for row in rows])
    confidence = np.array([record.measurements.get("confidence") or 0 for record in records])
    is_flagged = np.array([record.status != "ok" for record in records])
    is_uncertain = np.array([Code.LOW_CONFIDENCE in list_codes(r.diagnostics) for r in records])
    is_poor = dice < GOOD_DICE

    print("| Masks | Count | Not `ok` | Of those, with low confidence |\n|---|---|---|---|")
    for title, selected in (("under", is_poor), ("of at least", ~is_poor)):
        counts = (flags[selected].sum() for flags in (selected, is_flagged, is_uncertain))
        print(f"| Dice {title} {100 * GOOD_DICE:g}", *counts, sep=" | ", end=" |\n")
    print(f"Lowest Dice with the status `ok`: {100 * dice[~is_flagged].min(initial=1):.1f}")
    print(f"Rank correlation of confidence and Dice: {stats.spearmanr(confidence, dice)[0]:.2f}")
    tenth = max(len(rows) // 10, 1)
    worst, least_confident = (values.argsort()[:tenth] for values in (dice, confidence))
    shared_count = len(np.intersect1d(worst, least_confident))
    print(f"Of the {tenth} worst masks, {shared_count} are among the {tenth} least confident")


if __name__ == "__main__":
    run_main(main, __doc__)
