"""Each case's verdict, and whether its mask is still the one that was reviewed."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from atriumseg.geometry.image import Image, compute_bounding_box
from atriumseg.io.labels import read_mask
from atriumseg.io.write import MASK_NAMES
from atriumseg.report.mask_hash import hash_mask, read_mask_hash
from atriumseg.report.review_format import NO_MASK, REPLACED_MASK
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.case_summary import CaseSummary
from atriumseg.store.review import Review, ReviewEntry, read_review
from atriumseg.support.errors import AtriumsegError


def identify_measured_mask(directory: Path, case: CaseSummary) -> str:
    """Return the identity of the mask that `case` describes and the report shows."""
    if not case.record.has_result:
        return NO_MASK
    if identity := read_mask_hash(directory / "view.js"):
        return identity
    if case.is_edited:
        return REPLACED_MASK
    try:
        path = CaseDirectory(directory).mask or directory
        mask = read_mask(path, case.record.source_label, label_if_ambiguous=True)
    except AtriumsegError:
        return NO_MASK
    if not mask.array.any():
        return NO_MASK
    return hash_mask(Image(mask.array, mask.header_affine).crop(compute_bounding_box(mask.array)))


def get_mask_time_ms(directory: Path) -> float:
    """Return the Unix time at which the mask in `directory` was modified, or 0 if it has none."""
    times_ms = [0.0]
    for name in MASK_NAMES:
        with suppress(OSError):
            times_ms.append(os.stat(os.path.join(directory, name)).st_mtime_ns / 1e6)
    return max(times_ms)


def add_verdicts(
    output_dir: Path, cases: Sequence[CaseSummary]
) -> tuple[list[CaseSummary], Review]:
    """Return `cases` with their masks' identities and their reviews, and the parsed table.

    A verdict with no identity applies to a mask that is older than the table.
    """
    directories = {case.record.case: output_dir / case.record.case for case in cases}
    hashes = {c.record.case: identify_measured_mask(directories[c.record.case], c) for c in cases}
    table = read_review(output_dir, hashes)
    reviewed = []
    for case in cases:
        name = case.record.case
        mask_hash, mask_time_ms = hashes[name], get_mask_time_ms(directories[name])
        entry = table.entries.get(name, ReviewEntry()) if name in table.listed_cases else None
        if entry and entry.verdict and not entry.mask:
            is_replaced = mask_time_ms > table.modified_ms
            entry = replace(entry, mask=REPLACED_MASK if is_replaced else mask_hash)
        reviewed.append(
            CaseSummary(
                case.record, case.is_edited, mask_hash, mask_time_ms, entry, table.modified_ms
            )
        )
    return reviewed, table
