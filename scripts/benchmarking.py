"""Shared benchmark utilities: timing, table rows, and running nnU-Net as the peer."""

import subprocess
import sys
import timeit
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import nnunet_peer
import numpy as np

from atriumseg.datasets.cases import DatasetItem
from atriumseg.inference.preprocessing import LoadScand
from atriumseg.io.itk import write_nrrd
from atriumseg.store.case_index import CaseIndex
from atriumseg.support.paths import find_root

ATRIUMSEG = sys.executable, "-m", "atriumseg"
CONFIG = str(find_root() / "configs/inference.json")
BUNDLE = (
    *(sys.executable, "-m", "monai.bundle", "run", "inference"),
    *("--config_file", CONFIG, "--dataset_dir"),
)
OPTIONS = "--wall-map", "--open", "--edge-length=1"
# A child inherits its parent's peak memory, so a small intermediate process takes the measurement.
MEASUREMENT_SCRIPT = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "run = subprocess.run(sys.argv[2:], capture_output=True);"
    "assert run.returncode == int(sys.argv[1]), run.stderr;"
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"
)


class Cost(NamedTuple):
    """`peak_gigabytes` is the resident memory of the largest process."""

    seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def measure_command(*command: Any, code: int = 0) -> Cost:
    """Return the cost of `command`, which must exit with `code`."""
    arguments = [sys.executable, "-c", MEASUREMENT_SCRIPT, str(code), *command]
    seconds, cpu_seconds, kilobytes = map(float, subprocess.check_output(arguments).split())
    return Cost(seconds, cpu_seconds, kilobytes * 1024 / 1e9)


def make_cohort(source: Path, directory: Path, count: int) -> None:
    """Create `count` cases in `directory`, as links that cycle through the cases of `source`."""
    for number, name in zip(range(count), cycle(CaseIndex(source).results), strict=False):
        (case := directory / f"case{number}").mkdir()
        for file in (source / name).iterdir():
            (case / file.name).symlink_to(file.resolve())


def print_row(task: str, value: str) -> None:
    print(f"| {task} | {value} |", flush=True)


def measure_seconds(function: Callable[[], Any]) -> float:
    """Return the wall-clock time of one call of `function`."""
    return timeit.timeit(function, number=1)


def write_peer_scans(cases: Sequence[DatasetItem], directory: Path) -> None:
    """Write `cases` to `directory` in nnU-Net's layout, with true spacing and binary labels."""
    images, labels = (
        directory / "raw" / nnunet_peer.NAME / name for name in ("imagesTr", "labelsTr")
    )
    images.mkdir(parents=True)
    labels.mkdir()
    for case in map(LoadScand(labelled=True), cases):
        scan, name = case["scan"], case["case"]
        write_nrrd(images / f"{name}_0000.nrrd", scan.array, scan.affine)
        write_nrrd(labels / f"{name}.nrrd", case["label"].array.view(np.uint8), scan.affine)


def run_peer(
    python: Path, cases: Sequence[DatasetItem], directory: Path, *arguments: Any
) -> list[float]:
    """Run nnunet_peer.py under `python`, and return the numbers on its last line of output."""
    write_peer_scans(cases, directory)
    command = [str(token) for token in (python, nnunet_peer.__file__, directory, *arguments)]
    return [float(token) for token in subprocess.check_output(command).splitlines()[-1].split()]
