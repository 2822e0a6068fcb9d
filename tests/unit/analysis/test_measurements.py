"""Measurements of analytic shapes, on rotated and anisotropic grids."""

import numpy as np
import pytest

from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.io.scan import LabelMap
from helpers import (
    make_affine,
    make_ball,
    make_random_affine,
    read_image,
    read_result_json,
    voxelise,
    write_image,
)

GRIDS = [
    make_affine((0.625, 0.625, 1.25)),
    *(make_random_affine(np.random.default_rng(s)) for s in range(3)),
]


def analyse_shape(inside, affine, radius_mm):
    mask, affine = voxelise(inside, affine, radius_mm)
    return analyse_segmentation(
        "shape", Segmentation(LabelMap(mask, affine, affine, "shape"), mask), Options()
    )


def integrate_spheroid(long_mm, short_mm):
    """Return a spheroid's area and sphericity by numerical quadrature."""
    angle = np.linspace(0, np.pi, 20001)
    axial, radial = long_mm * np.cos(angle), short_mm * np.sin(angle)
    ring_areas = 2 * np.pi * radial * np.hypot(np.gradient(axial), np.gradient(radial))
    radii = np.hypot(axial, radial)
    mean = np.average(radii, weights=ring_areas)
    return ring_areas.sum(), 100 * (
        1 - np.sqrt(np.average((radii - mean) ** 2, weights=ring_areas)) / mean
    )


@pytest.mark.parametrize("affine", GRIDS)
@pytest.mark.parametrize(("long_axis", "diameter_mm"), [(0, 44), (1, 64)])
def test_spheroid_matches_analytic_values(affine, long_axis, diameter_mm):
    radii = np.where(np.arange(3) == long_axis, 32, 22)
    measurements = analyse_shape(
        lambda *p: sum((c / r) ** 2 for c, r in zip(p, radii, strict=True)) < 1, affine, 34
    ).measurements
    area_mm2, sphericity = integrate_spheroid(32, 22)
    assert measurements["volume_ml"] == pytest.approx(4 / 3 * np.pi * 32 * 22**2 / 1000, rel=0.005)
    assert measurements["surface_area_mm2"] == pytest.approx(area_mm2, rel=0.01)
    assert measurements["ap_diameter_mm"] == pytest.approx(diameter_mm, abs=1)
    assert measurements["sphericity_percent"] == pytest.approx(sphericity, abs=0.5)
    assert measurements["body_volume_ml"] == measurements["volume_ml"]


def test_diameter_is_longest_chord_not_extent():
    def is_inside(x, y, z):
        return (
            (abs(x) < 20)
            & (abs(z) < 10)
            & (abs(y - x) < 30)
            & ((abs(y - x) > 5) | (x > 18))
            & (y - x > -15)
            & ((x < 18) | (y - x < 12))
        )

    mask, affine = voxelise(is_inside, make_affine(), 52)
    scan, all_body = LabelMap(mask, affine, affine, "shape"), mask.astype(np.uint8)
    measurements = analyse_segmentation(
        "shape", Segmentation(scan, mask, parts=all_body), Options()
    ).measurements
    assert measurements["ap_diameter_mm"] == pytest.approx(27, abs=1.2)


@pytest.mark.parametrize("affine", GRIDS)
def test_body_of_sphere_excludes_veins(affine):
    def is_inside(x, y, z):
        veins = ((y**2 + z**2 < 6**2) & (abs(x) < 45)) | ((x**2 + z**2 < 7**2) & (abs(y) < 40))
        return make_ball(25)(x, y, z) | veins

    result = analyse_shape(is_inside, affine, 47)
    measurements, part = result.measurements, result.surface.point_data["part"]
    assert measurements["body_volume_ml"] == pytest.approx(4 / 3 * np.pi * 25**3 / 1000, rel=0.03)
    assert measurements["body_sphericity_percent"] > 98 > 85 > measurements["sphericity_percent"]
    distance_mm = np.linalg.norm(result.surface.points, axis=1)
    assert 0 not in part[distance_mm > 29]
    for axis, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
        assert len(set(part[sign * result.surface.points[:, axis] > 29])) == 1
    assert set(part[distance_mm < 25.5]) == {0}


@pytest.mark.parametrize("values", [(0, 1), (0, 255), (0.0, 1.0), (0.2, 0.9)])
def test_any_two_mask_values_are_binarised(command, tmp_path, values):
    mask, affine = voxelise(make_ball(9), make_affine((1, 1, 2)), 10)
    write_image(
        tmp_path / "a.nii.gz", np.where(mask, values[1], values[0]).astype(np.float32), affine
    )
    command("surface", tmp_path / "a.nii.gz", "-o", tmp_path / "out")
    assert read_result_json(tmp_path / "out/a")["volume_ml"] == pytest.approx(mask.sum() * 0.002)
    assert np.array_equal(read_image(tmp_path / "out/a/mask.nii.gz")[0], mask)


def test_multilabel_mask_requires_label_option(command, tmp_path):
    mask, affine = voxelise(make_ball(9), make_affine((1, 1, 2)), 10)
    path = write_image(tmp_path / "a.nrrd", np.where(mask, 420, 205).astype(np.int16), affine)
    assert "has labels 205, 420" in command("surface", path, "-o", tmp_path / "out", code=1)
    command("surface", path, "-o", tmp_path / "out", "--label", 420)
    assert read_result_json(tmp_path / "out/a")["volume_ml"] == pytest.approx(mask.sum() * 0.002)
