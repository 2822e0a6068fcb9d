"""Tests on real scans, which are skipped if the data directory is absent."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

import atriumseg
from atriumseg.mesh.extract import extract_surface
from atriumseg.support.diagnostics import Code, list_codes
from helpers import (
    DATA,
    ROOT,
    assert_valid_surface,
    compute_dice,
    needs_data,
    read_image,
    read_result_json,
    read_table,
    read_vtk,
    write_image,
)

pytestmark = needs_data
# The shipped weights' validation split. Test scans are not used, so that nothing is tuned on them.
VALIDATION = [
    DATA / "lge/train" / case
    for case in (
        "23X6SY44VT9KFHR7S7OC",
        "4EPVTT1HPA8U60CDUKXE",
        "5UB5KFD2PK38Z4LS6W80",
        "6799D6LEBH3NSRV1KH27",
        "I2VZ7N8H9QYNYT7ZZF1Y",
        "O5TSIKRD4AIB8K84WIR9",
    )
]


def list_warning_codes(entries):
    return [entry["code"] for entry in entries if entry["severity"] == "warning"]


def list_unexpected_warnings(entries):
    """Some real atria have only a stub for a vein or the appendage, and are flagged for that."""
    expected = (Code.PARTS_MISSING, Code.PARTS_UNCERTAIN)
    return [code for code in list_warning_codes(entries) if code not in expected]


@pytest.fixture(scope="module")
def predictions(tmp_path_factory):
    out = tmp_path_factory.mktemp("predictions")
    command = ["-m", "monai.bundle", "run", "inference", "--config_file", "configs/inference.json"]
    path_options = ["--dataset_dir", str(list(map(str, VALIDATION))), "--output_dir", out]
    subprocess.run([sys.executable, *command, *path_options], cwd=ROOT, check=True)
    return out


def test_validation_dice_and_warning_count(command, predictions, tmp_path):
    for case in VALIDATION:
        shutil.copytree(case, tmp_path / case.name)
    command("evaluate", predictions, tmp_path, "-o", predictions, "--no-report")
    scores = [float(row["dice"]) for row in read_table(predictions / "metrics.csv").values()]
    assert len(scores) == 6
    assert np.mean(scores) >= 0.93
    entries = [
        entry
        for case in VALIDATION
        for entry in read_result_json(predictions / case.name)["diagnostics"]
    ]
    assert len(list_warning_codes(entries)) <= 1
    assert list_unexpected_warnings(entries) == []


def test_every_prediction_has_valid_surface(predictions):
    for case in VALIDATION:
        surface = read_vtk(predictions / case.name / "surface.vtk")
        assert_valid_surface(
            surface.vertices, surface.faces, *read_image(predictions / case.name / "mask.nrrd")
        )


@pytest.mark.parametrize("quarter", range(4))
def test_every_label_has_valid_surface(quarter):
    labels = sorted(DATA.glob("lge/*/*/laendo.nrrd"))
    assert len(labels) == 100
    for label, affine in map(read_image, labels[quarter::4]):
        surface = extract_surface(label > 0, affine)
        assert_valid_surface(surface.points, surface.triangles, label > 0, affine)


def test_decathlon_scan_with_original_header_is_segmented(tmp_path):
    image, label = (
        read_image(DATA / f"msd/{kind}Tr/heart_03.nii.gz")[0].transpose(1, 2, 0)
        for kind in ("images", "labels")
    )
    result = atriumseg.segment(
        write_image(tmp_path / "la.nii", image, np.diag([-1.25, -1.25, 1.37, 1]))
    )
    assert compute_dice(result.mask, label) > 0.85
    (override,) = (d for d in result.diagnostics if d.code is Code.ORIENTATION_OVERRIDDEN)
    assert override.parameters["orientation"] == "ASR"


@pytest.mark.parametrize(("sigma_mm", "min_dice"), [(4, 0.85), (6, 0.75), (8, 0.65)])
def test_blurred_scan_is_segmented_with_low_confidence(tmp_path, sigma_mm, min_dice):
    case = DATA / "lge/train/O5TSIKRD4AIB8K84WIR9"
    (image, affine), (label, _) = read_image(case / "lgemri.nrrd"), read_image(case / "laendo.nrrd")
    blurred = ndimage.gaussian_filter(
        image.astype(np.float32), sigma_mm / np.array([0.625, 0.625, 1.25])
    )
    result = atriumseg.segment(write_image(tmp_path / "scan.nrrd", blurred, affine))
    assert Code.LOW_CONFIDENCE in list_codes(result.diagnostics)
    assert compute_dice(result.mask, label) >= min_dice


def test_scanner_series_without_uid_is_segmented(command, tmp_path):
    command("segment", DATA / "whole/dicom", "-o", tmp_path)
    (row,) = read_table(tmp_path / "results.csv").values()
    assert (row["status"], float(row["volume_ml"])) == ("ok", pytest.approx(108, abs=3))


@pytest.mark.parametrize("case", ["heart_02", "heart_05", "heart_12"])
def test_decathlon_label_with_original_header_is_measured(command, tmp_path, case):
    path = DATA / f"msd/labelsTr/{case}.nii.gz"
    original = read_image(path)[0].transpose(1, 2, 0), np.diag([-1.25, -1.25, 1.37, 1])
    command(
        "surface", path, write_image(tmp_path / "la.nii", *original), "-o", out := tmp_path / "out"
    )
    actual, expected = read_result_json(out / "la"), read_result_json(out / case)
    assert list_unexpected_warnings(actual["diagnostics"]) == []
    assert list_unexpected_warnings(expected["diagnostics"]) == []
    assert actual["ap_diameter_mm"] == pytest.approx(expected["ap_diameter_mm"], abs=0.2)


@pytest.mark.parametrize("case", VALIDATION[:2], ids=lambda path: path.name)
def test_reversed_scan_with_placeholder_header_is_corrected(tmp_path, case):
    (image, _), (label, affine) = read_image(case / "lgemri.nrrd"), read_image(case / "laendo.nrrd")
    result = atriumseg.segment(write_image(tmp_path / "a.nrrd", image[..., ::-1], np.eye(4)))
    assert list_unexpected_warnings(item.to_json() for item in result.diagnostics) == []
    assert result.reference.affine[:3, :3] == pytest.approx(affine[:3, :3] * (1, 1, -1))
    assert compute_dice(result.mask[..., ::-1], label) > 0.9
