"""Write a case's update to a staging directory, and then commit it whole or not at all."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import replace
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from atriumseg.analysis.options import Options, OptionValues
from atriumseg.analysis.result import Result
from atriumseg.store import record as records
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.case_files import write_case_files, write_exclusion
from atriumseg.store.environment import ANALYSIS_LIBRARIES, capture_environment
from atriumseg.store.plan import UpdatePlan
from atriumseg.store.record import add_geometry, round_measurement
from atriumseg.store.record_schema import CaseRecord
from atriumseg.store.wall_table import add_wall_fields
from atriumseg.support.errors import AtriumsegError
from atriumseg.support.files import (
    encode_text,
    find_backup_path,
    format_json,
    hash_file,
    remove_stale_partials,
    reserve_partial_path,
    write_bytes,
)
from atriumseg.support.paths import get_version


@dataclass(frozen=True)
class CaseUpdate:
    """A processed case. The fields of `provenance` are added to its record.

    The files in `retained_files` stay as they are, and those in `backup_files` are renamed and not
    deleted. `seen_hashes` and `superseded_hashes` are of the user's masks that it accounts for.
    """

    plan: UpdatePlan
    result: Result
    options: Options
    provenance: CaseRecord
    retained_files: Collection[str] = ()
    backup_files: Collection[str] = ()
    seen_hashes: Collection[str] = ()
    superseded_hashes: Collection[str] = ()

    def get_retained_files(self) -> list[str]:
        """Return `retained_files`, and the case's copy of its exclusion mask if that was used."""
        used, copy = self.plan.exclusion, self.plan.directory.exclusion
        return [
            *self.retained_files,
            *([copy.name] if used and copy and used.samefile(copy) else []),
        ]


def build_record(result: Result, update: CaseUpdate) -> CaseRecord:
    numbers = result.measurements | {"confidence": result.confidence}
    position_mm, values = result.max_uncertainty_mm, update.plan.values
    record = replace(
        CaseRecord.from_diagnostics(result.case, result.diagnostics),
        measurements={key: round_measurement(value) for key, value in numbers.items()},
        max_uncertainty_lps_mm=None if position_mm is None else np.round(position_mm, 2).tolist(),
        edge_length_mm=values.get("edge_length"),
        has_exclusion_mask="exclude" in values,
        options=values,
        atriumseg_version=get_version(),
        inference=result.inference,
        **capture_environment(ANALYSIS_LIBRARIES),
    )
    record = add_wall_fields(add_geometry(record, result.reference), result)
    return record.merge(update.provenance).replace_diagnostics(result.diagnostics)


@contextmanager
def create_staging_directory(case_directory: Path) -> Iterator[Path]:
    """Yield an empty directory. Its parent is free for the files that a commit replaces."""
    with reserve_partial_path(case_directory) as partial:
        (partial / "new").mkdir(parents=True)
        yield partial / "new"


def stage_update(staging: Path, update: CaseUpdate) -> Result:
    """Write the files of `update`. Returns its result, with any messages from the writers."""
    record = build_record(update.result, update)
    result = write_case_files(staging, update.result, update.options, record)
    retained_files = update.get_retained_files()
    if update.plan.exclusion and not set(retained_files) & set(records.EXCLUSION_NAMES):
        write_exclusion(staging, update.plan.exclusion, result.reference)
    for name in retained_files:
        (staging / name).unlink(missing_ok=True)
    return result


def check_concurrent_update(current: CaseDirectory, update: CaseUpdate) -> None:
    """Raise if another job has stored options or a mask that `update` would discard."""

    def get_state(record: CaseRecord) -> tuple[OptionValues, str | None]:
        return record.options, record.source_mask_sha256

    before = get_state(update.plan.directory.record)
    after = update.plan.values, update.provenance.source_mask_sha256
    if current.has_result and get_state(current.record) not in (before, after):
        raise AtriumsegError(f"{current.path.name}: another job changed it meanwhile; run again")


def replace_files(
    current: CaseDirectory, staging: Path, record: CaseRecord, moves: Sequence[tuple[Path, Path]]
) -> None:
    """Apply `moves`, then the record, then the staged files. An error reverts all three.

    In that order, a kill leaves a case that is seen to be incomplete, and no generated file that
    would be taken for the user's.
    """
    record_path = current.path / records.NAME
    with ExitStack() as rollback:

        def move_file(source: Path, target: Path) -> None:
            os.replace(source, target)
            rollback.callback(os.rename, target, source)

        for source, target in moves:
            move_file(source, target)
        previous = record_path.read_bytes() if record_path.exists() else None
        write_bytes(record_path, encode_text(format_json(record.to_json())))
        rollback.callback(
            lambda: write_bytes(record_path, previous) if previous else record_path.unlink()
        )
        for path in sorted(staging.iterdir()):
            move_file(path, current.path / path.name)
        rollback.pop_all()


def commit_case(
    current: CaseDirectory,
    staging: Path,
    record: CaseRecord,
    retained_files: Collection[str] = (),
    backup_files: Collection[str] = (),
    seen_hashes: Collection[str] = (),
    superseded_hashes: Collection[str] = (),
) -> None:
    """Replace the generated files of `current`, a snapshot taken under the lock, by `staging`'s.

    A user's file that has a staged name is backed up, but an unmeasured mask stays where it is.
    """
    records.check_format(current.record)
    accounted = {*seen_hashes, *superseded_hashes}
    user_hashes = current.user_mask_hashes
    unmeasured = {mask.name for mask in current.unmeasured if user_hashes[mask] not in accounted}
    generated = {
        name: value for name, value in current.record.files.items() if current.is_generated(name)
    }
    files = {name: generated[name] for name in retained_files if name in generated}
    for path in sorted(staging.iterdir()):
        content_hash = hash_file(path)
        is_identical = current.get_hash(path.name) == content_hash
        if is_identical or path.name not in unmeasured:
            files[path.name] = content_hash
        if is_identical or path.name in unmeasured:
            path.unlink()
    seen = {value for mask, value in user_hashes.items() if mask.name not in unmeasured}
    superseded = {*current.record.superseded_mask_hashes, *superseded_hashes}
    record = replace(record, files=files, seen_mask_hashes=sorted(seen))
    if superseded := (superseded & seen) - set(seen_hashes):
        record = replace(record, superseded_mask_hashes=sorted(superseded))
    if not current.path.exists():
        (staging / records.NAME).write_bytes(encode_text(format_json(record.to_json())))
        staging.rename(current.path)
        return
    remove_stale_partials(current.path)
    has_invalid_record = not current.record or current.record.is_damaged
    moves = []
    for path in sorted(current.path.iterdir()):
        is_replaced = (staging / path.name).exists()
        if path.name in generated and (is_replaced or path.name not in files):
            is_backed_up = path.name in backup_files
            moves.append(
                (path, find_backup_path(path) if is_backed_up else staging.with_name(path.name))
            )
        elif is_replaced or (path.name == records.NAME and has_invalid_record):
            moves.append((path, find_backup_path(path)))
    replace_files(current, staging, record, moves)
