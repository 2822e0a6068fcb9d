"""Paired comparison of several prediction sets with the first."""

from collections.abc import Mapping, Sequence

import numpy as np

from atriumseg.evaluation.summary import (
    MISSED_STATUSES,
    Row,
    compute_statistics,
    get_values_by_case,
)

COMPARED_METRICS = (
    "dice",
    "jaccard",
    "hd_mm",
    "hd95_mm",
    "assd_mm",
    "absolute_volume_error_ml",
    "absolute_diameter_error_mm",
)
COLUMN_SUFFIXES = {
    "mean": "_difference",
    "ci95_low": "_difference_ci95_low",
    "ci95_high": "_difference_ci95_high",
}
COLUMNS = tuple(
    metric + suffix for metric in COMPARED_METRICS for suffix in ("", *COLUMN_SUFFIXES.values())
)


def compare_with_reference(rows: Sequence[Row], reference: Sequence[Row]) -> Row:
    """Return the means of `rows`, and their differences from `reference` over the common cases."""
    table: Row = {
        "cases": len(rows),
        "missed": sum(row["status"] in MISSED_STATUSES for row in rows),
    }
    for metric in COMPARED_METRICS:
        values, reference_values = (
            get_values_by_case(rows, metric),
            get_values_by_case(reference, metric),
        )
        if values:
            table[metric] = float(np.mean(list(values.values())))
        differences = [
            value - reference_values[case]
            for case, value in values.items()
            if case in reference_values
        ]
        if differences and rows is not reference:
            paired = compute_statistics(metric, differences)
            table |= {
                metric + suffix: paired[key]
                for key, suffix in COLUMN_SUFFIXES.items()
                if key in paired
            }
    return table


def compare_sets(scores: Mapping[str, Sequence[Row]]) -> list[Row]:
    """Return one row for each prediction set in `scores`, compared with the first."""
    reference = next(iter(scores.values()))
    return [
        {"prediction": name, **compare_with_reference(rows, reference)}
        for name, rows in scores.items()
    ]


def format_comparison(comparison: Sequence[Row]) -> str:
    """Return the Dice columns of `comparison` as a text table."""
    width = max(len("prediction"), *(len(row["prediction"]) for row in comparison))
    lines = [f"{'prediction':{width}}  missed    dice  difference (95% interval)"]
    for row in comparison:
        line = f"{row['prediction']:{width}}{row['missed']:8}{row['dice']:8.4f}"
        if "dice_difference" in row:
            line += f"{row['dice_difference']:+12.4f}"
        if (low := row.get("dice_difference_ci95_low")) is not None:
            line += f" ({low:+.4f} to {row['dice_difference_ci95_high']:+.4f})"
        lines.append(line)
    return "\n".join(lines)
