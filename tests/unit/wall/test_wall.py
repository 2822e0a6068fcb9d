"""The wall map of a sphere with known patches. A cap's area fraction is height / diameter."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.analysis.wall_map import map_wall
from atriumseg.anatomy.names import Segment
from atriumseg.io.parts import Part
from atriumseg.io.scan import Scan
from atriumseg.mesh.extract import extract_surface
from atriumseg.support.diagnostics import Code, list_codes
from atriumseg.support.errors import AtriumsegError
from helpers import (
    DATA,
    compute_dice,
    make_affine,
    make_ball,
    make_random_affine,
    needs_data,
    read_image,
    read_table,
    voxelise,
    write_image,
)

GRIDS = [make_affine((0.625, 0.625, 1.25)), make_random_affine(np.random.default_rng(0))]
RADIUS, HALF_EXTENT = 20, 28
FIBROSIS, SCAR = "iir_above_1_2_percent", "iir_above_1_32_percent"


@cache
def build_sphere():
    mask, affine = voxelise(make_ball(RADIUS), GRIDS[0], HALF_EXTENT)
    surface = extract_surface(mask, affine)
    blank = np.zeros(len(surface.points), np.uint8)
    data = {"part": blank, "mitral": blank, "segment": blank}
    return mask, affine, replace(surface, point_data=data)


def get_unit_coordinates(axis):
    """Return each vertex's coordinate on `axis`, scaled to [-1, 1]."""
    return build_sphere()[2].points[:, axis] / RADIUS


def build_image(wall, background=lambda x, depth: 50, thickness=2):
    """Return blood at 100, surrounded by `wall(x)` and `background(x, depth)`, for x in [-1, 1]."""

    def compute_intensity(x, y, z):
        r = np.sqrt(x**2 + y**2 + z**2)
        layers = [100, wall(x / r)], background(x / r, r - RADIUS)
        return np.select([r < RADIUS, r < RADIUS + thickness], *layers).astype(np.float32)

    return voxelise(compute_intensity, GRIDS[0], HALF_EXTENT)[0]


def compute_cap_intensity(x):
    """Return intensities that make 10% of the wall scar."""
    return np.where(x > 0.8, 160, 95)


def sample_noise(sd, seed=0):
    """Return noise that is correlated over one voxel, as in an interpolated scan."""
    values = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=build_sphere()[0].shape), 0.8
    )
    return sd * values / values.std()


def sample_field(field):
    return voxelise(lambda *p: field(*(c / RADIUS for c in p)), GRIDS[0], HALF_EXTENT)[0]


def map_image(image, data=None, exclusion=None, **settings):
    mask, affine, surface = build_sphere()
    surface = replace(surface, point_data=surface.point_data | (data or {}))
    options = Options(wall_map=True, **{f"wall_{name}": value for name, value in settings.items()})
    return map_wall(surface, Scan(image, affine, affine, "ball"), mask, exclusion, options)


@pytest.mark.parametrize("affine", GRIDS)
def test_wall_map_of_known_patches(command, tmp_path, affine):
    def compute_intensity(x, y, z):
        r = np.sqrt(x**2 + y**2 + z**2)
        wall = np.select([z > 0.6 * r, z < -0.8 * r], [160, 126], 80)
        return np.select([r < 25, r < 29.5], [100, wall], 20).astype(np.int16)

    for name, inside in {
        "image": compute_intensity,
        "mask": make_ball(25),
        "valve": lambda x, y, z: z < 0,
    }.items():
        write_image(tmp_path / f"{name}.nrrd", *voxelise(inside, affine, 33))
    arguments = "surface", tmp_path / "mask.nrrd", "--image", tmp_path / "image.nrrd", "--wall-map"
    command(*arguments, "-o", tmp_path / "all")
    command(*arguments, "-o", tmp_path / "half", "--exclude", tmp_path / "valve.nrrd")
    for directory, expected in (("all", [30, 20]), ("half", [40, 40])):
        (row,) = read_table(tmp_path / directory / "results.csv").values()
        assert [float(row[key]) for key in (FIBROSIS, SCAR)] == pytest.approx(expected, abs=2)


def test_denoising_preserves_thin_scar_and_removes_false_positives():
    image = build_image(compute_cap_intensity) + sample_noise(15)
    wall, uncorrected = map_image(image), map_image(image, skip="noise")
    assert wall.measurements[FIBROSIS] == pytest.approx(10, rel=0.15)
    assert (wall.point_data["iir"][get_unit_coordinates(0) > 0.8] > 1.2).mean() > 0.9
    assert wall.measurements["blood_mean"] == pytest.approx(100, abs=1)
    assert wall.measurements["blood_sd"] == pytest.approx(15, rel=0.05)
    assert wall.measurements["noise_floor_percent"] < 1
    assert not wall.warnings
    assert uncorrected.measurements[FIBROSIS] > 15
    assert uncorrected.warnings[0].code is Code.HIGH_NOISE_FLOOR


def test_denoising_preserves_ablation_line_width_and_intensity():
    wall = map_image(build_image(lambda x: np.where(abs(x) < 0.1, 160, 95)) + sample_noise(10))
    assert wall.measurements[FIBROSIS] == pytest.approx(10, rel=0.15)
    assert np.median(wall.point_data["iir"][abs(get_unit_coordinates(0)) < 0.05]) > 1.45


def test_noise_floor_equals_enhancement_of_pure_noise():
    """Means are compared, because one small sphere has few independent noise samples."""
    walls = [map_image(100 + sample_noise(40, seed)) for seed in range(8)]
    percentage, floor = (
        np.mean([wall.measurements[key] for wall in walls])
        for key in (FIBROSIS, "noise_floor_percent")
    )
    assert floor == pytest.approx(percentage, rel=0.25)
    assert all(wall.warnings[0].code is Code.HIGH_NOISE_FLOOR for wall in walls)


@pytest.mark.parametrize(
    "gain",
    [
        lambda x, y, z: 1 + 0.3 * y,
        lambda x, y, z: 1 - 0.3 * np.sin(np.pi / 2 * x),
        lambda x, y, z: 0.7 + 0.6 * np.exp(-(x**2 + (y - 1) ** 2 + z**2) / 2),
    ],
)
def test_bias_field_is_corrected(gain):
    image = build_image(compute_cap_intensity) * sample_field(gain)
    wall, uncorrected = map_image(image), map_image(image, skip="shading")
    assert wall.measurements[FIBROSIS] == pytest.approx(10, abs=1)
    assert wall.measurements["blood_sd"] < 1
    assert not wall.warnings
    assert abs(uncorrected.measurements[FIBROSIS] - 10) > 2
    assert Code.UNCORRECTED_BIAS_FIELD in list_codes(uncorrected.warnings)


def test_extreme_bias_field_gives_warning():
    (warning,) = map_image(
        build_image(compute_cap_intensity) * sample_field(lambda x, y, z: 2**y)
    ).warnings
    assert warning.code is Code.STRONG_BIAS_FIELD


@pytest.mark.parametrize("offset", [lambda x, y, z: -50 + 0 * x, lambda x, y, z: -20 + 30 * y])
def test_negative_offset_is_subtracted(offset):
    image = build_image(lambda x: np.where(x > 0.8, 160, 115), background=lambda x, depth: 0)
    wall = map_image(image + sample_field(offset))
    assert wall.point_data["iir"] == pytest.approx(map_image(image).point_data["iir"], abs=0.02)
    assert wall.measurements["blood_mean"] == pytest.approx(100, abs=1)
    assert wall.warnings[0].code is Code.NEGATIVE_INTENSITIES


def test_noise_around_zero_gives_no_offset_warning():
    assert not map_image(
        build_image(compute_cap_intensity, background=lambda x, depth: 10) + sample_noise(6)
    ).warnings


@pytest.mark.parametrize(("healthy", "from_mm"), [(60, 2.0), (100, 2.7)])
def test_aortic_wall_is_excluded(healthy, from_mm):
    """The aortic wall is beyond a dark gap, or at the last samples with no gap."""
    image = build_image(
        lambda x: np.where(x > 0.8, 160, healthy),
        background=lambda x, depth: np.where((x < -0.6) & (depth > from_mm), 160, healthy),
    )
    image = ndimage.gaussian_filter(image, (0.7, 0.7, 0.35))
    assert map_image(image).measurements[FIBROSIS] == pytest.approx(10, abs=1.5)
    assert map_image(image, skip="neighbours").measurements[FIBROSIS] > 25


def test_dark_wall_gives_non_lge_warning():
    (warning,) = map_image(build_image(lambda x: 40) + sample_noise(5)).warnings
    assert warning.code is Code.NOT_LGE
    assert not map_image(build_image(lambda x: 95) + sample_noise(5)).warnings
    assert not map_image(
        build_image(lambda x: np.where(x > 0.8, 160, 40)) + sample_noise(5)
    ).warnings


def test_segment_measurements_exclude_veins_and_valve():
    """By x: vein below -0.8, appendage to -0.6, posterior to 0, anterior to 0.9, then valve."""
    x = get_unit_coordinates(0)
    data = {
        "part": np.select([x < -0.8, x < -0.6], [1, 5], 0),
        "mitral": x > 0.9,
        "segment": np.select([x < -0.8, x < -0.6, x < 0, x <= 0.9], [0, 5, 3, 4], 0),
    }
    wall = map_image(
        build_image(lambda x: np.where((x > 0.6) | (x < -0.5), 150, 90), thickness=4), data
    )
    sphere_mm2 = 4 * np.pi * RADIUS**2
    assert np.array_equal(wall.point_data["excluded"], data["segment"] == 0)
    assert wall.measurements["wall_area_mm2"] == pytest.approx(0.85 * sphere_mm2, rel=0.02)
    assert wall.measurements[FIBROSIS] == pytest.approx(100 * 0.6 / 1.7, abs=1)
    for name, height, fraction in (
        ("appendage", 0.2, 1),
        ("posterior", 0.6, 1 / 6),
        ("anterior", 0.9, 1 / 3),
    ):
        measurements = wall.segments[name]
        assert measurements["area_mm2"] == pytest.approx(height / 2 * sphere_mm2, rel=0.05)
        assert measurements[FIBROSIS] == pytest.approx(100 * fraction, abs=2)
        assert measurements["mean_iir"] == pytest.approx(1 + 0.5 * fraction, abs=0.02)
    empty = dict.fromkeys(("mean_iir", FIBROSIS, SCAR, "scar_percent"))
    assert wall.segments["septal"] == {"area_mm2": 0} | empty


@pytest.mark.parametrize(
    ("settings", "ratio"),
    [
        ({}, 1.3),
        ({"projection": "mean"}, 1.1 + 0.1 / 6),
        ({"depth": (0, 2)}, 1.2),
        ({"depth": (1, 4), "projection": "mean"}, 1.25),
        ({"depth": (1, 1)}, 1.1),
    ],
)
def test_depth_and_projection_on_a_ramp(settings, ratio):
    """The ratio rises by 0.1 a millimetre from the surface outward."""
    image = build_image(lambda x: 0, lambda x, depth: 100 + 10 * depth, thickness=0)
    wall = map_image(image, skip="neighbours", **settings)
    assert wall.measurements["mean_iir"] == pytest.approx(ratio, abs=0.01)


def test_custom_ratio_and_sd_thresholds():
    def compute_band_intensity(x):
        return np.select([x > 0.8, x > 0.4, x > 0], [180, 140, 127], 100)

    wall = map_image(
        build_image(compute_band_intensity, thickness=4) + sample_noise(4),
        select_reference_half(),
        thresholds=[1.61, 0.9],
        sd=8.5,
    )
    expected = {
        FIBROSIS: 50,
        SCAR: 30,
        "iir_above_0_9_percent": 100,
        "iir_above_1_61_percent": 10,
        "above_8_5_sd_percent": 30,
    }
    assert {item.key: wall.measurements[item.key] for item in wall.thresholds} == pytest.approx(
        expected, abs=1.5
    )
    assert wall.thresholds[-1].iir == pytest.approx(1.34, abs=0.015)
    assert wall.floors["iir_above_0_9_percent"] == pytest.approx(100)
    assert not wall.warnings


def test_fully_excluded_wall_has_no_measurements(tmp_path):
    mask, affine, _ = build_sphere()
    exclusion = write_image(tmp_path / "all.nrrd", ndimage.binary_dilation(mask), affine)
    wall = map_image(build_image(compute_cap_intensity), exclusion=exclusion)
    assert wall.measurements[FIBROSIS] is None
    assert wall.warnings[0].code is Code.WALL_EMPTY


def test_zero_blood_intensity_raises_error():
    with pytest.raises(AtriumsegError, match="brighter than 0"):
        map_image(build_image(compute_cap_intensity) * ~build_sphere()[0])


@needs_data
def test_real_scan_matches_biased_copy_and_scar_map():
    (mask, affine), (scar, _) = (
        read_image(DATA / f"carma/{n}.nrrd") for n in ("laendo", "scar_label")
    )
    plain, shaded = (
        Scan(read_image(DATA / f"carma/{name}.nrrd")[0], affine, affine, name)
        for name in ("lgemri", "lgemri_shaded")
    )
    result = analyse_segmentation("carma", Segmentation(plain, mask > 0), Options(wall_map=True))
    surface = result.anatomical_surface
    shaded_measurements = map_wall(
        surface, shaded, mask > 0, None, Options(wall_map=True)
    ).measurements
    for key in (FIBROSIS, SCAR):
        assert shaded_measurements[key] == pytest.approx(result.measurements[key], abs=2)

    # The scar map is the wall's voxels above 1.17 times the blood, with no correction.
    options = Options(wall_map=True, wall_skip=["shading", "noise"])
    data = map_wall(surface, plain, mask > 0, None, options).point_data
    samples = surface.points + np.linspace(-1, 3, 9)[:, None, None] * surface.normals
    index = (samples - affine[:3, 3]) / np.diag(affine)[:3]
    expected = ndimage.map_coordinates(scar, index.T, order=0).any(axis=1)
    counted = data["excluded"] == 0
    assert compute_dice(data["iir"][counted] > 1.17, expected[counted]) > 0.75


def select_reference_half():
    """Return point data that makes the half with x < 0 the reference wall."""
    return {"segment": np.where(get_unit_coordinates(0) < 0, Segment.ANTERIOR, Segment.POSTERIOR)}


@pytest.mark.parametrize(("blood", "codes"), [(100, []), (65, [Code.BLOOD_TOO_DARK])])
def test_scar_is_independent_of_blood_intensity(blood, codes):
    image = np.where(
        build_sphere()[0], blood, build_image(compute_cap_intensity, lambda x, depth: 20)
    )
    wall = map_image(image + sample_noise(4), select_reference_half())
    assert list_codes(wall.warnings) == codes
    assert wall.measurements["reference_wall_iir"] == pytest.approx(max(1, 95 / blood), rel=0.03)
    assert wall.measurements[SCAR] == pytest.approx(100 if codes else 10, abs=2)
    assert wall.measurements["scar_percent"] == pytest.approx(10, abs=1.5)
    assert wall.segments["posterior"]["scar_percent"] == pytest.approx(20, abs=3)
    assert wall.segments["anterior"]["scar_percent"] == 0


def test_noise_and_fat_beyond_wall_are_not_scar():
    def compute_background(x, depth):
        return np.where((x > 0.5) & (depth < 7), 200, 50)

    image = build_image(lambda x: 95, compute_background) + sample_noise(12)
    assert map_image(image, select_reference_half()).measurements["scar_percent"] == 0


def test_scar_within_reference_wall_is_detected():
    image = build_image(lambda x: compute_cap_intensity(-x)) + sample_noise(6)
    wall = map_image(image, select_reference_half())
    assert wall.measurements["scar_percent"] == pytest.approx(10, abs=1.5)


def test_protocol_changes_ratio_and_counted_wall_but_not_scar():
    image, x = build_image(compute_cap_intensity) + sample_noise(8), get_unit_coordinates(0)
    data = select_reference_half() | {"part": np.where(x < -0.6, Part.LAA, Part.BODY)}
    default, khurram = (
        map_image(image, data),
        map_image(image, data, protocol="khurram", omit="appendage"),
    )
    assert np.array_equal(khurram.point_data["scar"], default.point_data["scar"])
    assert np.array_equal(khurram.point_data["excluded"], x < -0.6)
    assert khurram.measurements["scar_percent"] == pytest.approx(10 / 0.8, abs=1.5)
    assert khurram.measurements["mean_iir"] < default.measurements["mean_iir"] - 0.03
