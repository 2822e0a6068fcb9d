"""The named parts of a phantom with known veins and valve, and of real masks with known points."""

import json

import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from atria import (
    DEFAULT_TUBES,
    RADII,
    VALVE_DEPTH,
    VALVE_MM,
    VALVE_MM2,
    VALVE_NORMAL,
    VARIANTS,
    Tube,
    make_atrium,
    make_trunk_variant,
    make_tube,
)
from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.io.scan import LabelMap
from atriumseg.support.diagnostics import (
    Code,
    Stage,
    list_codes,
)
from helpers import DATA, needs_data, read_image

PART_LABELS = {"lspv": 1, "lipv": 2, "rspv": 3, "ripv": 4, "laa": 5, "rmpv": 6, "lcpv": 7}
CAP_FRACTION = (1 - VALVE_DEPTH) ** 2 * (2 + VALVE_DEPTH) / 4
BODY_ML = 4 / 3 * np.pi * RADII.prod() * (1 - CAP_FRACTION) / 1000


def analyse_mask(mask, affine):
    return analyse_segmentation(
        "atrium", Segmentation(LabelMap(mask, affine, affine, "atrium"), mask), Options()
    )


def get_surface_part(result, point):
    surface = result.anatomical_surface
    return surface.point_data["part"][KDTree(surface.points).query(point)[1]]


def get_voxel_part(result, point):
    start = np.argwhere(result.mask).min(axis=0)
    index = apply_affine(np.linalg.inv(result.reference.affine), point).round().astype(int)
    return result.parts_in_box[tuple(index - start)] - 1


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("seed", range(3))
def test_parts_are_invariant_to_rotation_and_storage(variant, seed):
    rng, tubes = np.random.default_rng(seed), VARIANTS[variant]
    axes = np.eye(3)[:, rng.permutation(3)] * [1, 1, (-1) ** seed] if seed else np.eye(3)
    axes = Rotation.from_rotvec(rng.normal(0, 0.5 * bool(seed), 3)).as_matrix() @ axes
    rotation = Rotation.from_rotvec(rng.normal(0, 8 * bool(seed), 3), degrees=True).as_matrix()
    spacing = [(1, 1, 1.25), (1.2, 1.2, 1.2), (1, 1, 3)][seed]
    result = analyse_mask(*make_atrium(tubes, spacing, axes, rotation))
    measurements = result.measurements
    for name, tube in tubes.items():
        inside = rotation @ ((tube.start + 2 * tube.end) / 3 if name == "lcpv" else tube.end)
        assert (
            get_surface_part(result, inside) == get_voxel_part(result, inside) == PART_LABELS[name]
        )
        for size in ("long", "short"):
            assert -1.2 < measurements[f"{name}_ostium_{size}_mm"] - 2 * tube.radius < 2.5
        assert 0.9 < measurements[f"{name}_ostium_area_mm2"] / (np.pi * tube.radius**2) < 1.3
    for name in PART_LABELS.keys() - tubes.keys():
        assert measurements[f"{name}_ostium_area_mm2"] is None
    assert measurements["left_veins"] == (1 if variant == "trunk" else 2)
    assert measurements["right_veins"] == (3 if variant == "middle" else 2)
    assert measurements["body_volume_ml"] == pytest.approx(BODY_ML, rel=0.025)
    # 18 mm of cylinder, and its round end.
    assert measurements["laa_volume_ml"] == pytest.approx(
        np.pi * 7.5**2 * (18 + 5) / 1000, rel=0.15
    )
    assert measurements["mitral_area_mm2"] == pytest.approx(VALVE_MM2, rel=0.3)
    surface = result.anatomical_surface
    depth_mm, mitral = (
        VALVE_MM - surface.points @ rotation @ VALVE_NORMAL,
        surface.point_data["mitral"],
    )
    body = surface.point_data["part"] == 0
    assert mitral[(abs(depth_mm) < 0.4) & body].mean() > 0.95
    assert not mitral[(depth_mm > 6) | ~body].any()
    assert not any(diagnostic.stage is Stage.PARTS for diagnostic in result.diagnostics)


def test_diameters_exclude_veins():
    measurements = analyse_mask(*make_atrium(VARIANTS["middle"])).measurements
    assert measurements["transverse_diameter_mm"] == pytest.approx(2 * RADII[0], abs=2)
    assert measurements["si_diameter_mm"] == pytest.approx(2 * RADII[2], abs=1.5)


def test_part_border_is_planar_contour_at_ostium():
    surface = analyse_mask(*make_atrium()).surface
    part, edges = surface.point_data["part"], surface.triangles[:, :2]
    for name, tube in DEFAULT_TUBES.items():
        contour_mm = surface.points[
            edges[(part[edges] == PART_LABELS[name]).sum(axis=1) == 1]
        ].mean(axis=1)
        centred = contour_mm - contour_mm.mean(axis=0)
        assert np.ptp(centred @ np.linalg.svd(centred, full_matrices=False)[2][2]) < 3
        assert np.linalg.norm(contour_mm.mean(axis=0) - tube.start) == pytest.approx(7, abs=2.5)


def test_left_veins_that_branch_at_the_wall_have_no_trunk():
    result = analyse_mask(*make_atrium(make_trunk_variant(-6)))
    assert set(result.surface.point_data["part"]) == set(range(6))
    assert result.measurements["left_veins"] == 2


@pytest.mark.parametrize("missing", DEFAULT_TUBES)
def test_absent_part_is_reported_and_remaining_parts_keep_their_labels(missing):
    tubes = {name: tube for name, tube in DEFAULT_TUBES.items() if name != missing}
    result = analyse_mask(*make_atrium(tubes, (1.25, 1.25, 1.25)))
    assert result.status == "check"
    (warning,) = (item for item in result.diagnostics if item.code is Code.PARTS_MISSING)
    (title,) = warning.parameters["parts"]
    assert title.endswith(f"({missing})")
    assert result.measurements[f"{missing}_ostium_long_mm"] is None
    dependent_keys = {"lspv": "left_veins", "lipv": "left_veins", "laa": "laa_volume_ml"}
    assert result.measurements[dependent_keys.get(missing, "right_veins")] is None
    for name, tube in tubes.items():
        assert get_surface_part(result, tube.end) == PART_LABELS[name]


def test_body_and_valve_are_measured_without_veins():
    measurements = analyse_mask(*make_atrium({"laa": DEFAULT_TUBES["laa"]})).measurements
    assert measurements["body_volume_ml"] == pytest.approx(BODY_ML, rel=0.02)
    assert measurements["mitral_area_mm2"] == pytest.approx(VALVE_MM2, rel=0.3)
    assert measurements["left_veins"] is measurements["right_veins"] is None


def test_vein_in_unusual_position_is_unnamed_and_flagged():
    roof = make_tube((-0.15, 0.3, 1), (-0.1, 0.3, 1), 4.0)
    result = analyse_mask(*make_atrium(DEFAULT_TUBES | {"roof": roof}))
    assert get_surface_part(result, roof.end) == 6
    assert result.measurements["rmpv_ostium_long_mm"] is None
    assert Code.ACCESSORY_VEIN in list_codes(result.diagnostics)


def test_appendage_fused_to_vein_is_separated():
    bridge = Tube(DEFAULT_TUBES["laa"].end, DEFAULT_TUBES["lspv"].end, 2.5)
    mask, affine = make_atrium(DEFAULT_TUBES | {"bridge": bridge})
    result = analyse_mask(mask, affine)
    assert np.array_equal(result.mask, mask)
    for name in ("laa", "lspv"):
        assert get_surface_part(result, DEFAULT_TUBES[name].end) == PART_LABELS[name]
        long_mm = result.measurements[f"{name}_ostium_long_mm"]
        assert long_mm == pytest.approx(2 * DEFAULT_TUBES[name].radius, abs=3)


@needs_data
@pytest.mark.parametrize("name", ["nunez_a", "nunez_b", "clicks"])
def test_reference_points_are_on_their_parts(name):
    if name == "clicks":
        clicks = json.loads((DATA / "named/clicks.json").read_text())
        path, points = DATA / clicks["scan"] / "laendo.nrrd", clicks["lps_mm"]
    else:
        path = DATA / "named" / name / "mask.nrrd"
        points = json.loads(path.with_name("points.json").read_text())
    mask, affine = read_image(path)
    result = analyse_mask(mask > 0, affine)
    assert result.status == "ok"
    assert {key: get_surface_part(result, point) for key, point in points.items()} == {
        key: PART_LABELS[key.split("_")[0]] for key in points
    }
