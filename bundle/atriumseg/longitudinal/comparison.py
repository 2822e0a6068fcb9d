"""`compare`: pair each patient's visits, and write the tables and the page."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from atriumseg.longitudinal import summary
from atriumseg.longitudinal.cases import VisitCase
from atriumseg.longitudinal.page import write_changes_page
from atriumseg.longitudinal.pairs import Pair, compare_pair
from atriumseg.longitudinal.summary import Row
from atriumseg.longitudinal.tables import build_changes_table, build_visits_table
from atriumseg.longitudinal.visits import Patient, VisitsTable, label_visits, read_visits
from atriumseg.store.case_index import CaseIndex, list_case_directories
from atriumseg.store.case_summary import CaseSummary
from atriumseg.store.record import read_record
from atriumseg.store.summary import summarise_cases
from atriumseg.support.diagnostics import Code, Diagnostic, join_messages
from atriumseg.support.errors import UsageError
from atriumseg.support.files import lock_directory, write_csv
from atriumseg.support.paths import parse_input_paths, parse_output_directory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    """`changes`, `summary` and `visits` are the rows of the three tables, by column name.

    `diagnostics` are about the visits table. Each of `pairs` has its own.
    """

    changes: list[Row]
    summary: list[Row]
    visits: list[Row]
    pairs: list[Pair]
    diagnostics: list[Diagnostic]


def check_visits(table: VisitsTable, cases: Mapping[int, VisitCase]) -> Iterator[Diagnostic]:
    """Yield a diagnostic for the visits that are in no pair. `cases` are keyed by line."""
    for visit in table.visits:
        if visit.case and visit.line not in cases:
            yield Diagnostic.from_code(Code.VISIT_FAILED, case=visit.case)
    for baseline, *followups in (patient.visits for patient in table.patients):
        names = [visit.case for visit in followups if visit.line in cases]
        if names and baseline.line not in cases:
            yield Diagnostic.from_code(Code.BASELINE_MISSING, line=baseline.line, cases=names)
    if names := [
        p.visits[0].case for p in table.patients if len(p.visits) == 1 and p.visits[0].case
    ]:
        yield Diagnostic.from_code(Code.VISITS_UNPAIRED, cases=names)


def compare_patients(patients: Sequence[Patient], cases: Mapping[int, VisitCase]) -> list[Pair]:
    """Compare each follow-up with its baseline, where both are in `cases`."""
    jobs = [
        (cases[patient.visits[0].line], cases[followup.line], patient.is_baseline_certain)
        for patient in patients
        for followup in patient.visits[1:]
        if patient.visits[0].line in cases and followup.line in cases
    ]
    pairs: list[Pair] = []
    for baseline, followup, is_baseline_certain in jobs:
        pairs.append(pair := compare_pair(baseline, followup, is_baseline_certain))
        outcome = f"{pair.status}. {join_messages(pair.diagnostics)}".rstrip()
        logger.info(
            "[%d/%d] %s to %s: %s", len(pairs), len(jobs), baseline.name, followup.name, outcome
        )
    if not pairs:
        logger.warning("No patient has both a baseline and a follow-up with a result.")
    return pairs


def read_study(
    output_dir: Path, visits_path: Path
) -> tuple[VisitsTable, dict[str, CaseSummary], dict[int, VisitCase]]:
    """Return the table, every case's summary, and by line the listed cases that have a result.

    The cases are in the order of their labels.
    """
    case_index = CaseIndex(output_dir)
    table = read_visits(visits_path, {n: case_index.input_paths.get(n) for n in case_index.records})
    summaries = {case.record.case: case for case in summarise_cases(case_index)[0]}
    visits = {visit.line: visit for visit in table.visits}
    cases = {
        line: VisitCase(output_dir / name, summaries[name], visits[line], label)
        for line, label in label_visits(table.patients).items()
        if (name := visits[line].case) and name in case_index.results
    }
    return table, summaries, cases


def compare_cases(output_dir: Path, visits_path: Path) -> Comparison:
    """Do the work of `compare_visits`. The caller holds the lock."""
    table, summaries, cases = read_study(output_dir, visits_path)
    diagnostics = [*table.diagnostics, *check_visits(table, cases)]
    for diagnostic in diagnostics:
        logger.warning("%s", diagnostic.format_message())
    pairs = compare_patients(table.patients, cases)

    visit_cases, headings = list(cases.values()), table.covariate_headings
    strata = summary.build_strata(visit_cases, pairs, headings)
    wall_method = summary.find_common_wall_method(visit_cases)
    statistics = [
        row for stratum in strata for row in summary.summarise_stratum(stratum, wall_method)
    ]
    changes = build_changes_table(pairs, headings)
    visits = build_visits_table(table, visit_cases, summaries)
    write_csv(output_dir / "changes.csv", changes.columns, changes.rows)
    write_csv(output_dir / "changes_visits.csv", visits.columns, visits.rows)
    write_csv(output_dir / "changes_summary.csv", summary.COLUMNS, statistics)
    page_path = output_dir / "changes.html"
    write_changes_page(page_path, pairs, strata, statistics, wall_method, diagnostics)
    logger.info("See %s", page_path)
    return Comparison(changes.rows, statistics, visits.rows, pairs, diagnostics)


def compare_visits(output_dir: str | PathLike[str], visits: str | PathLike[str]) -> Comparison:
    """Compare the cases in `output_dir` that the CSV file `visits` assigns to one patient.

    Writes `changes.csv`, `changes.html` and two further tables into `output_dir`, and leaves the
    cases unchanged. An unusable argument raises AtriumsegError, and nothing is then written.
    """
    directory = parse_output_directory(output_dir)
    if not (visits_path := parse_input_paths("visits", visits)[0]).is_file():
        raise UsageError(f"{visits_path}: --visits must be a CSV file")
    if not any(map(read_record, list_case_directories(directory))):
        raise UsageError(
            f"{directory}: has no cases; give an output directory of segment or surface"
        )
    with lock_directory(directory):
        return compare_cases(directory, visits_path)
