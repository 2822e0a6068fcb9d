"""A batch run: name the cases, distribute their jobs, and then write the tables and the report."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from atriumseg.analysis.options import Options
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.datasets.cases import Case, build_dataset_items, match_masks
from atriumseg.datasets.fingerprint import ScanFile
from atriumseg.io.read import Spacing
from atriumseg.store.case_index import CaseIndex, RecordCache
from atriumseg.store.job import CaseJob, PredictionJob
from atriumseg.store.naming import name_scan_cases
from atriumseg.store.output_directory import Outcome, OutputDirectory
from atriumseg.store.plan import Action, ScanInput, plan_update
from atriumseg.store.record_schema import ModelIdentity
from atriumseg.store.sources import MaskCase, ReadOptions, ScanCase
from atriumseg.store.summary import write_summary
from atriumseg.support import parallel
from atriumseg.support.errors import CasesFailedError
from atriumseg.support.paths import parse_output_directory
from atriumseg.support.progress import Progress
from atriumseg.support.workers import Importer, WorkerDiedError, map_in_processes

logger = logging.getLogger(__name__)


def select_rank_items[Item](items: Sequence[Item]) -> Sequence[Item]:
    """Return this process's part of `items`, which `torchrun` divides among its ranks."""
    return items[parallel.get_rank() :: parallel.get_world_size()]


class BatchRun[AnyCase: ScanCase | MaskCase]:
    """A run of `command`. Creating one writes nothing.

    `cases` have provisional names until `name_cases` resolves them.
    """

    def __init__(
        self,
        command: str,
        output_dir: Any,
        cases: Sequence[AnyCase],
        options: Options,
        read_options: ReadOptions,
        model: ModelIdentity | None = None,
    ) -> None:
        self.command = command
        self.output_dir = output_dir
        self.cases = list(cases)
        self.options = options
        self.read_options = read_options
        self.model = model
        self.find_exclusions()  # raises a usage error before anything is written
        self.record_cache = RecordCache()
        self.outcomes: dict[str, Outcome] = {}
        self.progress = Progress(len(select_rank_items(cases)))
        self.start_time = time.monotonic()

    @cached_property
    def output(self) -> OutputDirectory:
        """Lazy, because a config's components can be built without an `output_dir`."""
        return OutputDirectory(parse_output_directory(self.output_dir), self.command, self.model)

    def find_exclusions(self) -> dict[str, Path]:
        sources = {case.name: case.source for case in self.cases}
        return match_masks(self.options.exclude, sources) if self.options.exclude else {}

    def name_cases(
        self, resolve_names: Callable[[CaseIndex, list[AnyCase]], list[AnyCase]]
    ) -> None:
        """Resolve the cases' names with `resolve_names`, under the lock."""
        with self.output.lock_for_writing("its list of inputs"):
            self.cases = resolve_names(CaseIndex(self.output.path, self.record_cache), self.cases)

    def build_jobs(self) -> list[CaseJob[AnyCase]]:
        exclusions = self.find_exclusions()
        return [
            CaseJob(case, self.options, self.read_options, exclusions.get(case.name))
            for case in self.cases
        ]

    def process_jobs[Job: CaseJob[Any]](
        self,
        task: Callable[[Job], Outcome],
        jobs: Sequence[Job],
        process_count: int,
        import_libraries: Importer = None,
    ) -> None:
        """Call `task`, which commits a case to `output`, for each of `jobs`."""
        outcomes = map_in_processes(task, jobs, process_count, import_libraries)
        with closing(outcomes):
            for job, outcome in outcomes:
                if isinstance(outcome, WorkerDiedError):
                    outcome = self.output.record_failure(job, str(outcome))
                self.log_outcome(job.case.name, outcome)

    def log_outcome(self, name: str, outcome: Outcome) -> None:
        self.outcomes[name] = outcome
        logger.info("%s %s: %s: %s", self.progress.advance(), name, *outcome)

    def finish(self) -> None:
        """Write the table and the report, and raise if a case failed."""
        ranks = parallel.gather_values(self.outcomes)
        counts = Counter(outcome.status for rank in ranks for outcome in rank.values())
        if parallel.get_rank() > 0:
            return
        with self.output.lock_for_writing("the table or the report"):
            write_summary(self.output.path, self.record_cache)
        totals = ", ".join(f"{counts[status]} {status}" for status in ("ok", "check", "failed"))
        seconds = time.monotonic() - self.start_time
        summary = f"{totals} in {seconds:.1f} s. See {self.output.path / 'report.html'}"
        if counts["failed"]:
            raise CasesFailedError(summary)
        logger.info("%s", summary)


class SegmentationRun(BatchRun[ScanCase]):
    """A run of `segment`.

    `settings` describes the components that predict the mask. A change invalidates stored results.
    `dataset_items` lists every case, until `plan_cases` reduces it in place to those to segment.
    """

    def __init__(
        self,
        output_dir: Any,
        cases: Sequence[Case],
        options: Options,
        model: ModelIdentity | None = None,
        settings: Any = None,
        spacing: Spacing = None,
        orientation: str | None = None,
    ) -> None:
        scan_cases = [ScanCase(case.name, ScanFile(case.image)) for case in cases]
        read_options = ReadOptions(spacing, orientation)
        super().__init__("segment", output_dir, scan_cases, options, read_options, model)
        self.settings = settings
        self.dataset_items = build_dataset_items(cases)
        self.planned_jobs: dict[str, PredictionJob] | None = None

    def describe_input(self, case: ScanCase) -> ScanInput:
        return ScanInput(case.scan, self.model, self.settings)

    def plan_cases(self) -> dict[str, PredictionJob]:
        """Return by case this process's jobs that need the network, and finish the others.

        Only the first call plans, and that is the run's first write to the output directory.
        """
        if self.planned_jobs is None:
            for case in self.cases:
                _ = case.scan.file_sha256  # before the lock is taken, and before the scan is read
            if self.cases:
                self.name_cases(name_scan_cases)
            self.planned_jobs = {}
            for job in select_rank_items(self.build_jobs()):
                match self.output.run_job(job, partial(self.plan_job, job)):
                    case PredictionJob() as planned:
                        self.planned_jobs[job.case.name] = planned
                    case outcome:
                        self.log_outcome(job.case.name, outcome)
            self.dataset_items[:] = [job.to_item() for job in self.planned_jobs.values()]
        return self.planned_jobs

    def plan_job(self, job: CaseJob[ScanCase]) -> PredictionJob | Outcome:
        """Return `job` with its plan, or its outcome if it can be done without the network."""
        case, settings = job.case, (job.options, job.read_options, job.exclusion)
        directory, source = self.output.open_case(case.name), self.describe_input(case)
        plan = plan_update(directory, job.build_request(), source)
        if plan.action is Action.SEGMENT:
            fingerprint = source.compute_fingerprint(plan.values)
            return PredictionJob(case, *settings, plan=plan, fingerprint=fingerprint)
        if plan.action is Action.MEASURE and (mask := directory.mask):
            stored = MaskCase(
                case.name,
                mask,
                origin=directory.record,
                is_in_place=True,
                scan=case.scan,
                image=case.source,
                series=case.series,
            )
            return self.output.add_mask(CaseJob(stored, *settings))
        return self.output.skip_case(directory, plan.reason)

    def add_prediction(self, name: str, predict: Callable[[], Segmentation]) -> None:
        """Finish the planned case `name`. An error from `predict` fails only that case."""
        self.log_outcome(name, self.output.add_prediction(self.plan_cases()[name], predict))
