"""The `surface` command: the outputs of `segment`, from a user's masks."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import WALL_MAP_NEEDS_SCAN
from atriumseg.datasets.cases import build_no_inputs_error
from atriumseg.io.labels import Label
from atriumseg.io.read import Spacing
from atriumseg.store.case_index import CaseIndex
from atriumseg.store.corrections import find_masks
from atriumseg.store.inputs import RESERVED_NAMES
from atriumseg.store.mask_scans import build_mask_cases
from atriumseg.store.naming import name_mask_cases
from atriumseg.store.runs import BatchRun
from atriumseg.store.sources import MaskCase, ReadOptions
from atriumseg.support.errors import UsageError
from atriumseg.support.memory import release_free_memory, reuse_freed_memory
from atriumseg.support.paths import parse_input_paths, parse_output_directory
from atriumseg.support.workers import choose_job_count

MIN_MASKS_PER_JOB = 4


def process_masks(
    masks: Any,
    output_dir: Any,
    options: Options,
    image: Any = None,
    spacing: Spacing = None,
    orientation: str | None = None,
    label: Label = None,
    jobs: int | str = 1,
) -> None:
    """Process `masks` into `output_dir`. `image` is their scan, or a directory of scans."""
    read_options = ReadOptions.from_arguments(spacing, orientation, label)
    reuse_freed_memory()
    add_masks(masks, output_dir, options, image, read_options, jobs).finish()
    release_free_memory()


def add_masks(
    masks: Any,
    output_dir: Any,
    options: Options,
    image: Any,
    read_options: ReadOptions,
    jobs: int | str = 1,
) -> BatchRun[MaskCase]:
    """Commit the cases of `masks`, and return the run, which has yet to write the tables."""
    inputs, output_dir = parse_input_paths("masks", masks), parse_output_directory(output_dir)
    mask_paths = find_masks(inputs, excluded=[output_dir], reserved=RESERVED_NAMES)
    if not mask_paths:
        raise build_no_inputs_error(inputs, "masks")
    cases = build_mask_cases(mask_paths, image, output_dir)
    if options.wall_map and image is None and not all(case.image for case in cases):
        raise UsageError(WALL_MAP_NEEDS_SCAN)
    process_count = choose_job_count(jobs, len(cases), MIN_MASKS_PER_JOB)
    run = BatchRun("surface", output_dir, cases, options, read_options)
    run.name_cases(partial(name_mask_cases, label=read_options.label))
    load_index = cache(partial(CaseIndex, output_dir))

    def add_stored_scan(case: MaskCase) -> MaskCase:
        """A mask that has joined an existing case is displayed on that case's scan."""
        is_missing = not (case.image or case.scan_error) and (output_dir / case.name).is_dir()
        scan = load_index().find_scan(case.name) if is_missing else None
        return replace(case, image=scan.source) if scan else case

    run.cases = list(map(add_stored_scan, run.cases))
    run.process_jobs(run.output.add_mask, run.build_jobs(), process_count)
    return run
