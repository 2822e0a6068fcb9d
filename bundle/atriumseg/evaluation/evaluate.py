"""Score a study, and write its tables and its report."""

import logging
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from atriumseg.evaluation import comparison, summary
from atriumseg.evaluation.diameters import DiameterCache
from atriumseg.evaluation.metrics import (
    METRICS,
    SCALE_DEPENDENT_METRICS,
    compare_diameters,
    compute_mask_metrics,
)
from atriumseg.evaluation.study import Study, find_study
from atriumseg.evaluation.summary import Row
from atriumseg.io.axes import check_orientation
from atriumseg.io.labels import Label, check_label
from atriumseg.io.read import Spacing, check_spacing
from atriumseg.support.diagnostics import join_messages
from atriumseg.support.errors import CasesFailedError, format_error
from atriumseg.support.files import contains_marker, move_to_backup, write_csv
from atriumseg.support.paths import parse_input_paths, parse_output_directory
from atriumseg.support.progress import Progress
from atriumseg.support.workers import choose_job_count, map_in_processes

# Lazy, because Matplotlib is slow to import.
lazy from atriumseg.evaluation.page import write_scores_page

logger = logging.getLogger(__name__)
MIN_CASES_PER_JOB = 4


def build_failed_row(error: Exception) -> Row:
    return {"status": "failed", "message": format_error(error), "dice": 0.0, "jaccard": 0.0}


def score_prediction(study: Study, name: str, case: str, diameters: DiameterCache) -> Row:
    """Return the metrics of `case` in set `name`. A missing or failed one has a Dice of 0."""
    try:
        mask, label, validation = study.read_case(name, case)
        row: Row = {"status": "ok", **compute_mask_metrics(mask, label.array, label.affine)}
        is_detected = row["predicted_volume_ml"] > 0
        if validation.is_measurable:
            label_mm = diameters.get_diameter_mm(study.labels[case], label.array, label)
            path = study.predictions[name].get(case)
            predicted_mm = (
                diameters.get_diameter_mm(path, mask, label) if path and is_detected else None
            )
            row |= compare_diameters(predicted_mm, label_mm)
    except Exception as error:
        return build_failed_row(error)
    if validation.warnings:
        row |= {"status": "check", "message": join_messages(validation.warnings).replace("×", "x")}
    if not is_detected:
        exists = case in study.predictions[name]
        message = "the prediction is empty" if exists else "there is no prediction"
        row |= {"status": "missed", "message": message}
    return {
        key: value
        for key, value in row.items()
        if validation.is_measurable or key not in SCALE_DEPENDENT_METRICS
    }


def score_case(study: Study, case: str) -> dict[str, Row]:
    """Return the row of `case` for each prediction set."""
    diameters = DiameterCache(study.label)
    return {name: score_prediction(study, name, case, diameters) for name in study.predictions}


def score_study(study: Study, folds: Mapping[str, int], jobs: int | str) -> dict[str, list[Row]]:
    """Return the rows of each prediction set, one per case in the order of the labels."""
    cases, rows = list(study.labels), {}
    job_count = choose_job_count(jobs, len(cases), MIN_CASES_PER_JOB)
    progress = Progress(len(cases) * len(study.predictions))
    with closing(map_in_processes(partial(score_case, study), cases, job_count)) as outcomes:
        for case, outcome in outcomes:
            for name in study.predictions:
                row = build_failed_row(outcome) if isinstance(outcome, Exception) else outcome[name]
                rows[name, case] = {"prediction": name, "case": case, "fold": folds.get(case)} | row
                title = f"{name}: {case}" if len(study.predictions) > 1 else case
                suffix = f", {row['status']}: {row['message']}" if "message" in row else ""
                logger.info("%s %s: Dice %.4f%s", progress.advance(), title, row["dice"], suffix)
    return {name: [rows[name, case] for case in cases] for name in study.predictions}


def write_scores(
    study: Study,
    output_dir: Path,
    folds: Mapping[str, int] | None = None,
    costs: Mapping[str, Row] | None = None,
    report: bool = True,
    jobs: int | str = 1,
) -> None:
    """Score `study` into `output_dir`. `folds` (by case) and `costs` (by set) add columns."""
    scores = score_study(study, folds or {}, jobs)
    rows = [row for set_rows in scores.values() for row in set_rows]
    summary_rows = [
        {"prediction": name, **statistics}
        for name, set_rows in scores.items()
        for statistics in summary.summarise_metrics(set_rows)
    ]
    set_columns = ["prediction"] if len(scores) > 1 else []
    columns = [*set_columns, "case", *(["fold"] if folds else []), *METRICS, "status", "message"]
    write_csv(output_dir / "metrics.csv", columns, rows)
    write_csv(output_dir / "summary.csv", [*set_columns, *summary.COLUMNS], summary_rows)
    table, comparison_path = [], output_dir / "comparison.csv"
    if set_columns:
        costs = costs or {name: {} for name in scores}
        table = [row | costs[row["prediction"]] for row in comparison.compare_sets(scores)]
        columns = [
            *set_columns,
            "cases",
            "missed",
            *next(iter(costs.values())),
            *comparison.COLUMNS,
        ]
        write_csv(comparison_path, columns, table)
    elif contains_marker(comparison_path, "dice_difference"):
        move_to_backup(comparison_path)  # it describes an earlier run's prediction sets
    print(
        comparison.format_comparison(table) if set_columns else summary.format_summary(summary_rows)
    )
    if missed_count := sum(row["status"] in summary.MISSED_STATUSES for row in rows):
        print(
            f"{missed_count} of {len(rows)} cases were missed: "
            "they count as Dice 0, with no distances."
        )
    if report:
        logger.info("See %s", write_scores_page(output_dir, study, scores, table))
    if failed_count := sum(row["status"] == "failed" for row in rows):
        raise CasesFailedError(f"{failed_count} of {len(rows)} cases could not be scored")


def evaluate_predictions(
    predictions: Any,
    labels: Any,
    output_dir: Any,
    image: Path | None = None,
    spacing: Spacing = None,
    orientation: str | None = None,
    label: Label = None,
    report: bool = True,
    jobs: int | str = 1,
) -> None:
    """Run `evaluate`. The parameters are the command's arguments, not yet validated."""
    output_dir, spacing = parse_output_directory(output_dir), check_spacing(spacing)
    paths = parse_input_paths("predictions", predictions), parse_input_paths("labels", labels)[0]
    study = find_study(*paths, image, spacing, check_label(label), check_orientation(orientation))
    write_scores(study, output_dir, report=report, jobs=jobs)
