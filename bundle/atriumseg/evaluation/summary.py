"""Summary statistics of the metrics over the cases."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from atriumseg.evaluation.metrics import METRICS

Row = dict[str, Any]
COLUMNS = ("metric", "cases", "mean", "ci95_low", "ci95_high", "std", "median", "min", "max")
SUMMARY_METRICS = (*METRICS, "absolute_volume_error_ml", "absolute_diameter_error_mm")
BOOTSTRAP_SAMPLE_COUNT = 2000
MISSED_STATUSES = ("missed", "failed")


def get_values_by_case(rows: Sequence[Row], metric: str) -> dict[str, float]:
    """Return `metric` for each case that defines it. The prefix `absolute_` drops the sign."""
    signed = metric.removeprefix("absolute_")
    values = {row["case"]: row[signed] for row in rows if signed in row}
    return values if signed == metric else {case: abs(value) for case, value in values.items()}


def compute_statistics(metric: str, values: Sequence[float]) -> Row:
    """Summarise `values`, with a seeded percentile bootstrap interval of the mean."""
    row = {"metric": metric, "cases": len(values), "mean": float(np.mean(values))}
    row |= {"median": float(np.median(values)), "min": min(values), "max": max(values)}
    if len(values) > 1:
        means = (
            np.random.default_rng(0)
            .choice(values, (BOOTSTRAP_SAMPLE_COUNT, len(values)))
            .mean(axis=1)
        )
        low, high = np.percentile(means, [2.5, 97.5]).tolist()
        row |= {"ci95_low": low, "ci95_high": high, "std": float(np.std(values, ddof=1))}
    return row


def summarise_metrics(rows: Sequence[Row]) -> list[Row]:
    """Return one row of statistics per metric, over the cases in which it is defined."""
    columns = {
        metric: list(get_values_by_case(rows, metric).values()) for metric in SUMMARY_METRICS
    }
    return [compute_statistics(metric, values) for metric, values in columns.items() if values]


def format_summary(summary: Sequence[Row]) -> str:
    """Return the rows of `summary` as a text table."""
    lines = [f"{COLUMNS[0]:27}{COLUMNS[1]:>5}" + "".join(f"{name:>11}" for name in COLUMNS[2:])]
    for row in summary:
        numbers = (f"{row[name]:11.4f}" if name in row else " " * 11 for name in COLUMNS[2:])
        lines.append(f"{row['metric']:27}{row['cases']:5}{''.join(numbers)}")
    return "\n".join(lines)
