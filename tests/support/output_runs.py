"""Small synthetic cases, and quick runs that write them to an output directory."""

from functools import partial

import numpy as np
import pytest

from atriumseg.analysis.options import Options
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.io.read import read_scan
from atriumseg.store.case_index import CaseIndex
from atriumseg.store.inputs import find_scan_cases
from atriumseg.store.runs import SegmentationRun
from atriumseg.store.summary import summarise_cases
from helpers import make_affine, make_ball, read_image, read_table, voxelise, write_image

BLOOD = 200


def make_patient(number):
    """Return the image, mask and affine of a bright ball whose size depends on `number`."""
    inside = make_ball(9 + number / 2)
    mask, affine = voxelise(
        lambda x, y, z: inside(x - number % 3, y, z), make_affine((2, 2, 2)), 24
    )
    noise = np.random.default_rng(number).integers(0, 99, mask.shape)
    return (BLOOD * mask + noise).astype("i2"), mask, affine


def write_scan(path, number, with_label=False):
    image, mask, affine = make_patient(number)
    if with_label:
        write_image(path.with_name(f"{path.stem}_label.nrrd"), mask, affine)
    return write_image(path, image, affine)


def approximate_volume_ml(mask):
    return pytest.approx(np.count_nonzero(mask) * 0.008)


def run_segment(inputs, out, **options):
    """Run `segment` with a threshold in place of the networks, and return the volumes."""

    def segment_by_threshold(job):
        scan = read_scan(job.case.source)
        return Segmentation(scan, scan.array >= BLOOD, confidence=0.9)

    run = SegmentationRun(
        out, find_scan_cases(inputs, out), Options(**options), {"version": "test"}
    )
    for name, job in run.plan_cases().items():
        run.add_prediction(name, partial(segment_by_threshold, job))
    run.finish()
    return read_volumes(out)


def read_volumes(out):
    return {case: float(row["volume_ml"]) for case, row in read_table(out / "results.csv").items()}


def edit_mask(path, save_as=None):
    mask, affine = read_image(path)
    mask[tuple(np.argwhere(mask)[:3].T)] = 0
    write_image(save_as or path, mask, affine)
    return mask


def read_row_diagnostics(case_directory):
    """Return by code the parameters of the diagnostics in the case's row of `results.csv`."""
    cases, _ = summarise_cases(CaseIndex(case_directory.parent))
    (record,) = (case.record for case in cases if case.record.case == case_directory.name)
    row = read_table(case_directory.parent / "results.csv")[record.case]
    assert row["messages"] == " ".join(record.messages).replace("×", "x")
    return {diagnostic.code: diagnostic.parameters for diagnostic in record.diagnostics}
