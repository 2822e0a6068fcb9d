"""Time one real scan as DICOM and as NRRD: python scripts/benchmark_series.py SERIES

SERIES is a directory that holds one DICOM series. Run it on an idle Linux machine.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from benchmarking import ATRIUMSEG, BUNDLE, OPTIONS, measure_command, measure_seconds
from entry_point import run_main

import atriumseg
from atriumseg.datasets.cases import find_scans
from atriumseg.io.itk import write_nrrd
from atriumseg.io.read import read_scan

COPY_COUNT = 7


def write_copies(series: Path, directory: Path) -> None:
    """Copy `series` as DICOM and NRRD. A corner pixel and the UIDs make each copy distinct."""
    for index in range(COPY_COUNT):
        (copy := directory / "DICOM" / str(index)).mkdir(parents=True)
        series_uid = pydicom.uid.generate_uid()
        for path in series.iterdir():
            image = pydicom.dcmread(path)
            image.SeriesInstanceUID, image.SOPInstanceUID = series_uid, pydicom.uid.generate_uid()
            image.PixelData = bytes([index]) + image.PixelData[1:]
            image.save_as(copy / path.name)
        scan = read_scan(find_scans(copy)[0])
        (directory / "NRRD").mkdir(exist_ok=True)
        write_nrrd(directory / "NRRD" / f"{index}.nrrd", scan.array, scan.affine)


def measure_timings(inputs: Path) -> dict[str, float]:
    """Return the seconds of each task on the scans in the directory `inputs`."""
    scans = sorted(inputs.iterdir())

    def time_command(command: tuple[str, ...], path: Path, output_option: str) -> float:
        with tempfile.TemporaryDirectory() as output:
            return measure_command(*command, path, output_option, output).seconds

    time_segment = partial(time_command, (*ATRIUMSEG, "segment"), output_option="-o")
    single_seconds, batch_seconds = time_segment(scans[0]), time_segment(inputs)
    bundle_single_seconds, bundle_batch_seconds = (
        time_command(BUNDLE, path, "--output_dir") for path in (scans[0], inputs)
    )
    call_seconds = [measure_seconds(partial(atriumseg.segment, scan)) for scan in scans]
    return {
        "`segment`, one scan, cold": single_seconds,
        "`segment`, each additional scan": (batch_seconds - single_seconds) / (COPY_COUNT - 1),
        "`run inference`, each additional scan": (bundle_batch_seconds - bundle_single_seconds)
        / (COPY_COUNT - 1),
        "`atriumseg.segment()`, each additional call": float(np.mean(call_seconds[1:])),
        **{
            f"`{option}`, extra time for each scan": (
                time_command((*ATRIUMSEG, "segment", option), inputs, "-o") - batch_seconds
            )
            / COPY_COUNT
            for option in OPTIONS
        },
    }


def main(series: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        write_copies(series, Path(name))
        dicom, nrrd = (
            measure_timings(Path(name, file_format)) for file_format in ("DICOM", "NRRD")
        )
    print("| Work | DICOM | NRRD |\n|---|---|---|")
    for task, seconds in dicom.items():
        print(f"| {task} | {seconds:.2f} s | {nrrd[task]:.2f} s |")


if __name__ == "__main__":
    run_main(main, __doc__)
