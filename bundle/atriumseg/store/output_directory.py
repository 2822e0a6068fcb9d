"""Apply a case's job to an output directory, which several processes may share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.result import Result
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.datasets.discovery import resolve_parent
from atriumseg.datasets.fingerprint import hash_scan_content
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.commit import (
    CaseUpdate,
    build_record,
    check_concurrent_update,
    commit_case,
    create_staging_directory,
    stage_update,
)
from atriumseg.store.job import CaseJob, PredictionJob
from atriumseg.store.mask_update import process_mask_case
from atriumseg.store.plan import USER_MASK, Action
from atriumseg.store.record import check_format, update_record
from atriumseg.store.record_schema import EMPTY_RECORD, CaseRecord, ModelIdentity
from atriumseg.store.series_fields import select_series_fields
from atriumseg.store.sources import MaskCase
from atriumseg.support.diagnostics import Code, Diagnostic
from atriumseg.support.errors import AtriumsegError, format_error
from atriumseg.support.files import hash_file, lock_directory


class Outcome(NamedTuple):
    """What the log says about a finished job."""

    status: str
    message: str

    @classmethod
    def from_result(cls, result: Result) -> Self:
        volume_ml, body_ml = (result.measurements[key] for key in ("volume_ml", "body_volume_ml"))
        body = "" if body_ml is None else f", body {body_ml:.1f} mL"
        volume = [] if volume_ml is None else [f"{volume_ml:.1f} mL{body}."]
        return cls(result.status, " ".join([*volume, *result.messages]))


class WriteError(AtriumsegError):
    """The output directory cannot be written. Unlike a case's failure, this ends the run."""


def check_mask_is_generated(directory: CaseDirectory, staging: Path | None = None) -> None:
    """Raise if the case's mask file is the user's, unless `staging` holds an identical one."""
    check_format(directory.record)
    if not (mask := directory.user_mask):
        return
    staged = staging and staging / mask.name
    if staged and staged.is_file() and hash_file(staged) == directory.get_hash(mask.name):
        return
    if directory.record.is_damaged:
        raise AtriumsegError(directory.record.messages[0])
    raise AtriumsegError(
        f"{directory.path.name}/{mask.name}: was written by the user and will not be "
        "overwritten; choose another output directory"
    )


def find_input_hashes(job: CaseJob[Any], directory: CaseDirectory) -> list[str]:
    """Return the hashes of masks in `directory` that are inputs, and so are no corrections.

    Those are an exclusion mask, and a data set's labels if the output goes among the inputs.
    """
    source, hashes = job.case.source, directory.user_mask_hashes
    is_among_inputs = (
        isinstance(source, Path) and source.parent.resolve() == directory.path.resolve()
    )
    if is_among_inputs and not directory.record:
        return list(hashes.values())
    exclusion = job.exclusion and resolve_parent(job.exclusion)
    return [value for mask, value in hashes.items() if resolve_parent(mask) == exclusion]


@dataclass(frozen=True)
class OutputDirectory:
    """The directory `path`, as a run of `command` with the weights `model` writes it."""

    path: Path
    command: str
    model: ModelIdentity | None = None

    @contextmanager
    def convert_write_errors(self, description: str) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or "is the disk full?"
            raise WriteError(
                f"{self.path}: {description} could not be written ({cause})"
            ) from error

    @contextmanager
    def lock_for_writing(self, description: str) -> Iterator[None]:
        """Hold the lock, and convert a failure to write `description` to a `WriteError`."""
        with self.convert_write_errors(description), lock_directory(self.path):
            yield

    def open_case(self, name: str) -> CaseDirectory:
        return CaseDirectory(self.path / name)

    def run_job[Value](self, job: CaseJob[Any], work: Callable[[], Value]) -> Value | Outcome:
        """Return the value of `work`, or store its error as the failure of the case of `job`."""
        try:
            return work()
        except WriteError:
            raise
        except Exception as error:
            return self.record_failure(job, format_error(error))

    def add_mask(self, job: CaseJob[MaskCase]) -> Outcome:
        """Update a case from an existing mask."""

        def update_case() -> Outcome:
            directory = self.open_case(job.case.name)
            if not job.case.is_in_place:
                check_mask_is_generated(directory)
            return self.commit_update(job, process_mask_case(job, directory))

        return self.run_job(job, update_case)

    def add_prediction(self, job: PredictionJob, predict: Callable[[], Segmentation]) -> Outcome:
        """Update a case from the segmentation that `predict` returns."""

        def update_case() -> Outcome:
            options = Options.from_values(job.plan.values, job.options.exclude)
            result = analyse_segmentation(job.case.name, predict(), options, job.plan.exclusion)
            provenance = replace(
                EMPTY_RECORD,
                scan_sha256=hash_scan_content(result.reference),
                scan_file_sha256=job.case.scan.file_sha256,
                model=self.model,
                fingerprint=job.fingerprint,
            )
            return self.commit_update(job, CaseUpdate(job.plan, result, options, provenance))

        return self.run_job(job, update_case)

    def commit_update(self, job: CaseJob[Any], update: CaseUpdate) -> Outcome:
        """Write the files without the lock, and take it only to move them into the case."""
        name, planned = job.case.name, update.plan.directory
        with self.convert_write_errors(name), create_staging_directory(planned.path) as staging:
            result = stage_update(staging, update)
            seen_hashes = [*update.seen_hashes, *find_input_hashes(job, planned)]
            with lock_directory(self.path):
                current = self.open_case(name)
                if update.plan.action is Action.SEGMENT:
                    if current.has_result and current.is_user_edited:
                        return self.skip_case(current, USER_MASK)
                    check_mask_is_generated(current, staging)
                check_concurrent_update(current, update)
                series = select_series_fields(job.case, current.record)
                commit_case(
                    current,
                    staging,
                    build_record(result, update).merge(series),
                    update.get_retained_files(),
                    update.backup_files,
                    seen_hashes,
                    update.superseded_hashes,
                )
        return Outcome.from_result(result)

    def skip_case(self, directory: CaseDirectory, reason: str) -> Outcome:
        """Leave a case as it is, but clear a stored failure of the same command."""
        record = directory.record
        if not record.has_result:
            return Outcome("failed", " ".join(record.messages))
        failed_command = record.failed_update["command"] if record.failed_update else None
        if failed_command == self.command:
            with self.lock_for_writing(directory.path.name):
                update_record(directory.path, failed_update=None)
        has_warning = directory.unmeasured or failed_command not in (None, self.command)
        return Outcome("check" if has_warning else record.status, reason)

    def record_failure(self, job: CaseJob[Any], message: str) -> Outcome:
        """Store the failure of a case. Any earlier result stays, and its row becomes `check`."""
        name = job.case.name
        with self.lock_for_writing(name):
            directory = self.open_case(name)
            previous = directory.record
            if previous.has_result:
                failure = {"command": self.command, "message": message}
                update_record(directory.path, failed_update=failure)
            elif not (previous.files or previous.is_unsupported or directory.get_hash("view.js")):
                error = Diagnostic.from_code(Code.CASE_FAILED, reason=message)
                record = replace(
                    CaseRecord.from_diagnostics(name, [error]),
                    measurements={"volume_ml": None},
                    model=self.model,
                    options={},
                ).merge(select_series_fields(job.case, EMPTY_RECORD))
                with create_staging_directory(directory.path) as staging:
                    seen_hashes = find_input_hashes(job, directory)
                    commit_case(directory, staging, record, seen_hashes=seen_hashes)
        return Outcome("failed", message)
