"""`review.csv`: the user's verdicts and notes. It is only ever read."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

from atriumseg.io.names import abbreviate_names
from atriumseg.report.review_format import HEADINGS, NAME, NO_MASK, VERDICTS
from atriumseg.support.errors import AtriumsegError, UsageError, format_error
from atriumseg.support.files import copy_to_backup, unescape_cell
from atriumseg.support.tables import Rows, match_columns, read_rows

logger = logging.getLogger(__name__)
# The names that browsers and file managers give a second review.csv, such as `review (1).csv`.
COPY_NAME_PATTERN = re.compile(r"review([ _-]*(\(\d+\)|\d++|copy))*\.csv", re.IGNORECASE)
NO_CASE = "names no case of this directory"
NO_VERDICT = "the verdict is neither accept nor reject"
REPEATED = "a case is given again with something else, so it is left without a verdict"
UNSPLIT = "the cells are not under their headings; in a spreadsheet, open it as comma-separated"
OVERLONG = "there are more cells than headings; put the note in quotation marks"


@dataclass(frozen=True)
class ReviewEntry:
    """`mask` is the identity of the mask that the verdict was on, if the table says."""

    verdict: str = ""
    note: str = ""
    mask: str = ""


@dataclass(frozen=True)
class Review:
    """`entries` are by case. `is_lossless` is true if they hold all of the table's content.

    `listed_cases` have a row, which may be empty. `modified_ms` is the file's Unix time.
    """

    entries: dict[str, ReviewEntry] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    is_lossless: bool = True
    listed_cases: frozenset[str] = frozenset()
    modified_ms: float = 0


def fold_case_name(name: str) -> str:
    """Normalise `name`. Spreadsheets drop leading zeros, and macOS decomposes accents."""
    return re.sub(r"^0+(?=\d+$)", "", normalize("NFC", name).casefold().strip())


class CaseMatcher:
    """Matches a row to a case by name, or by mask if a spreadsheet changed the name to a date."""

    def __init__(self, masks: Mapping[str, str], names: Iterable[str]) -> None:
        """`masks` has each case's mask identity, and `names` are the table's case names."""
        self.masks = masks
        self.by_name: dict[str, list[str]] = defaultdict(list)
        self.by_mask: dict[str, list[str]] = defaultdict(list)
        listed_names = set(map(fold_case_name, names))
        for case, mask in masks.items():
            self.by_name[fold_case_name(case)].append(case)
            if fold_case_name(case) not in listed_names and mask != NO_MASK:
                self.by_mask[mask].append(case)

    def find_case(self, name: str, mask: str) -> str | None:
        matches = self.by_name.get(fold_case_name(name)) or self.by_mask.get(mask, [])
        matches = [case for case in matches if self.masks[case] == mask] or matches
        matches = [case for case in matches if case == name] or matches
        return matches[0] if len(matches) == 1 else None


def find_header(rows: Rows, file_name: str) -> tuple[int, dict[str, int]]:
    """Return the header's line number, which may follow a title, and its known columns."""
    for line, row in rows.items():
        matches = {key: match_columns(row, heading) for key, heading in HEADINGS.items()}
        if matches["case"] and matches["verdict"]:
            if duplicates := [key for key, indices in matches.items() if len(indices) > 1]:
                raise UsageError(
                    f"{file_name}: has two columns headed {duplicates[0]}; keep one of them"
                )
            return line, {key: indices[0] for key, indices in matches.items() if indices}
    raise UsageError(f"{file_name}: needs a row with the headings case, verdict and note")


def get_cells(row: Sequence[str], columns: Mapping[str, int]) -> list[str]:
    """Return the cells of `row` in the order of `HEADINGS`, with "" for absent ones."""
    cells = {key: unescape_cell(row[index]) for key, index in columns.items() if index < len(row)}
    return [cells.get(key, "") for key in HEADINGS]


def merge_entries(entries: Sequence[ReviewEntry]) -> ReviewEntry:
    """Return the only entry, or for conflicting `entries` all their notes and no verdict."""
    notes = dict.fromkeys(entry.note for entry in entries if entry.note)
    return entries[0] if len(entries) == 1 else ReviewEntry(note="\n".join(notes))


def parse_review(rows: Rows, masks: Mapping[str, str], file_name: str) -> Review:
    """Parse `rows`. Problems cite line numbers, since a cell may identify a patient."""
    header_line, columns = find_header(rows, file_name)
    body = {
        n: get_cells(row, columns)
        for n, row in rows.items()
        if n > header_line and row != rows[header_line]
    }
    cases = CaseMatcher(masks, (name for name, *_ in body.values()))
    case_entries: dict[str, list[ReviewEntry]] = defaultdict(list)
    lines, listed_cases = defaultdict(list), set()
    for line, (name, verdict_text, note, mask) in body.items():
        if any(rows[line][len(rows[header_line]) :]):
            lines[OVERLONG].append(line)
        case = cases.find_case(name, mask.lower())
        if re.search(r"\W", mask) or (case is None and len(rows[line]) == 1):
            lines[UNSPLIT].append(line)
            continue
        if case is not None:
            listed_cases.add(case)
        if not (verdict_text or note):
            continue
        if case is None:
            lines[NO_CASE].append(line)
            continue
        if (verdict := VERDICTS.get(verdict_text.lower().rstrip("."))) is None:
            lines[NO_VERDICT].append(line)
        entry = ReviewEntry(verdict, note, mask.lower()) if verdict else ReviewEntry(note=note)
        if entry not in case_entries[case]:
            if case_entries[case]:
                lines[REPEATED].append(line)
            case_entries[case].append(entry)
    entries = {case: merge_entries(matches) for case, matches in case_entries.items()}
    problems = [
        f"{file_name}, line {abbreviate_names(list(map(str, line_numbers)))}: {problem}."
        for problem, line_numbers in lines.items()
    ]
    used_columns = {index for row in rows.values() for index, cell in enumerate(row) if cell}
    is_lossless = (
        not problems and header_line == min(rows) and used_columns <= set(columns.values())
    )
    return Review(entries, problems, is_lossless, frozenset(listed_cases))


def read_review_file(path: Path, masks: Mapping[str, str]) -> Review:
    """Read the review table at `path`. A read error becomes a problem."""
    try:
        modified_ms = path.stat().st_mtime_ns / 1e6
        rows = read_rows(path, "verdict")
        review = parse_review(rows, masks, path.name) if rows else Review()
    except OSError as error:
        return Review(problems=[f"{path.name}: can't be read ({error.strerror})."])
    except AtriumsegError as error:
        cause = format_error(error).replace(str(path), path.name)
        review = Review(problems=[f"{cause}. No verdict was read from it."], is_lossless=False)
    return replace(review, modified_ms=modified_ms)


def find_review_files(output_dir: Path) -> list[Path]:
    """Return `review.csv` if it exists, followed by its renamed copies from newest to oldest."""
    paths = [p for p in output_dir.iterdir() if COPY_NAME_PATTERN.fullmatch(p.name) and p.is_file()]
    return sorted(paths, key=lambda path: (path.name != NAME, -path.stat().st_mtime_ns))


def check_copy(path: Path, review: Review, masks: Mapping[str, str]) -> list[str]:
    """Return a problem if the unused table at `path` differs from `review`."""
    copy = read_review_file(path, masks)
    differs = any(copy.entries.get(case) != review.entries.get(case) for case in copy.listed_cases)
    if not (differs or copy.problems):
        return []
    advice = f"Load it in the report, rename it to {NAME}, or delete it."
    return [f"{path.name}: has other entries, and was not used. {advice}"]


def read_review(output_dir: Path, masks: Mapping[str, str]) -> Review:
    """Read `review.csv`, or else its newest renamed copy. `masks` has each case's identity.

    The report's export may replace the file, so it is backed up if it has additional content.
    """
    if not (paths := find_review_files(output_dir)):
        return Review()
    path, *copies = paths
    review = read_review_file(path, masks)
    problems = [*review.problems, *(p for copy in copies for p in check_copy(copy, review, masks))]
    if not (output_dir / NAME).is_file():
        problems.append(f"{path.name}: was read because there is no {NAME}. Rename it to that.")
    for problem in problems:
        logger.warning("%s", problem)
    if not review.is_lossless and (backup := copy_to_backup(path)):
        logger.info(
            "%s holds more than the report shows, so %s is a copy of it.", path.name, backup.name
        )
    return replace(review, problems=problems)
