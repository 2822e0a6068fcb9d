"""The evaluation report: summary tables and the paper's figures."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from atriumseg.evaluation import charts, drawing, shading
from atriumseg.evaluation.agreement import Agreement
from atriumseg.evaluation.comparison import COMPARED_METRICS
from atriumseg.evaluation.contours import Overlay
from atriumseg.evaluation.study import Study
from atriumseg.evaluation.summary import (
    MISSED_STATUSES,
    Row,
    compute_statistics,
    summarise_metrics,
)
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.surface import Surface
from atriumseg.report import page
from atriumseg.support.files import contains_marker, write_output

SLICE_COUNT = WORST_CASE_COUNT = 4
# Each metric's heading, its display unit, and the conversion factor to that unit.
METRIC_FORMATS = {
    "dice": ("Dice", "%", 100),
    "jaccard": ("Jaccard", "%", 100),
    "conformity": ("Conformity", "%", 100),
    "hd_mm": ("HD", "mm", 1),
    "hd_directed_mm": ("HD from the label", "mm", 1),
    "hd95_mm": ("HD95", "mm", 1),
    "assd_mm": ("Mean distance", "mm", 1),
    "volume_error_ml": ("Volume error", "mL", 1),
    "absolute_volume_error_ml": ("Absolute volume error", "mL", 1),
    "diameter_error_mm": ("Diameter error", "mm", 1),
    "absolute_diameter_error_mm": ("Absolute diameter error", "mm", 1),
}


def select_detected(rows: Sequence[Row]) -> list[Row]:
    """Return the rows with a non-empty prediction. Those with an invalid scale have no sizes."""
    return [row for row in rows if row["status"] not in MISSED_STATUSES]


def load_overlay(study: Study, name: str, case: str) -> Overlay:
    mask, label, _ = study.read_case(name, case)
    return Overlay.from_masks(study.read_scan_on_grid(case, label), label, mask)


def render_surfaces(
    study: Study, scores: Mapping[str, Sequence[Row]], case: str
) -> list[list[str]]:
    """Render `case` for every prediction set, with the first set's geometry.

    The first set must have a non-empty mask for `case`.
    """
    first_name, *other_names = scores
    mask, label, _ = study.read_case(first_name, case)
    predicted: list[Surface | None] = [extract_surface(mask, label.affine)]
    for name in other_names:
        is_detected = any(row["case"] == case for row in select_detected(scores[name]))
        predicted.append(
            extract_surface(study.read_case(name, case)[0], label.affine) if is_detected else None
        )
    return shading.render_comparisons(extract_surface(label.array, label.affine), predicted)


def render_examples(study: Study, scores: Mapping[str, Sequence[Row]]) -> dict[str, Any]:
    """Render a fixed number of the first set's cases, so that the cost is constant."""
    name, rows = next(iter(scores.items()))
    get_overlay = cache(partial(load_overlay, study, name))
    ranked_rows = sorted(select_detected(rows), key=lambda row: row["dice"])
    rank_titles = (
        {len(ranked_rows) // 2: "Median", len(ranked_rows) - 1: "Highest", 0: "Lowest"}
        if ranked_rows
        else {}
    )
    examples = [
        ranked_rows[index]
        | {
            "rank": rank if len(ranked_rows) > 1 else "",
            "slices": get_overlay(case := ranked_rows[index]["case"]).draw_spaced_slices(
                SLICE_COUNT
            ),
            "surfaces": render_surfaces(study, scores, case),
        }
        for index, rank in sorted(rank_titles.items())
    ]
    measured = (row for row in ranked_rows if "hd_mm" in row)
    worst_rows = sorted(measured, key=lambda row: -row["hd_mm"])[:WORST_CASE_COUNT]
    return {
        "examples": examples,
        "worst_cases": [
            row | {"slice": get_overlay(row["case"]).draw_hausdorff_slice()} for row in worst_rows
        ],
    }


def plot_volumes(rows: Sequence[Row]) -> dict[str, Any]:
    """Return the template's variables for the volume charts, or {} if no row has a volume."""
    detected = [row for row in rows if row.get("predicted_volume_ml")]
    if not detected:
        return {}
    keys = "label_volume_ml", "predicted_volume_ml"
    volumes = Agreement(*(np.array([row[key] for row in detected]) for key in keys))
    return {
        "volumes": volumes,
        "volume_rows": detected,
        "volume_scatter": charts.plot_volume_scatter(volumes),
        "bland_altman": charts.plot_bland_altman(volumes),
    }


def build_summary_rows(rows: Sequence[Row]) -> list[Row]:
    """Summarise each metric. If it includes missed cases, add a row that excludes them."""
    detected_summary = {row["metric"]: row for row in summarise_metrics(select_detected(rows))}
    table = []
    for row in (row for row in summarise_metrics(rows) if row["metric"] in METRIC_FORMATS):
        table.append(row)
        detected_row = detected_summary.get(row["metric"])
        if detected_row and detected_row["cases"] < row["cases"]:
            table.append(detected_row | {"without_missed": True})
    return table


def summarise_folds(rows: Sequence[Row]) -> list[Row]:
    """Return the Dice statistics of each fold in `rows`."""
    folds = sorted({row["fold"] for row in rows} - {None})
    return [
        compute_statistics("dice", [row["dice"] for row in rows if row["fold"] == fold])
        | {"fold": fold}
        for fold in folds
    ]


def write_scores_page(
    output_dir: Path, study: Study, scores: Mapping[str, Sequence[Row]], comparison: Sequence[Row]
) -> Path:
    """Write report.html, or evaluation.html if `output_dir` has a segmentation report."""
    path = output_dir / "report.html"
    if contains_marker(path, page.TITLE):
        path = path.with_name("evaluation.html")
    rows = next(iter(scores.values()))
    text = page.render_template(
        "scores.html",
        sets=list(scores),
        colours=charts.COLOURS,
        metric_formats=METRIC_FORMATS,
        compared_metrics=COMPARED_METRICS,
        comparison=comparison,
        spacing=study.spacing,
        rows=sorted(rows, key=lambda row: row["dice"]),
        missed_count=sum(row["status"] in MISSED_STATUSES for row in rows),
        unmeasured_rows=[row for row in select_detected(rows) if "hd_mm" not in row],
        summary=build_summary_rows(rows),
        contour_colours=(drawing.LABEL_COLOUR, drawing.PREDICTION_COLOUR),
        folds=summarise_folds(rows),
        dice_chart=charts.plot_dice(
            [[row["dice"] for row in set_rows] for set_rows in scores.values()]
        ),
        scale=shading.sample_colour_scale(),
        max_distance_mm=shading.MAX_DISTANCE_MM,
        **plot_volumes(rows),
        **render_examples(study, scores),
    )
    write_output(path, text, "evaluation")
    return path
