"""Read and update a case's `result.json`, and apply the geometry that it stores."""

import copy
import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from atriumseg.io.axes import override_orientation
from atriumseg.io.names import build_case_name
from atriumseg.io.read import Spacing, correct_spacing
from atriumseg.io.scan import Volume
from atriumseg.store.inputs import read_inputs
from atriumseg.store.record_schema import (
    EMPTY_RECORD,
    FIELD_KEYS,
    FORMAT,
    CaseRecord,
    InvalidRecordError,
    find_invalid_keys,
)
from atriumseg.store.record_upgrade import infer_options, upgrade_record
from atriumseg.support.diagnostics import Code, Diagnostic, join_messages
from atriumseg.support.errors import AtriumsegError, UsageError
from atriumseg.support.files import read_json, write_json

NAME = "result.json"
EXCLUSION_NAMES = ("exclusion_mask.nrrd", "exclusion_mask.nii.gz")
RECOVERED_KEYS = (
    *("files", "masks_seen", "masks_superseded", "source_mask_sha256", "source_name_sha256"),
    *("scan_sha256", "scan_file_sha256", "model", "corrected_model", "users_parts", "settled"),
    *("header_overruled", "true_affine_lps", "header_affine_lps", "header_unit_mm"),
    "inference",
)


def round_measurement(value: float | None) -> float | None:
    """Round `value` to seven significant digits."""
    return value and float(f"{value:.7g}")


def check_format(record: CaseRecord) -> None:
    """Raise if `record` stands for a file whose format is later than `FORMAT`."""
    if record.is_unsupported:
        raise AtriumsegError(join_messages(record.diagnostics))


def hash_mask_name(mask: Path) -> str:
    """Return the hash of the case name of `mask`, since that name may identify a patient."""
    return hashlib.sha256(build_case_name(mask).encode()).hexdigest()


def recover_record(content: Mapping[str, Any], directory: Path) -> CaseRecord:
    """Return a failed record with the valid fields of `content`, but without its results."""
    invalid_keys = find_invalid_keys(content)
    valid = {key: value for key, value in content.items() if key not in invalid_keys}
    file_names = os.listdir(directory)
    if any(name in file_names for name in EXCLUSION_NAMES):
        valid["exclusion_mask"] = True
    options = valid.get("options") or infer_options({"messages": []} | valid, file_names)
    failed = CaseRecord.from_diagnostics(
        directory.name, [Diagnostic.from_code(Code.RECORD_DAMAGED)]
    )
    recovered = {key: valid[key] for key in RECOVERED_KEYS if key in valid}
    return copy.replace(CaseRecord.from_json(recovered | failed.to_json()), options=options)


def parse_record(content: dict[str, Any], directory: Path) -> CaseRecord:
    """Return `content` in the current format, with its messages in the current wording."""
    record = CaseRecord.from_json(content)
    if (upgraded := upgrade_record(content, directory)) is not content:
        record = CaseRecord.from_json(upgraded)
    return record.replace_diagnostics(record.diagnostics)


def read_record(directory: Path) -> CaseRecord:
    """Return the validated and upgraded record, or `EMPTY_RECORD` if `directory` holds no case.

    If the file of a case is invalid or missing, the record `is_damaged`. If it has a later format,
    the record `is_unsupported`, and nothing else is read from it. Neither has a result.
    """
    if content := read_json(directory / NAME):
        try:
            with suppress(InvalidRecordError):
                return parse_record(content, directory)
        except UsageError:  # from a stored value that is out of range
            content = {}
    has_results = (directory / "view.js").is_file() and (directory / "surface.vtk").is_file()
    is_case = has_results or (
        (directory / NAME).is_file() and directory.name in read_inputs(directory.parent)
    )
    stored_format = content.get("format")
    if type(stored_format) is int and stored_format > FORMAT and (is_case or "case" in content):
        error = Diagnostic.from_code(
            Code.RECORD_UNSUPPORTED, format=stored_format, max_format=FORMAT
        )
        return copy.replace(CaseRecord.from_diagnostics(directory.name, [error]), options={})
    return recover_record(content, directory) if is_case else EMPTY_RECORD


def update_record(directory: Path, **changes: Any) -> None:
    """Set fields in a case's valid `result.json`, without upgrading it. None removes a field."""
    keys = {FIELD_KEYS[name]: value for name, value in changes.items()}
    content = read_json(directory / NAME) | keys
    removed_keys = {key for key, value in keys.items() if value is None}
    write_json(directory / NAME, {k: v for k, v in content.items() if k not in removed_keys})


def add_geometry(record: CaseRecord, volume: Volume) -> CaseRecord:
    """Return `record` with the corrected and the header geometry of `volume`."""
    return copy.replace(
        record,
        spacing_mm=volume.spacing_mm.round(6).tolist(),
        is_header_overridden=not np.allclose(volume.affine, volume.header_affine, atol=1e-4),
        true_affine_lps=volume.affine.tolist(),
        header_affine_lps=volume.header_affine.tolist(),
        header_unit_mm=volume.unit_mm,
        confirmed=sorted(volume.confirmed),
    )


def apply_recorded_correction(record: CaseRecord, header_affine: np.ndarray) -> np.ndarray:
    """Return the true affine. The correction is in world coordinates, so any axis order works."""
    true, header = np.array(record.true_affine_lps), np.array(record.header_affine_lps)
    return np.asarray(true @ np.linalg.inv(header) @ header_affine)


def apply_recorded_geometry[V: Volume](
    volume: V, record: CaseRecord, spacing_mm: Spacing = None, orientation: str | None = None
) -> V:
    """Return `volume` with the given geometry, or else that of `record`, or else its header's."""
    check_format(record)
    volume = replace(volume, confirmed=frozenset(record.confirmed))
    if record.is_header_overridden:
        affine = apply_recorded_correction(record, volume.header_affine)
        unit_mm = record.header_unit_mm or volume.unit_mm
        volume = replace(volume, affine=affine, unit_mm=unit_mm, has_spacing=True)
        if spacing_mm is None:
            diagnostic = Diagnostic.from_code(Code.RECORDED_GEOMETRY, spacing_mm=volume.spacing_mm)
            volume = volume.add_diagnostic(diagnostic)
    return override_orientation(correct_spacing(volume, spacing_mm), orientation)
