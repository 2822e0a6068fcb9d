"""Find the scan that each of a user's masks was drawn on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from atriumseg.datasets.cases import find_adjacent_scans, find_scans, match_scans
from atriumseg.datasets.fingerprint import ScanFile
from atriumseg.io import names
from atriumseg.io.read import format_image, format_source
from atriumseg.store.case_index import CaseIndex
from atriumseg.store.corrections import get_naming_path
from atriumseg.store.record import read_record
from atriumseg.store.sources import MaskCase
from atriumseg.support.errors import AtriumsegError, UsageError


def find_case_mask_scans(
    case_index: CaseIndex, name: str, given: Sequence[ScanFile], same_name: ScanFile | None
) -> tuple[ScanFile | None, ScanFile | None]:
    """Return the scan of the case `name`, and the one to display: it or a filtered copy."""
    original = case_index.find_scan(name)
    if not given:
        return original, original
    if matching := next(
        (s for s in filter(None, (same_name, *given)) if case_index.matches_scan(name, s)), None
    ):
        return matching, matching
    if original is None and not case_index.results[name].scan_sha256:
        return same_name, same_name  # the record has no hash to verify it with
    if same_name and not (original and same_name.is_copy_of(original)):
        raise AtriumsegError(f"was made from another scan than {format_image(same_name.source)}")
    return original, same_name


def find_label_scans(
    adjacent: Path | None, given: ScanFile | None
) -> tuple[ScanFile | None, ScanFile | None]:
    """Return the original and displayed scans of a label. `adjacent` only identifies the scan."""
    original = ScanFile(adjacent) if adjacent else None
    if given and not (
        original and original.location != given.location and given.is_copy_of(original)
    ):
        original = given
    return original, given


def build_mask_cases(masks: Mapping[str, Path], image: Any, output_dir: Path) -> list[MaskCase]:
    """Return a case for each of `masks`, with its scan if that is under `image` or is known."""
    load_index, adjacent = cache(CaseIndex), find_adjacent_scans(masks)
    sources = [] if image is None else find_scans(image, [output_dir], series="all")
    given = {id(source): ScanFile(source) for source in sources}
    matches = match_scans(sources, {name: get_naming_path(mask) for name, mask in masks.items()})

    def find_scan_pair(case: MaskCase, directory: Path) -> tuple[ScanFile | None, ScanFile | None]:
        same_name = given.get(id(matches.get(case.name)))
        if case.origin:
            case_index, name = load_index(directory.parent), directory.name
            if case_index.has_scan_identity(name):
                return find_case_mask_scans(case_index, name, [*given.values()], same_name)
            if not given and (unverified := case_index.find_unverified_scan(name)):
                return unverified, unverified
        return find_label_scans(adjacent.get(case.name), same_name)

    def build_case(name: str, mask: Path) -> MaskCase:
        origin = read_record(directory := mask.absolute().parent.resolve())
        is_in_place = directory.parent == output_dir.resolve() and (
            bool(origin) or directory.name == name
        )
        case = MaskCase(name, mask, origin=origin, is_in_place=is_in_place)
        try:
            original, displayed = find_scan_pair(case, directory)
            if given and displayed is None:
                raise AtriumsegError(f"no scan under --image is its own, or is named {name}")
        except AtriumsegError as error:
            return replace(case, scan_error=AtriumsegError(f"{format_source(mask)}: {error}"))
        return replace(case, scan=original, image=displayed.source if displayed else None)

    cases = [build_case(name, mask) for name, mask in masks.items()]
    directories = Counter(case.mask.absolute().parent for case in cases if case.is_in_place)
    if duplicates := [directory.name for directory, count in directories.items() if count > 1]:
        raise UsageError(
            f"{names.abbreviate_names(duplicates)}: a case has one mask, and several were given"
        )
    return cases
