"""A DICOM case's acquisition tags and pseudonymous keys, as its record stores them.

The keys are HMACs under a random secret that each output directory has. Without that secret, a
guessed identifier cannot be tested against a key.
"""

import hmac
import json
import logging
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from atriumseg.io.acquisition import Acquisition
from atriumseg.io.series import Series
from atriumseg.store.case_index import CaseIndex
from atriumseg.store.inputs import SECRET_NAME
from atriumseg.store.record import update_record
from atriumseg.store.record_schema import EMPTY_RECORD, CaseRecord
from atriumseg.store.sources import MaskCase, ScanCase
from atriumseg.support.files import move_to_backup, write_text

logger = logging.getLogger(__name__)
TAG_KEYS = ("series_number", "image_type", "acquisition_type", "echo_time_ms", "trigger_time_ms")
SERIES_KEYS = (*TAG_KEYS, "patient_key", "study_key")
SECRET_NOTICE = (
    "The secret of patient_key and study_key. With it, a guessed patient ID can be confirmed.\n"
    "Keep it for later runs, and leave it out when you share this directory.\n"
)
SECRET_BYTES, KEY_DIGITS = 32, 16
# What anonymisers write for every patient.
PLACEHOLDER = re.compile(r"[\W_]*(anon(ym(ous|i[sz]ed))?|unknown|none|removed|0+|x+)?[\W_]*")


def load_secret(case_index: CaseIndex) -> bytes:
    """Return the output directory's secret, creating it if needed. The caller holds the lock."""
    path = case_index.path / SECRET_NAME
    if path.exists():
        if match := re.search(rb"\b[0-9a-f]{%d}\b" % (2 * SECRET_BYTES), path.read_bytes()):
            return bytes.fromhex(match[0].decode())
        move_to_backup(path)
    if any(r.patient_key or r.study_key for r in case_index.records.values()):
        logger.warning(
            "%s is missing or damaged, so patient_key and study_key change. Earlier cases get the "
            "new keys when their scans are given again.",
            SECRET_NAME,
        )
    secret = secrets.token_bytes(SECRET_BYTES)
    write_text(path, f"{SECRET_NOTICE}{secret.hex()}\n")
    return secret


def compute_key(secret: bytes, kind: str, identifiers: Sequence[str]) -> str:
    """Return a key such as patient_0123456789abcdef, which no spreadsheet takes for a number."""
    digest = hmac.digest(secret, json.dumps([kind, *identifiers]).encode(), "sha256")
    return f"{kind}_{digest.hex()[:KEY_DIGITS]}"


def build_series_fields(acquisition: Acquisition, secret: bytes) -> CaseRecord:
    """Return a record with those of SERIES_KEYS that the tags of `acquisition` give."""
    patient_id, name, birth_date = (text.casefold() for text in acquisition.patient)
    patient = [patient_id, " ".join(name.replace("^", " ").split()), birth_date]
    has_patient = not all(PLACEHOLDER.fullmatch(text) for text in (patient_id, name))
    study_uid, date, time = acquisition.study
    study = [*patient, study_uid, date, "" if study_uid else time]
    values = (
        acquisition.series_number,
        "\\".join(acquisition.image_type) or None,
        acquisition.acquisition_type,
        acquisition.echo_time_ms,
        acquisition.trigger_time_ms,
        compute_key(secret, "patient", patient) if has_patient else None,
        compute_key(secret, "study", study) if study_uid or (has_patient and date) else None,
    )
    pairs = zip(SERIES_KEYS, values, strict=True)
    return EMPTY_RECORD.model_copy(update={k: value for k, value in pairs if value is not None})


def select_series_fields(case: ScanCase | MaskCase, stored: CaseRecord) -> CaseRecord:
    """Return the fields of the case's series if that was found, or else the `stored` ones.

    The record beside a mask gives only the tags, since its keys are under another secret.
    """
    origin = case.origin if isinstance(case, MaskCase) else EMPTY_RECORD
    return case.series or origin.select_fields(TAG_KEYS).merge(stored, SERIES_KEYS)


def add_series_fields[AnyCase: ScanCase | MaskCase](
    case_index: CaseIndex, cases: Sequence[AnyCase]
) -> list[AnyCase]:
    """Return `cases` with their `series`, and update the results that lack its fields.

    A result that is skipped is otherwise never written again. The caller holds the lock.
    """
    secret, updated_cases = b"", []
    for case in cases:
        scan, series = case.scan, EMPTY_RECORD
        if scan and isinstance(scan.source, Series):
            secret = secret or load_secret(case_index)
            with suppress(OSError):  # the case fails when its series is read
                series = build_series_fields(scan.source.acquisition, secret)
            record = case_index.results.get(case.name)
            is_outdated = record and series and record.select_fields(SERIES_KEYS) != series
            if is_outdated and case_index.matches_scan(case.name, scan):
                values = {key: getattr(series, key) for key in SERIES_KEYS}
                update_record(case_index.path / case.name, **values)
        updated_cases.append(replace(case, series=series))
    return updated_cases
