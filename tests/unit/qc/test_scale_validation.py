"""A placeholder header needs confirmation, and a rotation or a leak gives no scale warning."""

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

import atriumseg
from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.app.phantom import make_phantom
from atriumseg.geometry.image import AXIS_ORDERS
from atriumseg.io.scan import LabelMap
from atriumseg.qc.header import correct_geometry_from_label
from atriumseg.support.diagnostics import (
    Code,
    list_codes,
)
from helpers import (
    DATA,
    needs_data,
    read_codes,
    read_image,
    read_result_json,
    read_table,
    write_image,
)


def has_scale_warning(diagnostics):
    codes = {Code.SCALE_MISMATCH, Code.IMPLAUSIBLE_VOLUME, Code.PLACEHOLDER_SPACING}
    return not codes.isdisjoint(list_codes(diagnostics))


def validate_header(mask, affine):
    return correct_geometry_from_label(LabelMap(mask, affine, affine, "label"), mask)[1]


def rotate_affine(affine, axis, degrees):
    rotation = Rotation.from_rotvec(degrees * np.array(axis) / np.linalg.norm(axis), degrees=True)
    return from_matvec(rotation.as_matrix()) @ affine


def add_leak(mask, affine, direction, radius_mm):
    """Attach a ball where the ray from the mask's centre along `direction` leaves it."""
    direction = np.array(direction) / np.linalg.norm(direction)
    points_mm = apply_affine(affine, np.moveaxis(np.indices(mask.shape), 0, -1))
    points_mm -= points_mm[mask].mean(axis=0)
    on_ray = np.linalg.norm(np.cross(points_mm[mask], direction), axis=1) < 3
    distance_mm = (points_mm[mask][on_ray] @ direction).max() + 0.7 * radius_mm
    return mask | (np.linalg.norm(points_mm - distance_mm * direction, axis=-1) < radius_mm)


@pytest.fixture(scope="module")
def isotropic_phantom():
    """The scan and the label in voxels of 1.25 mm."""
    return make_phantom(0, (128, 112, 72), (1.25, 1.25, 1.25))


def test_placeholder_is_not_measured_until_spacing_is_given(command, tmp_path, isotropic_phantom):
    label = isotropic_phantom[1]
    path, output_directory = write_image(tmp_path / "a.nrrd", label, np.eye(4)), tmp_path / "out"
    command("surface", path, "-o", output_directory)
    for _ in range(2):  # a rerun doesn't confirm it either
        stored = read_result_json(output_directory / "a")
        assert (stored["status"], stored["volume_ml"]) == ("check", None)
        assert read_codes(output_directory / "a") == [Code.SCALE_MISMATCH]
        command("surface", output_directory, "-o", output_directory)
    command("surface", output_directory, "-o", output_directory, "--spacing", 1.25, 1.25, 1.25)
    stored = read_result_json(output_directory / "a")
    assert stored["status"] == "ok"
    assert stored["volume_ml"] == pytest.approx(label.sum() * 1.25**3 / 1000)


def test_placeholder_in_segment_and_evaluate(command, tmp_path, isotropic_phantom):
    scan, label = isotropic_phantom
    result = atriumseg.segment(write_image(tmp_path / "scan.nrrd", scan.array, np.eye(4)))
    assert (result.status, set(result.measurements.values())) == ("check", {None})
    assert list_codes(result.diagnostics) == [Code.SCALE_MISMATCH]
    paths = [
        write_image(tmp_path / name / "a.nrrd", label, np.eye(4)) for name in ("predicted", "true")
    ]
    command("evaluate", *paths, "-o", tmp_path / "scores", "--no-report")
    row = read_table(tmp_path / "scores/metrics.csv")["a"]
    assert (row["status"], row["dice"], row["label_volume_ml"]) == ("check", "1.0", "")


@pytest.mark.parametrize("order", [0, 1, 13, 30])
def test_placeholder_is_recognised_in_any_axis_order(isotropic_phantom, order):
    label, affine = isotropic_phantom[1], from_matvec(AXIS_ORDERS[order])
    validation = validate_header(label, affine)
    assert (validation.is_measurable, validation.has_valid_scale) == (
        False,
        True,
    )  # `train` accepts it
    assert validate_header(label, from_matvec(AXIS_ORDERS[order], [-60, -50, 20])).is_measurable


@pytest.mark.parametrize("seed", range(12))
def test_rotated_heart_gives_no_scale_warning(phantom, seed):
    axis = np.eye(3)[seed % 3] if seed < 6 else np.random.default_rng(seed).normal(size=3)
    validation = validate_header(
        phantom.label, rotate_affine(phantom.affine, axis, 25 * (-1) ** seed)
    )
    assert validation.is_measurable
    assert not has_scale_warning(validation.warnings)


@pytest.mark.parametrize("seed", range(6))
def test_leak_is_flagged_without_scale_warning(phantom, seed):
    direction = np.random.default_rng(seed).normal(size=3)
    mask = add_leak(phantom.label, phantom.affine, direction, 20)
    result = analyse_segmentation(
        "a", Segmentation(LabelMap(mask, phantom.affine, phantom.affine, "a"), mask), Options()
    )
    assert result.status == "check"
    assert result.measurements["volume_ml"] == pytest.approx(mask.sum() * 1.8**2 * 3 / 1000, 1e-3)
    assert not has_scale_warning(result.diagnostics)


@needs_data
def test_real_labels_rotated_by_25_degrees_stay_measurable():
    validations = [
        validate_header(label > 0, rotate_affine(affine, (0, 0, 1), degrees))
        for label, affine in map(read_image, sorted(DATA.glob("lge/train/*/laendo.nrrd"))[:12])
        for degrees in (25, -25)
    ]
    assert len(validations) == 24
    assert all(validation.is_measurable for validation in validations)
    assert sum(has_scale_warning(validation.warnings) for validation in validations) <= 1


@needs_data
def test_real_label_in_coarser_voxels_does_not_confirm_a_placeholder():
    label = read_image(DATA / "lge/train/5UB5KFD2PK38Z4LS6W80/laendo.nrrd")[0][::2, ::2] > 0
    assert not validate_header(label[..., 2:], np.eye(4)).is_measurable
    assert validate_header(label[..., 2:], np.diag([1.25, 1.25, 1.25, 1])).warnings == ()
