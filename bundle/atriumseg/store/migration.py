"""Identify the scan of a record that was written before records stored its hash."""

import hashlib
import json
from itertools import product
from pathlib import Path

from atriumseg.datasets.fingerprint import ScanFile
from atriumseg.io.labels import align_to_grid, read_mask
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.record import update_record
from atriumseg.store.record_schema import CaseRecord
from atriumseg.store.record_upgrade import find_formats
from atriumseg.support.errors import AtriumsegError

PRECISIONS = ("auto", "float32", "bfloat16")
EDGE_LENGTHS_MM = (None, *(step_count / 20 for step_count in range(4, 201)))


def match_legacy_fingerprint(record: CaseRecord, file_sha256: str | None) -> bool | None:
    """Return whether `record` is of the file with this hash, or None if that is undecidable.

    Up to 0.3.1, the file's hash was stored only inside a hash of the run's settings, so every
    combination of settings is tried. An exclusion mask's hash is part of it, and is unknown.
    """
    if record.fingerprint is None:
        return None
    version, formats = record.atriumseg_version, set(find_formats(record.files))
    slice_settings = [[False], [True]] if version == "0.3.1" else [[]]
    for edge_length_mm, spacing, precision, every_slice, centre, seg_formats in product(
        EDGE_LENGTHS_MM,
        (None, record.spacing_mm),
        PRECISIONS,
        slice_settings,
        ("body", "image"),
        (set(), {"dicom-seg"}),
    ):
        settings = [spacing, precision, *every_slice, centre]
        outputs = sorted(formats | seg_formats), edge_length_mm, record.has_wall_map
        text = json.dumps([version, record.model, settings, outputs, (file_sha256, None)])
        if hashlib.sha256(text.encode()).hexdigest() == record.fingerprint:
            return True
    return None if record.has_wall_map else False


def has_same_grid(directory: CaseDirectory, scan: ScanFile) -> bool:
    """Return whether the case's mask, if any, fits the grid of `scan`."""
    if (image := scan.read()) is None:
        return False
    try:
        if mask := directory.mask:
            align_to_grid(read_mask(mask, 1, label_if_ambiguous=True), image)
    except AtriumsegError:
        return False
    return True


def strip_common_suffix(old: Path, new: Path) -> tuple[Path, Path]:
    """Return `old` and `new` without their common trailing components."""
    while old.name and old.name == new.name:
        old, new = old.parent, new.parent
    return old, new


def add_scan_hashes(directory: CaseDirectory, scan: ScanFile) -> None:
    """Add the hashes of `scan` to a user-edited case's record, which no prediction rewrites."""
    if not directory.record.scan_sha256 and directory.is_user_edited and scan.content_sha256:
        update_record(
            directory.path, scan_sha256=scan.content_sha256, scan_file_sha256=scan.file_sha256
        )
