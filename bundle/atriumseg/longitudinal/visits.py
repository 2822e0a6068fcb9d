"""Read the user's visits table. Its patients and dates reach no message."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from atriumseg.datasets.patients import (
    PATIENT_HEADINGS,
    SCAN_HEADINGS,
    find_header_line,
    list_case_names,
    read_patients,
)
from atriumseg.io.names import build_case_name, get_image_suffix, replace_unprintable
from atriumseg.longitudinal.ordering import (
    is_baseline_name,
    is_date,
    list_date_conventions,
    order_visits,
)
from atriumseg.store.review import fold_case_name
from atriumseg.support.diagnostics import Code, Diagnostic
from atriumseg.support.errors import UsageError
from atriumseg.support.files import unescape_cell
from atriumseg.support.tables import (
    Rows,
    get_cell,
    is_missing,
    match_headings,
    normalise_cell,
    read_rows,
)

VISIT_HEADINGS = ("visit", "timepoint", "session")
DATE_HEADINGS = ("(?:visit|scan|study|exam|mri|acquisition)?date",)
BSA_HEADINGS = ("(?:bsa|bodysurfacearea)(?:m2|m²)?",)
MIN_BSA_M2, MAX_BSA_M2 = 0.2, 4.0
MAX_VISIT_NAME_COUNT = 12


@dataclass(frozen=True)
class Visit:
    """One row. `case` is None if `scan` matches none. `covariates` are the further cells."""

    line: int
    scan: str
    case: str | None
    patient: str
    name: str
    covariates: dict[str, str]
    bsa_m2: float | None


@dataclass(frozen=True)
class Patient:
    """`visits` start with the baseline. It is arbitrary if `is_baseline_certain` is false."""

    visits: list[Visit]
    is_baseline_certain: bool


@dataclass(frozen=True)
class VisitsTable:
    """`visits` has every row in the table's order, and `patients` those with a patient."""

    visits: list[Visit]
    patients: list[Patient]
    covariate_headings: list[str]
    diagnostics: list[Diagnostic]


class ScanMatcher:
    """Matches a cell to a case by the case's name, or by the path or name of its input."""

    def __init__(self, input_paths: Mapping[str, Path | None]) -> None:
        self.cases: dict[str, set[str]] = defaultdict(set)
        self.cases_by_input: dict[str, set[str]] = defaultdict(set)
        self.has_dicom = False
        for case, path in input_paths.items():
            self.cases[fold_case_name(case)].add(case)
            if path:
                self.has_dicom |= not get_image_suffix(path)
                suffixes = ("/".join(path.parts[start:]) for start in range(1, len(path.parts)))
                for alias in (path.as_posix(), build_case_name(path), *suffixes):
                    self.cases_by_input[fold_case_name(alias)].add(case)

    def find_case(self, scan: str) -> str | None:
        """Return the only case that `scan` denotes, or None."""
        if not (names := list_case_names(scan)):
            return None
        path = PurePosixPath(scan.replace("\\", "/")).as_posix()
        # A path takes precedence over its file name, which the scans of several cases may share.
        for index, name in (
            (self.cases, names[0]),
            (self.cases_by_input, path),
            (self.cases_by_input, names[1]),
            (self.cases, names[1]),
        ):
            if matches := index.get(fold_case_name(name)):
                matches = matches & {name} or matches
                return next(iter(matches)) if len(matches) == 1 else None
        return None

    def describe_row(self, line: int, scan: str) -> str:
        """Return `line` and the name in `scan`, unless that may be a DICOM directory's."""
        is_reportable = scan and (get_image_suffix(Path(scan)) or not self.has_dicom)
        if is_reportable and "^" not in scan:
            return f"line {line} ({replace_unprintable(list_case_names(scan)[1])})"
        return f"line {line}"


def name_covariates(header: Sequence[str], excluded: Collection[int], rows: Rows) -> dict[str, int]:
    """Return the index of each further column that has content, by a unique heading."""
    indices: dict[str, int] = {}
    for index, heading in enumerate(header):
        if index not in excluded and any(get_cell(row, index) for row in rows.values()):
            is_usable = heading and heading not in indices
            indices[heading if is_usable else f"{heading} column {index + 1}".strip()] = index
    return indices


def parse_bsa_m2(cell: str) -> float | None:
    """Return the body surface area in `cell`, or None unless it is plausible."""
    try:
        value = float(re.sub(r"m\^?2$", "", normalize("NFKC", cell)).replace(",", "."))
    except ValueError:
        return None
    return value if MIN_BSA_M2 <= value <= MAX_BSA_M2 else None


def group_patients(
    path: Path, visits: Sequence[Visit], time_cells: Mapping[int, Sequence[str]]
) -> list[Patient]:
    """Group `visits` by patient and order them by `time_cells`, which are keyed by line."""
    conventions = list_date_conventions(cell for cells in time_cells.values() for cell in cells)
    if not conventions:
        raise UsageError(f"{path}: mixes day-first and month-first dates; write them as 2024-01-31")
    groups = defaultdict(list)
    for visit in visits:
        if not is_missing(key := normalise_cell(visit.patient)):
            groups[key].append(visit)
    patients = []
    for group in groups.values():
        cells = [time_cells[visit.line] for visit in group]
        first, *others = (order_visits(cells, convention) for convention in conventions)
        if any(other != first for other in others):
            lines = ", ".join(str(visit.line) for visit in group)
            raise UsageError(
                f"{path}: the order of lines {lines} depends on whether dates have the day or the "
                "month first; write them as 2024-01-31"
            )
        order, is_certain = first
        patients.append(Patient([group[index] for index in order], is_certain))
    return patients


def select_body(path: Path, rows: Rows, header_line: int) -> Rows:
    """Return the distinct rows below the header, unescaped and padded to its length."""
    header = rows[header_line]
    body, seen_rows = {}, {tuple(header)}
    for line, row in rows.items():
        if line > header_line and any(row[len(header) :]):
            raise UsageError(
                f"{path}: line {line} has more cells than headings; put a cell that contains the "
                "delimiter in quotation marks"
            )
        cells = tuple(unescape_cell(get_cell(row, index)) for index in range(len(header)))
        if line > header_line and cells not in seen_rows:
            body[line] = list(cells)
            seen_rows.add(cells)
    return body


def check_unique_cases(path: Path, cases_by_line: Mapping[int, str]) -> None:
    first_lines: dict[str, int] = {}
    for line, case in cases_by_line.items():
        if (first_line := first_lines.setdefault(case, line)) != line:
            raise UsageError(f"{path}: lines {first_line} and {line} both describe {case}")


def read_visits(path: Path, input_paths: Mapping[str, Path | None]) -> VisitsTable:
    """Read the table at `path`. `input_paths` has every case, with its input's path if known."""
    rows = read_rows(path, f"(?:{'|'.join(SCAN_HEADINGS)})")
    header = rows.get(header_line := find_header_line(rows), [])
    scans, patients, names, dates, areas = (
        match_headings(header, headings)
        for headings in (
            SCAN_HEADINGS,
            PATIENT_HEADINGS,
            VISIT_HEADINGS,
            DATE_HEADINGS,
            BSA_HEADINGS,
        )
    )
    if not (scans and patients and (time_indices := names + dates)):
        raise UsageError(f"{path}: needs a row with the headings scan, patient and visit")
    body, matcher = select_body(path, rows, header_line), ScanMatcher(input_paths)
    matches = {
        index: {line: case for line, row in body.items() if (case := matcher.find_case(row[index]))}
        for index in scans
    }
    scan_index = max(matches, key=lambda index: len(matches[index]))
    if not (cases_by_line := matches[scan_index]):
        raise UsageError(f"{path}: no row matches a case of the output directory; see results.csv")
    read_patients(path, rows, cases_by_line, patients)
    check_unique_cases(path, cases_by_line)

    covariates = name_covariates(header, (scan_index, patients[0], time_indices[0]), body)
    bsa_cells = {line: row[areas[0]] if areas else "" for line, row in body.items()}
    visits = [
        Visit(
            line,
            row[scan_index],
            cases_by_line.get(line),
            row[patients[0]],
            row[time_indices[0]],
            {heading: row[index] for heading, index in covariates.items()},
            parse_bsa_m2(bsa_cells[line]),
        )
        for line, row in body.items()
    ]
    diagnostics = [
        Diagnostic.from_code(Code.VISIT_UNMATCHED, row=matcher.describe_row(v.line, v.scan))
        for v in visits
        if v.case is None
    ]
    if lines := [v.line for v in visits if v.bsa_m2 is None and not is_missing(bsa_cells[v.line])]:
        limits = {"minimum_m2": MIN_BSA_M2, "maximum_m2": MAX_BSA_M2}
        diagnostics.append(Diagnostic.from_code(Code.BSA_INVALID, lines=lines, **limits))
    if unlisted := sorted(set(input_paths) - set(cases_by_line.values())):
        diagnostics.append(Diagnostic.from_code(Code.CASES_UNLISTED, cases=unlisted))
    time_cells = {line: [row[index] for index in time_indices] for line, row in body.items()}
    return VisitsTable(
        visits, group_patients(path, visits, time_cells), list(covariates), diagnostics
    )


def label_visits(patients: Sequence[Patient]) -> dict[int, str]:
    """Return, by line, the label under which each visit is summarised. Earlier ones come first.

    The label is the visit's name. If the names are dates or too many, it is the visit's rank.
    """
    ranked = [(rank, visit) for patient in patients for rank, visit in enumerate(patient.visits)]
    # A patient with more visits is more likely to have the earliest one.
    visit_counts = {visit.line: len(p.visits) for p in patients for visit in p.visits}
    ranked.sort(
        key=lambda item: (not is_baseline_name(item[1].name), -visit_counts[item[1].line], item[0])
    )
    spellings: dict[str, str] = {}
    for _, visit in sorted(ranked, key=lambda item: item[1].line):
        spellings.setdefault(normalise_cell(visit.name), visit.name or "unnamed")
    if len(spellings) <= MAX_VISIT_NAME_COUNT and not any(map(is_date, spellings)):
        return {visit.line: spellings[normalise_cell(visit.name)] for _, visit in ranked}
    ranked.sort(key=lambda item: item[0])
    return {visit.line: f"follow-up {rank}" if rank else "baseline" for rank, visit in ranked}
