"""Select the measurements that the report shows."""

import re
from collections.abc import Sequence
from typing import Any

from atriumseg.anatomy.measurements import MEASUREMENTS, Measurement, Scope
from atriumseg.anatomy.names import Segment
from atriumseg.wall.protocol import STANDARD_THRESHOLDS

Record = dict[str, Any]
GROUP_ORDER = ("Size", "Shape", "Ostia", "Wall", "Gaps")
SEGMENT_AREA = Measurement("area_mm2", Scope.WALL, "Wall", "Area", "mm²", 0)
# The case table's permanent columns, and the additional ones in wide layouts, such as print.
PERMANENT_KEYS = ("volume_ml", "body_volume_ml")
WIDE_LAYOUT_KEYS = (
    "ap_diameter_mm",
    "body_sphericity_percent",
    *(threshold.key for threshold in STANDARD_THRESHOLDS),
    "scar_percent",
)


def get_thresholds(record: Record) -> list[Record]:
    """Return the thresholds of `record` by ascending ratio, or without `wall_rule` the defaults."""
    thresholds = (record.get("wall_rule") or {}).get("shares", map(vars, STANDARD_THRESHOLDS))
    measured = [
        {field: threshold[field] for field in ("key", "label", "iir")}
        for threshold in thresholds
        if threshold["key"] in record
    ]
    return sorted(measured, key=lambda threshold: threshold["iir"] or 0)


def rank_threshold(label: str) -> tuple[bool, list[float]]:
    """Return the sort key of `label`: fixed ratios first, then multiples of the blood's SD."""
    return label.endswith("SD"), list(map(float, re.findall(r"\d+\.?\d*", label)))


def list_threshold_measurements(records: Sequence[Record]) -> list[Measurement]:
    """Return one measurement for each distinct threshold in `records`."""
    labels = {t["key"]: t["label"] for record in records for t in get_thresholds(record)}
    measurements = [
        Measurement(key, Scope.WALL, "Wall", label, "%") for key, label in labels.items()
    ]
    return sorted(measurements, key=lambda measurement: rank_threshold(measurement.heading))


def list_measurements(records: Sequence[Record]) -> list[Measurement]:
    """Return the volume, and every other measurement that has a value in any of `records`."""
    measurements = [*list_threshold_measurements(records), *MEASUREMENTS]
    groups = list(dict.fromkeys([*GROUP_ORDER, *(m.group for m in measurements)]))
    volume, *others = sorted(measurements, key=lambda m: groups.index(m.group))
    return [volume, *(m for m in others if any(r.get(m.key) is not None for r in records))]


def list_segment_measurements(records: Sequence[Record]) -> list[Measurement]:
    """Return the columns of the segments' table: the percentages, the mean ratio and the area."""
    keys = {key for r in records for row in r.get("wall_segments", {}).values() for key in row}
    measurements = [*list_threshold_measurements(records), *MEASUREMENTS, SEGMENT_AREA]
    return sorted((m for m in measurements if m.key in keys), key=lambda m: m.unit != "%")


def list_segment_values(record: Record, columns: Sequence[Measurement]) -> list[list[Any]]:
    """Return a row of rounded `columns` for each segment from label 1, or [] if there are none."""
    if not (segments := record.get("wall_segments")):
        return []
    rows = [segments.get(segment.key, {}) for segment in Segment if segment]
    return [
        [None if row.get(m.key) is None else round(row[m.key], m.decimals) for m in columns]
        for row in rows
    ]


def list_gaps(record: Record) -> list[list[Any]]:
    """Return each gap's title, segment, length and midpoint, as lists to keep the page small."""
    return [
        [
            f"{gap['side'].capitalize()}, {gap['position']}",
            gap["segment"].replace("_", " "),
            *(round(gap[key], 1) for key in ("length_mm", "x_mm", "y_mm", "z_mm")),
        ]
        for gap in record.get("gaps", ())
    ]
