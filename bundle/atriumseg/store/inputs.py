"""The scans of a run, and `inputs.json`, the only file that stores each case's input path."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from atriumseg.datasets.cases import Case, find_scans, name_scans
from atriumseg.support.files import move_to_backup, read_json, write_json
from atriumseg.support.paths import parse_output_directory

NAME, SECRET_NAME = "inputs.json", "pseudonym_secret.txt"
RESERVED_NAMES = (
    *(NAME, "results.csv", "review.csv", "segments.csv", "gaps.csv", "flat_map_mean.svg"),
    *("report.html", "plotly.min.js", "flat_map_mean.png", SECRET_NAME),
    *("changes.csv", "changes.html", "changes_summary.csv", "changes_visits.csv"),
)
# By case. None is for a case whose file has since been replaced by another scan.
InputPaths = dict[str, Path | None]


def is_case_name(name: str) -> bool:
    return name == Path(name).name and name[:1] not in ("", ".")


def read_inputs(output_dir: Path) -> InputPaths:
    """Return the input paths by case, or none if `inputs.json` has foreign content."""
    paths = read_json(output_dir / NAME)
    is_valid = all(is_case_name(n) and isinstance(path, str | None) for n, path in paths.items())
    return {name: Path(path) if path else None for name, path in paths.items()} if is_valid else {}


def write_inputs(output_dir: Path, paths: Mapping[str, Path | None]) -> None:
    """Write `inputs.json`. A file with foreign content is backed up first."""
    if (output_dir / NAME).exists() and not read_inputs(output_dir):
        move_to_backup(output_dir / NAME)
    write_json(output_dir / NAME, {name: path and str(path) for name, path in paths.items()})


def find_scan_cases(dataset_dir: Any, output_dir: Any, series: Any = None) -> list[Case]:
    """Return a case for each scan, named as it would be in an empty output directory."""
    if dataset_dir is None or output_dir is None:
        return []
    sources = find_scans(dataset_dir, [parse_output_directory(output_dir)], series)
    return sorted(name_scans(sources, RESERVED_NAMES), key=lambda case: case.name)
