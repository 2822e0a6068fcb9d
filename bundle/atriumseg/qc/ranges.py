"""Check measurements against their plausible ranges in an adult."""

from collections.abc import Mapping

from atriumseg.anatomy.measurements import (
    BODY_MEASUREMENTS,
    OSTIA,
    PLAUSIBLE_RANGES,
    TOTAL_MEASUREMENTS,
)
from atriumseg.support.diagnostics import Code, Diagnostic

Measurements = Mapping[str, float | None]


def find_outliers(measurements: Measurements) -> dict[str, float]:
    """Return the values of `measurements` that lie outside their plausible ranges."""
    return {
        key: value
        for key, (minimum, maximum) in PLAUSIBLE_RANGES.items()
        if (value := measurements.get(key)) is not None and not minimum <= value <= maximum
    }


def describe_outliers(outliers: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """Return each outlier's value and plausible range, as a diagnostic's parameter."""
    return {
        key: {
            "value": round(value, 2),
            "minimum": PLAUSIBLE_RANGES[key][0],
            "maximum": PLAUSIBLE_RANGES[key][1],
        }
        for key, value in outliers.items()
    }


def reject_implausible_parts(measurements: Measurements) -> tuple[set[str], list[Diagnostic]]:
    """Return the keys to leave empty because a part has an outlier, and the warning about them.

    One outlier invalidates all of its part's values, and a vein's also invalidates its side's
    count. An oversized vein or appendage has a misplaced border, which is the body's border too.
    """
    rejected_keys: set[str] = set()
    reported: dict[str, float] = {}
    for key, value in find_outliers(measurements).items():
        if key in (*TOTAL_MEASUREMENTS, *BODY_MEASUREMENTS):
            continue
        part = key.partition("_")[0]
        if key not in rejected_keys:
            reported[key] = value
        rejected_keys |= {name for name in measurements if name.startswith(f"{part}_")}
        if part.endswith("pv"):
            rejected_keys.add("left_veins" if part.startswith("l") else "right_veins")
        if part in OSTIA and value > PLAUSIBLE_RANGES[key][1]:
            rejected_keys |= set(BODY_MEASUREMENTS)
    if not reported:
        return set(), []
    warning = Diagnostic.from_code(
        Code.PART_OUT_OF_RANGE,
        outliers=describe_outliers(reported),
        includes_body=rejected_keys.issuperset(BODY_MEASUREMENTS),
    )
    return rejected_keys, [warning]


def check_chamber_ranges(measurements: Measurements) -> list[Diagnostic]:
    """Return a warning for outliers of the whole mask or the body, which keep their values."""
    outliers = find_outliers(
        {key: measurements[key] for key in (*TOTAL_MEASUREMENTS, *BODY_MEASUREMENTS)}
    )
    if not outliers:
        return []
    return [Diagnostic.from_code(Code.CHAMBER_OUT_OF_RANGE, outliers=describe_outliers(outliers))]
