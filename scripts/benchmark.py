"""Time atriumseg beside nnU-Net: python scripts/benchmark.py DATA NNUNET_PYTHON

DATA is a directory of labelled 640 × 640 × 88 NRRD scans, and NNUNET_PYTHON belongs to an
environment that has nnunetv2. Run it on an idle Linux machine.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from benchmarking import (
    ATRIUMSEG,
    BUNDLE,
    OPTIONS,
    Cost,
    make_cohort,
    measure_command,
    measure_seconds,
    print_row,
    run_peer,
)
from entry_point import run_main
from torch.utils.flop_counter import FlopCounterMode

import atriumseg
from atriumseg.app.api import get_model
from atriumseg.datasets.cases import LabelledCase, build_dataset_items, find_labelled_cases
from atriumseg.evaluation.evaluate import score_case
from atriumseg.evaluation.study import Study
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.inference.predictor import Predictor
from atriumseg.inference.preprocessing import LoadScand
from atriumseg.io.itk import write_nrrd
from atriumseg.io.read import read_scan
from atriumseg.support.hardware import autocast

LARGE_BATCH_SIZE, SMALL_BATCH_SIZE = 100, 20
CROP_MARGIN_VOXELS = 25
COHORT_SIZE, ADDED_CASE_COUNT = 2000, 5
IMPORT_SCRIPT = (
    "from atriumseg.support.startup import import_monai; import_monai();"
    "import atriumseg.inference.inferer, atriumseg.inference.jobs"
)


def measure_median_seconds(function: Callable[[], Any], repeat_count: int = 3) -> float:
    """Return the median time of `repeat_count` calls of `function`, after one warm-up call."""
    function()
    return float(np.median([measure_seconds(function) for _ in range(repeat_count)]))


def make_scan_directory(scans: list[Path], count: int, parent: Path) -> Path:
    """Return a new directory under `parent` with `count` links that cycle through `scans`."""
    (directory := parent / f"in{count}").mkdir()
    for index, scan in enumerate(islice(cycle(scans), count)):
        (directory / f"{index:03}.nrrd").symlink_to(scan.resolve())
    return directory


def compute_marginal_seconds(single: Cost, batch: Cost, batch_size: int) -> float:
    """Return the time for each scan of `batch` after the first, which `single` measures."""
    return (batch.seconds - single.seconds) / (batch_size - 1)


def benchmark_interfaces(scans: list[Path], directory: Path, peer_seconds: float) -> None:
    def print_speedup(task: str, seconds: float) -> None:
        print_row(task, f"{seconds:.2f} s, {peer_seconds / seconds:.0f} times as fast")

    def measure_segment(count: int, *options: str) -> Cost:
        output_directory = directory / "".join([f"out{count}", *options])
        return measure_command(
            *ATRIUMSEG, "segment", inputs[count], "-o", output_directory, *options
        )

    inputs = {
        count: make_scan_directory(scans, count, directory)
        for count in (1, SMALL_BATCH_SIZE, LARGE_BATCH_SIZE)
    }
    single, small, large = costs = list(map(measure_segment, inputs))
    print_speedup(
        "`segment`, each additional scan", compute_marginal_seconds(single, large, LARGE_BATCH_SIZE)
    )
    print_speedup("`segment`, one scan, cold", single.seconds)
    imports = measure_command(sys.executable, "-c", IMPORT_SCRIPT)
    print_row(
        f"Peak memory: the imports, and 1, {SMALL_BATCH_SIZE} and {LARGE_BATCH_SIZE} scans",
        ", ".join(f"{cost.peak_gigabytes:.2f}" for cost in (imports, *costs)) + " GB",
    )
    for option in OPTIONS:
        extra_seconds = measure_segment(SMALL_BATCH_SIZE, option).seconds - small.seconds
        print_row(
            f"`{option}`, extra time for each scan", f"{extra_seconds / SMALL_BATCH_SIZE:.2f} s"
        )
    single, large = (measure_segment(n, "--wall-map", "--open") for n in (1, LARGE_BATCH_SIZE))
    print_speedup(
        "`segment --wall-map --open`, each additional scan",
        compute_marginal_seconds(single, large, LARGE_BATCH_SIZE),
    )
    arguments = "surface", directory / f"out{SMALL_BATCH_SIZE}", "-o", directory / "surface"
    seconds = measure_command(*ATRIUMSEG, *arguments).seconds
    print_row("`surface`, each mask with its scan", f"{seconds / SMALL_BATCH_SIZE:.2f} s")
    single, small = (
        measure_command(*BUNDLE, inputs[count], "--output_dir", directory / f"run{count}")
        for count in (1, SMALL_BATCH_SIZE)
    )
    print_speedup(
        "`run inference`, each additional scan",
        compute_marginal_seconds(single, small, SMALL_BATCH_SIZE),
    )
    call_seconds = [
        measure_seconds(partial(atriumseg.segment, scan))
        for scan in sorted(inputs[SMALL_BATCH_SIZE].iterdir())
    ]
    print_speedup("`atriumseg.segment()`, each additional call", float(np.mean(call_seconds[1:])))


def benchmark_adding_cases(command: str, inputs: list[Path], directory: Path) -> None:
    """Compare adding each of `inputs` to a large output directory with adding it to a new one."""
    (cohort := directory / f"cohort_{command}").mkdir()
    make_cohort(directory / "out1", cohort, COHORT_SIZE)
    ratios = []
    for index, path in enumerate(inputs):
        large, empty = (
            measure_command(*ATRIUMSEG, command, path, "-o", output_directory).cpu_seconds
            for output_directory in (cohort, directory / f"new_{command}{index}")
        )
        ratios.append(large / empty)
    # The first run is an outlier, because it has no cached hashes.
    print_row(
        f"`{command}`, CPU time of adding one case to {COHORT_SIZE}, relative to a first case",
        f"{np.median(ratios):.2f}",
    )


def benchmark_crops(cases: list[LabelledCase], directory: Path) -> None:
    """Time `segment` on the scans cropped around their labels."""
    (directory := directory / "crops").mkdir()
    crops = []
    for index, case in enumerate(map(LoadScand(labelled=True), build_dataset_items(cases))):
        crop = case["scan"].crop(compute_bounding_box(case["label"].array[0], CROP_MARGIN_VOXELS))
        write_nrrd(path := directory / f"{index}.nrrd", crop.array, crop.affine)
        crops.append(path)
    single, large = (
        measure_command(*ATRIUMSEG, "segment", inputs, "-o", f"{inputs}_out")
        for inputs in (make_scan_directory(crops, n, directory) for n in (1, LARGE_BATCH_SIZE))
    )
    seconds = compute_marginal_seconds(single, large, LARGE_BATCH_SIZE)
    print_row("`segment`, each additional crop", f"{seconds:.2f} s")


def benchmark_large_scan(scan: Path, directory: Path) -> None:
    original = read_scan(scan)
    slices = (np.arange(220) / 2.5).astype(int)
    upsampled = original.array.T[slices].repeat(2, 1).repeat(2, 2).T
    write_nrrd(directory / "large.nrrd", upsampled, original.affine @ np.diag([0.5, 0.5, 0.4, 1]))
    seconds, _, gigabytes = measure_command(
        *ATRIUMSEG, "segment", directory / "large.nrrd", "-o", directory / "large"
    )
    print_row("`segment`, ten times the voxels, cold", f"{seconds:.1f} s, {gigabytes:.2f} GB")


def benchmark_evaluation(cases: list[LabelledCase], output_directory: Path) -> None:
    labels = {f"{index:03}": case.label for index, case in enumerate(cases[:SMALL_BATCH_SIZE])}
    study = Study(
        labels,
        {"predictions": {name: output_directory / name / "mask.nrrd" for name in labels}},
        {},
    )
    dice: list[float] = []
    seconds = measure_seconds(
        lambda: dice.extend(score_case(study, name)["predictions"]["dice"] for name in labels)
    )
    print_row("`evaluate`, each scan", f"{seconds / len(labels):.2f} s")
    print_row("Dice of the timed masks, mean and worst", f"{np.mean(dice):.1%} and {min(dice):.1%}")


@torch.no_grad()
def benchmark_network_flops() -> None:
    cpu, segmenter = (
        torch.device("cpu"),
        Predictor(get_model("cpu").network.segmenter),
    )
    box, matrix = torch.randn(160, 128, 60), torch.randn(2048, 2048)
    with FlopCounterMode(display=False) as counter:
        segmenter(box)
    network_gflops = (
        counter.get_total_flops() / measure_median_seconds(lambda: segmenter(box)) / 1e9
    )
    with autocast(cpu):
        peak_gflops = 2 * 2048**3 / measure_median_seconds(lambda: matrix @ matrix) / 1e9
    print_row(
        "The network, and a large matrix product",
        f"{network_gflops:.0f} and {peak_gflops:.0f} GFLOP/s",
    )


def main(data: Path, peer_python: Path) -> None:
    cases = find_labelled_cases(data)
    scans = [case.image for case in cases if isinstance(case.image, Path)]
    if len(scans) < len(cases):
        sys.exit(f"{data}: every scan must be an NRRD file")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (peer_seconds,) = run_peer(peer_python, build_dataset_items(cases[:1]), directory / "peer")
        print(f"| Work | On {os.cpu_count()} cores |\n|---|---|")
        print_row("nnU-Net 2D, without its start-up", f"{peer_seconds:.0f} s")
        benchmark_interfaces(scans, directory, peer_seconds)
        benchmark_crops(cases, directory)
        benchmark_large_scan(scans[0], directory)
        seconds = [measure_seconds(partial(atriumseg.analyse, case.label)) for case in cases]
        print_row("`atriumseg.analyse()`, each mask", f"{np.mean(seconds):.2f} s")
        benchmark_evaluation(cases, directory / f"out{SMALL_BATCH_SIZE}")
        added = slice(1, 1 + ADDED_CASE_COUNT)
        benchmark_adding_cases("segment", scans[added], directory)
        benchmark_adding_cases("surface", [case.label for case in cases[added]], directory)
    print_row("`atriumseg --help`", f"{measure_command(*ATRIUMSEG, '--help').seconds:.2f} s")
    print_row(
        "A usage error",
        f"{measure_command(*ATRIUMSEG, 'segment', '--colour', code=2).seconds:.2f} s",
    )
    benchmark_network_flops()


if __name__ == "__main__":
    run_main(main, __doc__)
