"""Stray voxels, detached components, cavities and rough outlines in a user's mask."""

import numpy as np
import pytest
import trimesh
from nibabel.affines import apply_affine
from scipy import ndimage

from atria import make_atrium
from atriumseg.analysis.measure import measure_ap_diameter_mm
from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.anatomy.measurements import BODY_MEASUREMENTS, TOTAL_MEASUREMENTS
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.scan import LabelMap
from atriumseg.qc.components import clean_mask
from atriumseg.qc.header import correct_geometry_from_label
from atriumseg.support.diagnostics import Code, list_codes
from helpers import DATA, needs_data, read_image, read_result_json, write_image

MASK, AFFINE = make_atrium(spacing=(1.5, 1.5, 1.5))


def analyse_mask(mask, affine=AFFINE, options=None, **arguments):
    return analyse_segmentation(
        "a",
        Segmentation(LabelMap(mask, affine, affine, "a"), mask, **arguments),
        options or Options(),
    )


def make_ball(centre_mm, radius_mm):
    points_mm = apply_affine(AFFINE, np.moveaxis(np.indices(MASK.shape), 0, -1))
    return np.linalg.norm(points_mm - centre_mm, axis=-1) < radius_mm


def add_stray_voxels(mask, count, seed=0):
    is_stray = np.random.default_rng(seed).random(mask.shape) < count / mask.size
    return mask | (is_stray & ~ndimage.binary_dilation(mask))


@pytest.fixture(scope="module")
def expected():
    result = analyse_mask(MASK)
    assert (result.status, result.diagnostics) == ("ok", ())
    return result.measurements


@pytest.mark.parametrize("seed", range(4))
def test_stray_voxels_and_cavities_change_no_measurement(expected, seed):
    rng = np.random.default_rng(seed)
    cavity = make_ball(rng.uniform(-4, 4, 3), rng.uniform(3, 11))
    mask = add_stray_voxels(MASK & ~cavity, rng.integers(20, 600), seed)
    original = mask.copy()
    result = analyse_mask(mask)
    assert result.status == "ok"
    assert list_codes(result.diagnostics) == [Code.COMPONENTS_REMOVED, Code.CAVITIES_FILLED]
    assert result.measurements == pytest.approx(expected)
    assert trimesh.Trimesh(result.surface.points, result.surface.triangles).body_count == 1
    assert np.array_equal(result.mask, original)
    assert np.array_equal(result.parts_in_box > 0, original[compute_bounding_box(original)])


def test_second_component_empties_totals_and_leaves_body_unchanged(expected):
    component = make_ball((-30, -45, -35), 12)
    result = analyse_mask(MASK | component)
    (warning,) = result.diagnostics
    assert (result.status, warning.code) == ("check", Code.DETACHED_COMPONENTS)
    volume_ml = component.sum() * 1.5**3 / 1000
    assert warning.parameters == pytest.approx({"component_count": 1, "volume_ml": volume_ml})
    assert result.measurements == pytest.approx(expected | dict.fromkeys(TOTAL_MEASUREMENTS))


def test_many_small_components_give_detached_components_warning():
    result = analyse_mask(add_stray_voxels(MASK, 4000))
    assert (result.status, result.measurements["volume_ml"]) == ("check", None)
    assert list_codes(result.diagnostics) == [Code.DETACHED_COMPONENTS]


def test_wall_label_is_not_measured_as_a_cavity():
    result = analyse_mask(ndimage.binary_dilation(MASK, iterations=2) & ~MASK)
    assert (result.status, set(result.measurements.values())) == ("check", {None})
    assert Code.HOLLOW_MASK in list_codes(result.diagnostics)


def test_user_parts_are_cleaned_for_measuring_and_stored_unchanged(expected):
    labels = np.zeros(MASK.shape, np.uint8)
    labels[compute_bounding_box(MASK)] = analyse_mask(MASK).parts_in_box
    labels[make_ball((0, 0, 0), 8)] = 0
    labels[2, 2, 2] = 6
    result = analyse_mask(labels > 0, parts=labels)
    assert np.array_equal(result.parts_in_box, labels[compute_bounding_box(labels > 0)])
    for key in (*TOTAL_MEASUREMENTS, *BODY_MEASUREMENTS, "laa_volume_ml"):
        assert result.measurements[key] == pytest.approx(expected[key], rel=0.005)


def test_stray_voxels_do_not_prevent_header_correction(phantom):
    mask, flipped = add_stray_voxels(phantom.label, 500), phantom.affine @ np.diag([1, 1, -1, 1])
    scan, validation = correct_geometry_from_label(LabelMap(mask, flipped, flipped, "a"), mask)
    assert scan.affine[:3, :3] == pytest.approx(phantom.affine[:3, :3])
    assert validation.warnings == ()


def test_evaluation_measures_the_diameter_of_the_cleaned_mask(expected):
    mask = add_stray_voxels(MASK, 1000)
    diameter_mm = measure_ap_diameter_mm(mask & ~make_ball((0, 0, 0), 10), AFFINE)
    assert diameter_mm == pytest.approx(expected["ap_diameter_mm"])


def test_halves_beside_an_unpainted_slice_are_both_retained():
    mask = MASK.copy()
    mask[..., 46] = False
    assert np.array_equal(clean_mask(add_stray_voxels(mask, 50)).array, mask)


def test_surface_command_preserves_user_voxels(command, tmp_path, expected):
    mask = add_stray_voxels(MASK & ~make_ball((0, 0, 0), 10), 300)
    path = write_image(tmp_path / "a.nrrd", mask, AFFINE)
    content = path.read_bytes()
    command("surface", path, "-o", tmp_path / "out", "--open", "--edge-length", 3)
    stored = read_result_json(tmp_path / "out/a")
    assert stored["status"] == "ok"
    assert {key: stored[key] for key in expected} == pytest.approx(expected)
    assert path.read_bytes() == content
    for name in ("mask.nrrd", "parts.nrrd"):
        assert np.array_equal(read_image(tmp_path / "out/a" / name)[0] > 0, mask)


def test_rough_mask_gets_one_diagnostic_for_all_handles():
    noise = np.random.default_rng(0).normal(0, 0.2, MASK.shape)
    smooth = ndimage.gaussian_filter(MASK.astype(float), 1.5)
    mask = smooth + noise * ndimage.binary_dilation(MASK, iterations=2) > 0.5
    result = analyse_mask(mask, options=Options(open=True))
    (summary,) = (item for item in result.diagnostics if item.code is Code.MANY_HANDLES_REMOVED)
    assert summary.parameters["handle_count"] > 10
    assert Code.HANDLE_REMOVED not in list_codes(result.diagnostics)
    assert len(result.diagnostics) < 10


@needs_data
def test_real_label_with_stray_voxels_and_a_cavity():
    label, affine = read_image(DATA / "lge/train/06SR5RBREL16DQ6M8LWS/laendo.nrrd")
    mask = label > 0
    cavity = ndimage.distance_transform_edt(mask, (0.625, 0.625, 1.25)) > 11
    assert cavity.sum() > 2000
    result = analyse_mask(add_stray_voxels(mask & ~cavity, 3000), affine)
    assert result.status == "ok"
    assert result.measurements == pytest.approx(analyse_mask(mask, affine).measurements)
