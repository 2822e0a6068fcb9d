"""The rows of `changes.csv` and `changes_visits.csv`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from atriumseg.longitudinal.cases import VisitCase, list_stored_measurements
from atriumseg.longitudinal.pairs import Pair
from atriumseg.longitudinal.summary import Row
from atriumseg.longitudinal.visits import VisitsTable
from atriumseg.store.case_summary import CaseSummary
from atriumseg.support.diagnostics import derive_status, list_codes
from atriumseg.support.files import escape_cell

CHANGE_COLUMNS = (
    *("patient", "baseline_case", "followup_case", "measurement", "baseline", "followup", "change"),
    *("typical_difference", "repeatability_limit", "status", "flags", "followup_visit"),
)
VISIT_COLUMNS = ("scan", "patient", "visit", "case", "status", "verdict")


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[Row]


def name_covariate_columns(headings: Sequence[str], reserved: Collection[str]) -> dict[str, str]:
    """Return a unique column name for each of `headings` that a spreadsheet does not evaluate."""
    names: dict[str, str] = {}
    for heading in headings:
        name = escape_cell(heading)
        while name in reserved or name in names.values():
            name += "_covariate"
        names[heading] = name
    return names


def build_change_rows(pair: Pair, covariate_columns: Mapping[str, str]) -> Iterator[Row]:
    covariates = {covariate_columns[heading]: cell for heading, cell in pair.covariates.items()}
    for key, change in pair.changes.items():
        repeatability = change.repeatability
        values = (
            *(pair.baseline.visit.patient, pair.baseline.name, pair.followup.name, key),
            *(change.baseline, change.followup, change.change),
            repeatability and repeatability.typical_difference,
            repeatability and repeatability.limit,
            derive_status(change.warnings),
            " ".join(dict.fromkeys(list_codes(change.warnings))),
            pair.followup.visit.name,
        )
        yield dict(zip(CHANGE_COLUMNS, values, strict=True)) | covariates


def build_changes_table(pairs: Sequence[Pair], covariate_headings: Sequence[str]) -> Table:
    """Return one row for each measurement of each of `pairs`."""
    names = name_covariate_columns(covariate_headings, CHANGE_COLUMNS)
    rows = [row for pair in pairs for row in build_change_rows(pair, names)]
    return Table([*CHANGE_COLUMNS, *names.values()], rows)


def build_visits_table(
    table: VisitsTable, cases: Sequence[VisitCase], summaries: Mapping[str, CaseSummary]
) -> Table:
    """Return every row of `table`, matched or not, with its case's status and measurements."""
    values = {case.visit.line: case.get_values() for case in cases}
    keys = [
        measurement.key
        for measurement in list_stored_measurements([case.record for case in cases])
        if any(measurement.key in case_values for case_values in values.values())
    ]
    names = name_covariate_columns(table.covariate_headings, {*VISIT_COLUMNS, *keys})
    rows = []
    for visit in table.visits:
        summary = summaries[visit.case] if visit.case else None
        status, verdict = (summary.record.status, summary.verdict) if summary else ("unmatched", "")
        cells = visit.scan, visit.patient, visit.name, visit.case, status, verdict
        rows.append(
            dict(zip(VISIT_COLUMNS, cells, strict=True))
            | {names[heading]: cell for heading, cell in visit.covariates.items()}
            | {key: values.get(visit.line, {}).get(key) for key in keys}
        )
    return Table([*VISIT_COLUMNS, *names.values(), *keys], rows)
