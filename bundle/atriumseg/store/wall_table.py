"""The wall map's fields in `result.json`, its columns in `results.csv`, and its own tables."""

import logging
from collections.abc import Sequence
from copy import replace
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from atriumseg.analysis.result import Result
from atriumseg.anatomy.measurements import WALL_MEASUREMENTS
from atriumseg.store.case_summary import CaseSummary
from atriumseg.store.record import round_measurement
from atriumseg.store.record_schema import CaseRecord
from atriumseg.support.files import write_csv
from atriumseg.wall.gaps import Gap
from atriumseg.wall.protocol import STANDARD_THRESHOLDS

logger = logging.getLogger(__name__)

NAME, GAPS_NAME = "segments.csv", "gaps.csv"
COLUMNS = (
    "case",
    "segment",
    "area_mm2",
    "mean_iir",
    *(threshold.key for threshold in STANDARD_THRESHOLDS),
)
GAP_COLUMNS = ("case", *(field.name for field in fields(Gap)))
REVIEW_COLUMNS = ("status", "verdict")
WALL_FIELDS = ("wall_method", "wall_settings", "wall_segments", "gaps")


def write_wall_tables(output_dir: Path, cases: Sequence[CaseSummary]) -> None:
    """Write `segments.csv` and `gaps.csv`. A table with no rows left is emptied, not left stale."""
    case_columns = ("wall_method", *REVIEW_COLUMNS)
    segment_rows, gap_rows = [], []
    for case in cases:
        record, segments = case.record, case.record.wall_segments
        shared: dict[str, Any] = {"case": record.case, "wall_method": record.wall_method}
        shared |= {"status": record.status, "verdict": case.verdict}
        segment_rows += [shared | {"segment": name} | row for name, row in segments.items()]
        gap_rows += [{**shared, **row} for row in record.gaps or ()]
    if segment_rows or (output_dir / NAME).exists():
        keys = [*COLUMNS, *(key for row in segment_rows for key in row if key not in case_columns)]
        write_csv(output_dir / NAME, [*dict.fromkeys(keys), *case_columns], segment_rows)
    if any(case.record.gaps is not None for case in cases) or (output_dir / GAPS_NAME).exists():
        write_csv(output_dir / GAPS_NAME, [*GAP_COLUMNS, *REVIEW_COLUMNS], gap_rows)


def warn_of_mixed_methods(records: Sequence[CaseRecord]) -> None:
    methods = {record.wall_method for record in records if record.wall_method}
    if len(methods) > 1:
        logger.warning(
            "This directory's wall maps were made by %d methods, and can't be compared; see "
            "wall_method in results.csv, and map them again by one.",
            len(methods),
        )


def add_wall_fields(record: CaseRecord, result: Result) -> CaseRecord:
    """Return `record` with the details of any wall map. Withheld values are None."""
    if (wall := result.wall) is None:
        return record
    is_usable = result.measurements["wall_area_mm2"] is not None

    def format_value(value: float | None) -> float | None:
        return round_measurement(value) if is_usable else None

    thresholds = [
        asdict(threshold)
        | {
            "iir": round_measurement(threshold.iir),
            "noise_floor_percent": format_value(wall.floors[threshold.key]),
        }
        for threshold in wall.thresholds
    ]
    settings: Any = asdict(wall.protocol) | {"shares": thresholds}
    gaps: list[Any] = [
        {key: format_value(x) if isinstance(x, float) else x for key, x in asdict(gap).items()}
        for gap in (wall.gaps if is_usable else ())
    ]
    return replace(
        record,
        wall_method=wall.protocol.method,
        wall_settings=settings,
        wall_segments={
            name: {key: format_value(value) for key, value in values.items()}
            for name, values in wall.segments.items()
        },
        gaps=gaps,
    )


def list_wall_columns(records: Sequence[CaseRecord]) -> list[str]:
    """Return the wall map's columns. Rows are comparable only if `wall_method` is equal."""
    keys = [key for record in records for key in record.wall_measurements]
    threshold_keys = [key for key in keys if key not in WALL_MEASUREMENTS]
    other_keys = [key for key in WALL_MEASUREMENTS if key in keys]
    return [*dict.fromkeys(threshold_keys), *other_keys, "wall_method"] if keys else []
