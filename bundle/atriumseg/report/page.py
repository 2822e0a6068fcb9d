"""`report.html`: the case table, a viewer for the selected case, and the user's verdicts."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader

from atriumseg.anatomy.measurements import DIAMETERS, Measurement, Scope
from atriumseg.report.flat_image import COLOUR_STOPS
from atriumseg.report.measurements import (
    PERMANENT_KEYS,
    WIDE_LAYOUT_KEYS,
    Record,
    get_thresholds,
    list_gaps,
    list_measurements,
    list_segment_measurements,
    list_segment_values,
)
from atriumseg.report.methods import build_methods_paragraph
from atriumseg.report.regions import REGIONS
from atriumseg.report.review_format import SCRIPT_DEFINITIONS
from atriumseg.support.files import hash_file, write_output
from atriumseg.support.paths import get_version

TITLE = "<title>atriumseg report</title>"
STATUSES = ("failed", "check", "ok")
FLAT_MAP, MEAN_FLAT_MAP = "flat_map.png", "flat_map_mean.png"
DISPLAY_FIELDS = ("key", "group", "heading", "unit", "decimals", "row")
SERIES_TITLES = {"series_number": "Series", "acquisition_type": "Acquisition", "image_type": "Type"}
# What release 0.5.0 and earlier stored as `ap_diameter_mm`.
LEGACY_AP_DIAMETER = Measurement(
    "ap_diameter_with_veins_mm", Scope.TOTAL, "Release 0.5.0", "AP with veins", "mm"
)


def render_template(template: str, **values: Any) -> str:
    """Return the HTML of the file `template` in `assets`, with `values` as its variables."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "assets"), autoescape=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template).render(version=get_version(), **values)


def build_file_url(record: Record, name: str) -> str:
    """Return the URL of a case's file `name`, with its hash to invalidate the browser's cache."""
    content_hash = record.get("files", {}).get(name)
    return f"{quote(record['case'], safe='')}/{name}?{content_hash[:8]}" if content_hash else ""


def build_case_data(
    record: Record, measurements: Sequence[Measurement], segment_measurements: Sequence[Measurement]
) -> dict[str, Any]:
    """Return a case's entry in the page's JSON, without empty values."""
    case = {
        "name": record["case"],
        "status": record["status"],
        "view": build_file_url(record, "view.js"),
        "flatMap": build_file_url(record, FLAT_MAP),
        "mask": record.get("mask"),
        "edited": record.get("edited"),
        "maskTime": int(record.get("mask_time_ms", 0)),
        "csvEntry": record.get("review"),
        "values": [record.get(measurement.key) for measurement in measurements],
        "thresholds": get_thresholds(record),
        "segments": list_segment_values(record, segment_measurements),
        "gaps": list_gaps(record),
        "wallMethod": record.get("wall_method"),
        "series": {
            title: record[key]
            for key, title in SERIES_TITLES.items()
            if record.get(key) is not None
        },
    }
    return {key: value for key, value in case.items() if value}


def describe_measurements(measurements: Sequence[Measurement]) -> list[dict[str, Any]]:
    return [
        {name: getattr(measurement, name) for name in DISPLAY_FIELDS}
        for measurement in measurements
    ]


def write_report(output_dir: Path, records: Sequence[Record], problems: Sequence[str] = ()) -> None:
    """Write `records` by status and ascending confidence. `problems` are review.csv's errors."""
    records = sorted(
        records,
        key=lambda record: (STATUSES.index(record["status"]), record.get("confidence") or 1),
    )
    measurements, mean_map_path = list_measurements(records), output_dir / MEAN_FLAT_MAP
    if any(LEGACY_AP_DIAMETER.key in record for record in records):
        measurements.append(LEGACY_AP_DIAMETER)
    segment_measurements = list_segment_measurements(records)
    data = {
        "cases": [
            build_case_data(record, measurements, segment_measurements) for record in records
        ],
        "measurements": describe_measurements(measurements),
        "segmentMeasurements": describe_measurements(segment_measurements),
        "diameters": DIAMETERS,
        "ratioScale": COLOUR_STOPS,
        "regions": REGIONS,
        "meanFlatMap": f"{mean_map_path.name}?{hash_file(mean_map_path)[:8]}"
        if mean_map_path.is_file()
        else "",
        "review": SCRIPT_DEFINITIONS,
        "hasReviewProblems": bool(problems),
        "reviewTime": int(max((r.get("review_time_ms", 0) for r in records), default=0)),
        # It stays in the page when the directory moves, and identifies the browser's entries.
        "reportId": hashlib.sha256(os.fsencode(output_dir.resolve())).hexdigest()[:12],
    }
    page = render_template(
        "report.html",
        data=data,
        records=records,
        permanent=[
            measurement for measurement in measurements if measurement.key in PERMANENT_KEYS
        ],
        optional=[
            measurement for measurement in measurements if measurement.key not in PERMANENT_KEYS
        ],
        methods=build_methods_paragraph(records),
        wide=[measurement for measurement in measurements if measurement.key in WIDE_LAYOUT_KEYS],
        counts=Counter(record["status"] for record in records),
        statuses=STATUSES,
        problems=problems,
    )
    write_output(output_dir / "report.html", page)
