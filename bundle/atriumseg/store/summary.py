"""The tables and the report, from every case in an output directory."""

from collections.abc import Iterator, Sequence
from copy import replace
from pathlib import Path

from atriumseg.anatomy.measurements import MEASUREMENTS, WALL_MEASUREMENTS
from atriumseg.io import names
from atriumseg.report.page import write_report
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.case_index import CaseIndex, RecordCache
from atriumseg.store.case_summary import CaseSummary
from atriumseg.store.flat_map import update_mean_map
from atriumseg.store.record_schema import CaseRecord
from atriumseg.store.record_upgrade import EARLIER_WALL_METHOD, LEGACY_AP_KEY
from atriumseg.store.review import Review
from atriumseg.store.series_fields import SERIES_KEYS
from atriumseg.store.verdicts import add_verdicts
from atriumseg.store.wall_table import list_wall_columns, warn_of_mixed_methods, write_wall_tables
from atriumseg.support.diagnostics import (
    Code,
    Diagnostic,
    Severity,
    list_codes,
    select_warnings,
)
from atriumseg.support.files import write_csv
from atriumseg.support.hash_cache import HashCache


def list_measurement_columns(records: Sequence[CaseRecord]) -> list[str]:
    """Return the keys of all measurements, with the wall's only if a case has a wall map."""
    keys = [measurement.key for measurement in MEASUREMENTS]
    start = keys.index(WALL_MEASUREMENTS[0])
    keys[start : start + len(WALL_MEASUREMENTS)] = list_wall_columns(records)
    return keys


def check_case(
    case_index: CaseIndex, directory: CaseDirectory, file_names: set[str]
) -> Iterator[Diagnostic]:
    """Yield the diagnostics that depend on the output directory's current state.

    `file_names` are those of all cases' scans.
    """
    name, record = directory.path.name, directory.record
    unmeasured_names = [mask.name for mask in directory.unmeasured]
    if name not in case_index.results:
        if unmeasured_names and not (record.is_damaged or record.is_unsupported):
            yield Diagnostic.from_code(Code.MASK_UNMEASURED, file_names=unmeasured_names)
        return
    if record.wall_method == EARLIER_WALL_METHOD:
        yield Diagnostic.from_code(Code.LEGACY_WALL_METHOD)
    if (diameter_mm := record.measurements.get(LEGACY_AP_KEY)) is not None:
        yield Diagnostic.from_code(Code.LEGACY_AP_DIAMETER, diameter_mm=diameter_mm)
    for mask in directory.superseded_masks:
        yield Diagnostic.from_code(Code.MASK_SUPERSEDED, file_name=mask.name)
    if unmeasured_names:
        yield Diagnostic.from_code(Code.MASK_EDITED, file_names=unmeasured_names)
    if failure := record.failed_update:
        reason = failure["message"].rstrip(".")
        yield Diagnostic.from_code(Code.UPDATE_FAILED, command=failure["command"], reason=reason)
    if name in case_index.input_paths and case_index.input_paths[name] is None:
        yield Diagnostic.from_code(Code.SCAN_REPLACED)
    elif name in file_names and case_index.get_file_name(name) != name:
        path = case_index.input_paths[name]
        # A generic file takes its case name from its directory, which can be a patient's name.
        file_name = (
            names.format_path(path)
            if path and names.is_generic(path)
            else case_index.get_file_name(name)
        )
        yield Diagnostic.from_code(Code.SCAN_RENAMED, file_name=file_name)


def summarise_case(
    case_index: CaseIndex, directory: CaseDirectory, file_names: set[str]
) -> CaseSummary:
    """Return the case with the diagnostics of `check_case`, but without its review."""
    name, record = directory.path.name, directory.record
    if record.case != name:  # its directory was renamed
        record = replace(record, case=name)
    added = list(check_case(case_index, directory, file_names))
    if not added:
        return CaseSummary(record)
    if warnings := select_warnings(added):
        record = replace(record, status="check")
    information = [diagnostic for diagnostic in added if diagnostic.severity is Severity.INFO]
    record = record.replace_diagnostics([*warnings, *record.diagnostics, *information])
    return CaseSummary(record, is_edited=Code.MASK_EDITED in list_codes(warnings))


def summarise_cases(case_index: CaseIndex) -> tuple[list[CaseSummary], Review]:
    """Return every case with its current status and verdict, and the parsed review.csv.

    The caller holds the lock.
    """
    file_names = set(map(case_index.get_file_name, case_index.records))
    hash_cache = HashCache(case_index.path)
    cases = [
        summarise_case(
            case_index, CaseDirectory(case_index.path / name, record, hash_cache), file_names
        )
        for name, record in case_index.records.items()
    ]
    hash_cache.save()
    return add_verdicts(case_index.path, cases)


def list_result_columns(records: Sequence[CaseRecord]) -> list[str]:
    columns = ["case", "status", *list_measurement_columns(records)]
    if any(LEGACY_AP_KEY in record.measurements for record in records):
        columns.append(LEGACY_AP_KEY)
    if not all(record.model_fields_set.isdisjoint(SERIES_KEYS) for record in records):
        columns += SERIES_KEYS
    return [*columns, "verdict", "note", "messages"]


def write_summary(output_dir: Path, record_cache: RecordCache | None = None) -> None:
    """Write the tables, the mean flat map and the report. The caller holds the lock."""
    cases, review = summarise_cases(CaseIndex(output_dir, record_cache))
    records, rows = [case.record for case in cases], [case.to_row() for case in cases]
    # In ASCII, which every spreadsheet reads.
    cells = (row | {"messages": " ".join(row["messages"]).replace("×", "x")} for row in rows)
    write_csv(output_dir / "results.csv", list_result_columns(records), cells)
    update_mean_map(output_dir, cases)
    write_report(output_dir, rows, review.problems)
    write_wall_tables(output_dir, cases)
    warn_of_mixed_methods(records)
