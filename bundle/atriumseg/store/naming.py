"""Resolve each input of a run to a case. The caller holds the output directory's lock."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from atriumseg.datasets.cases import name_sources
from atriumseg.datasets.discovery import resolve_parent
from atriumseg.datasets.fingerprint import ScanFile
from atriumseg.io.labels import Label
from atriumseg.io.series import is_dicom_seg
from atriumseg.store import record as records
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.case_index import CaseIndex
from atriumseg.store.corrections import is_correction_of
from atriumseg.store.inputs import RESERVED_NAMES, write_inputs
from atriumseg.store.migration import (
    add_scan_hashes,
    has_same_grid,
    match_legacy_fingerprint,
    strip_common_suffix,
)
from atriumseg.store.record_schema import EMPTY_RECORD
from atriumseg.store.series_fields import add_series_fields
from atriumseg.store.sources import MaskCase, ScanCase

logger = logging.getLogger(__name__)


class CaseResolver[AnyCase: ScanCase | MaskCase]:
    """`assigned` maps the index of each resolved input to its case's name."""

    def __init__(self, case_index: CaseIndex, cases: Sequence[AnyCase]) -> None:
        self.case_index = case_index
        self.cases = cases
        self.assigned: dict[int, str] = {}
        self.available = set(self.case_index.results)
        self.input_paths = dict(self.case_index.input_paths)
        self.vacated: set[str] = set()

    def open_case(self, name: str) -> CaseDirectory:
        return CaseDirectory(self.case_index.path / name)

    def assign_names(self, choices: Callable[[AnyCase], Sequence[str]]) -> None:
        """Assign each unresolved input one of its `choices`, preferring its own name."""
        for index, case in enumerate(self.cases):
            if index not in self.assigned and (matches := choices(case)):
                self.assigned[index] = name = case.name if case.name in matches else matches[0]
                self.available.discard(name)

    def back_up(self, name: str) -> None:
        """Release `name`. Its result is moved to a backup directory, and leaves the table."""
        path = self.case_index.path / name
        record = self.case_index.records.get(name, EMPTY_RECORD)
        if record.is_unsupported:
            return
        if record.has_result or record.is_damaged:
            backup = self.open_case(name).back_up(self.input_paths)
            logger.info("%s was of another scan, so its result is now in %s.", name, backup.name)
        elif record:  # a failed case has only its record
            (path / records.NAME).unlink()
            if not any(path.iterdir()):
                path.rmdir()
        self.input_paths.pop(name, None)
        self.available.discard(name)
        self.vacated.add(name)

    def displace_cases(self) -> None:
        """Handle the cases whose input path now holds another scan. User-edited ones stay."""
        case_index, assigned = self.case_index, set(self.assigned.values())
        for index, case in enumerate(self.cases):
            scan = case.scan
            earlier = (
                case_index.find_cases_at_path(scan)
                if scan
                else case_index.by_path.get(case.input_path, [])
            )
            for name in earlier:
                if (
                    name in assigned
                    or name in self.vacated
                    or (scan and case_index.matches_scan(name, scan))
                ):
                    continue
                if (
                    scan
                    and index not in self.assigned
                    and name in case_index.results
                    and not scan.content_sha256
                ):
                    pass  # an unreadable file is not known to hold another scan
                elif name in case_index.results and self.open_case(name).is_user_edited:
                    self.input_paths[name] = None
                elif index in self.assigned or name in case_index.results:
                    self.back_up(name)
                if index not in self.assigned and self.input_paths.get(name, True) is not None:
                    self.assigned[index] = name
                    assigned.add(name)

    def name_remaining_inputs(self) -> None:
        """Give each unresolved input a name that no other case has, ignoring letter case."""
        case_index = self.case_index
        # A name with no record is another job's, or an interrupted run's, while its file is there.
        claimed = (name for name, path in self.input_paths.items() if path and path.exists())
        reserved = {
            *RESERVED_NAMES,
            *claimed,
            *(path.name for path in case_index.path.glob("*.kept*")),
            *(case_index.records.keys() - self.vacated),
            *self.assigned.values(),
        }
        folded = {name.casefold() for name in reserved}
        remaining = {
            index: case for index, case in enumerate(self.cases) if index not in self.assigned
        }
        self.assigned |= {
            n: case.name for n, case in remaining.items() if case.name.casefold() not in folded
        }
        remaining = {index: case for index, case in remaining.items() if index not in self.assigned}
        sources = [case.source for case in remaining.values()]
        reserved |= {*self.assigned.values()}
        self.assigned |= zip(remaining, name_sources(sources, reserved), strict=True)

    def resolve_cases(self) -> list[AnyCase]:
        """Resolve the remaining inputs, write `inputs.json`, and return the named cases."""
        self.displace_cases()
        self.name_remaining_inputs()
        for index, name in self.assigned.items():
            case = self.cases[index]
            is_in_place = isinstance(case, MaskCase) and case.is_in_place
            if case.scan or not (self.case_index.has_scan_identity(name) or is_in_place):
                self.input_paths[name] = case.input_path
        if self.input_paths:
            write_inputs(self.case_index.path, self.input_paths)
        cases = [replace(case, name=self.assigned[index]) for index, case in enumerate(self.cases)]
        return add_series_fields(self.case_index, cases)


def find_comoved_cases(
    case_index: CaseIndex,
    scan: ScanFile,
    moves: Collection[tuple[Path, Path]],
    among: Collection[str],
) -> list[str]:
    """Return the cases without a scan hash whose input path one of `moves` maps to `scan`."""
    old_paths = (
        old / scan.location.relative_to(new)
        for old, new in moves
        if scan.location.is_relative_to(new)
    )
    return [
        name
        for path in old_paths
        for name in case_index.by_path.get(path, [])
        if name in among and not (record := case_index.results[name]).scan_sha256
        if not path.exists() and match_legacy_fingerprint(record, scan.source_sha256) is None
        if has_same_grid(CaseDirectory(case_index.path / name), scan)
    ]


def name_scan_cases(case_index: CaseIndex, cases: Sequence[ScanCase]) -> list[ScanCase]:
    """Return `cases` with their names. A moved scan keeps its case, and never takes another's."""
    resolver = CaseResolver(case_index, cases)
    requested_names = {case.name for case in cases}

    def match_unmoved_case(case: ScanCase) -> list[str]:
        at_path = (
            name for name in case_index.find_cases_at_path(case.scan) if name in resolver.available
        )
        return [name for name in at_path if case_index.matches_scan(name, case.scan)]

    def match_moved_case(case: ScanCase) -> list[str]:
        """A copy under another name is a case of its own for as long as the original is there."""
        scan = case.scan
        matches = case_index.find_cases(scan, resolver.available)
        if same_name := [name for name in matches if case_index.get_file_name(name) == scan.name]:
            return same_name
        for name in (name for name in matches if case_index.find_scan(name) is None):
            # Where files have swapped names, results that can be made again follow the new ones.
            if resolver.open_case(name).is_user_edited or not (
                name in requested_names or case_index.find_cases_at_path(scan)
            ):
                logger.info("%s keeps its case, %s.", scan.name, name)
                return [name]
            resolver.back_up(name)
        return []

    resolver.assign_names(match_unmoved_case)
    resolver.assign_names(match_moved_case)
    moves = {
        strip_common_suffix(before, cases[index].input_path)
        for index, name in resolver.assigned.items()
        if (before := case_index.input_paths.get(name)) and not before.exists()
    }
    resolver.assign_names(
        lambda case: find_comoved_cases(case_index, case.scan, moves, resolver.available)
    )
    for index, name in resolver.assigned.items():
        add_scan_hashes(resolver.open_case(name), cases[index].scan)
    return resolver.resolve_cases()


def name_mask_cases(
    case_index: CaseIndex, cases: Sequence[MaskCase], label: Label
) -> list[MaskCase]:
    """Return `cases` with their names. A mask joins only a case that is of the same scan."""
    resolver = CaseResolver(case_index, cases)

    def is_available_for(name: str, case: MaskCase) -> bool:
        """Two masks of one scan under different names, such as two raters', are two cases."""
        record = case_index.results[name]
        return (
            record.source_mask_sha256 is None
            or (
                case.name in (name, case_index.get_file_name(name))
                and not is_dicom_seg(case.mask)  # every SEG of a series has its name
            )
            or record.source_name_sha256 == records.hash_mask_name(case.mask)
        )

    def match_by_scan(case: MaskCase) -> list[str]:
        if case.scan:
            matches = case_index.find_cases(case.scan, resolver.available)
        else:
            matches = case_index.by_hash.get(case.origin.scan_sha256, [])
        return [
            name for name in matches if name in resolver.available and is_available_for(name, case)
        ]

    def match_by_mask(case: MaskCase) -> list[str]:
        """Return the candidates for a mask or a case whose scan is unknown."""
        mask, has_scan_identity = case.mask, case.scan or case.origin.scan_sha256
        at_path = case_index.by_path.get(resolve_parent(mask), [])
        same_name = case_index.by_mask_name.get(records.hash_mask_name(mask), [])
        choices = [
            name
            for name in dict.fromkeys([*at_path, case.name, *same_name])
            if name in resolver.available
            and not (has_scan_identity and case_index.has_scan_identity(name))
        ]
        verified = [
            n
            for n in choices
            if n in at_path or is_correction_of(mask, label, resolver.open_case(n))
        ]
        # An unverified mask of the same name conflicts with a stored correction, and then fails.
        return verified or [
            n for n in choices if n == case.name and resolver.open_case(n).user_mask
        ]

    def match_by_directory(case: MaskCase) -> list[str]:
        return [case.mask.absolute().parent.resolve().name] if case.is_in_place else []

    resolver.assign_names(match_by_directory)
    resolver.assign_names(match_by_scan)
    resolver.assign_names(match_by_mask)
    return resolver.resolve_cases()
