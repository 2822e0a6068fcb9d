"""Segment a run's cases, in the Ignite engine or as whole cases in several processes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from atriumseg.analysis.segmentation import Segmentation
from atriumseg.inference.evaluator import CaseEvaluator
from atriumseg.inference.pipeline import build_segmentation, load_case, predict_mask
from atriumseg.store.job import PredictionJob
from atriumseg.store.output_directory import Outcome, OutputDirectory
from atriumseg.store.runs import SegmentationRun
from atriumseg.support.memory import reuse_freed_memory
from atriumseg.support.startup import import_monai
from atriumseg.support.workers import choose_job_count, count_threads_per_job

# A worker's import of torch and MONAI takes as long as several scans.
MIN_SCANS_PER_JOB = 10


@dataclass(frozen=True)
class SegmentationTask:
    """Takes one case from its scan to its files. Unlike the engine, it can be pickled."""

    output: OutputDirectory
    preprocessing: Any
    network: torch.nn.Module
    inferer: Any
    postprocessing: Any

    def predict_case(self, job: PredictionJob) -> Segmentation:
        case = load_case(job.to_item(), self.preprocessing)
        return build_segmentation(
            predict_mask(case, self.network, self.inferer, self.postprocessing)
        )

    def __call__(self, job: PredictionJob) -> Outcome:
        return self.output.add_prediction(job, partial(self.predict_case, job))


def segment_cases(evaluator: CaseEvaluator, run: SegmentationRun, jobs: int | str) -> None:
    """Plan and process the cases of `run`. With several `jobs`, the engine's handlers don't run."""
    if jobs == "auto" and torch.device(evaluator.state.device or "cpu").type != "cpu":
        jobs = 1
    planned = list(run.plan_cases().values())
    job_count = choose_job_count(jobs, len(planned), MIN_SCANS_PER_JOB)
    if job_count == 1:
        return evaluator.run()
    components = evaluator.dataset.transform, evaluator.network, evaluator.inferer
    task = SegmentationTask(run.output, *components, evaluator.postprocessing)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(count_threads_per_job(job_count))
    reuse_freed_memory()
    try:
        run.process_jobs(task, planned, job_count, import_monai)
    finally:
        torch.set_num_threads(thread_count)
