"""Offsets, clipping and non-LGE contrast give correct measurements, or none and status `check`."""

import csv
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy import ndimage

import atriumseg
from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.analysis.wall_map import map_wall
from atriumseg.app.phantom import make_phantom
from atriumseg.io.labels import align_to_grid, read_mask
from atriumseg.io.read import read_scan
from atriumseg.support.diagnostics import Code, Diagnostic
from dicom_files import write_series
from helpers import DATA, needs_data, read_codes, read_result_json, read_table, write_image

FIBROSIS, SCAR = "iir_above_1_2_percent", "iir_above_1_32_percent"
RATIO_KEYS = (FIBROSIS, SCAR, "mean_iir")
BLOOD = 400


@cache
def build_anatomy():
    """Return the phantom's scan, mask and surface, and its wall's voxels."""
    scan, mask = make_phantom(0, (112, 84, 60), (1.25, 1.25, 1.5))
    wall = ~mask & (ndimage.distance_transform_edt(~mask, scan.spacing_mm) <= 2.6)
    return (
        scan,
        mask,
        analyse_segmentation("phantom", Segmentation(scan, mask), Options()).anatomical_surface,
        wall,
    )


def build_signal(healthy=1.0, scar=1.5):
    """Return the phantom without noise, with blood at 1 and a quarter of the wall at `scar`."""
    scan, mask, _, wall = build_anatomy()
    signal = ndimage.gaussian_filter(scan.array.astype(float), 1) / scan.array[mask].mean()
    signal = (signal - 0.08).clip(min=0.02)
    row = np.indices(mask.shape)[1]
    signal[wall] = np.where(row > np.percentile(row[wall], 75), scar, healthy)[wall]
    signal[mask] = 1
    return signal


def add_noise(signal, seed=0, magnitude=True):
    real, imaginary = np.random.default_rng(seed).normal(0, 0.07, (2, *signal.shape))
    return BLOOD * (np.hypot(signal + real, imaginary) if magnitude else signal + real)


def map_array(array):
    scan, mask, surface, _ = build_anatomy()
    return map_wall(surface, replace(scan, array=array), mask, None, Options(wall_map=True))


def assert_same_percentages(actual, expected, tolerance=1.0):
    for key in (FIBROSIS, SCAR):
        assert actual.measurements[key] == pytest.approx(expected.measurements[key], abs=tolerance)


def assert_withheld(wall, code, **parameters):
    (warning,) = wall.warnings
    assert warning.code is code
    assert warning.parameters == pytest.approx(parameters, rel=1e-5)
    assert [key for key, value in wall.measurements.items() if value is not None] == [
        "wall_area_mm2"
    ]
    assert {measurements[key] for measurements in wall.segments.values() for key in RATIO_KEYS} == {
        None
    }
    assert set(wall.floors.values()) == {None}


def test_unaltered_phantom_has_its_true_fibrosis():
    wall = map_array(add_noise(build_signal()))
    _, _, surface, voxels = build_anatomy()
    affine = build_anatomy()[0].affine
    border_mm = affine[1, 3] + affine[1, 1] * (np.percentile(np.nonzero(voxels)[1], 75) + 0.5)
    areas_mm2 = surface.point_areas_mm2 * (wall.point_data["excluded"] == 0)
    is_scar = (surface.points + 1.5 * surface.normals)[:, 1] > border_mm
    assert wall.warnings == ()
    assert wall.measurements[FIBROSIS] == pytest.approx(
        100 * np.average(is_scar, weights=areas_mm2), abs=2
    )


@pytest.mark.parametrize(
    ("offset", "padded"), [(-50, False), *product((50, 100, 2048, 30000), (False, True))]
)
def test_offset_of_magnitude_image_is_subtracted(offset, padded):
    array = add_noise(build_signal(scar=1.3), seed=abs(offset))
    stored = array + offset
    if padded:
        stored[:, :12] = stored[..., :3] = 0
    wall = map_array(stored)
    assert_same_percentages(wall, map_array(array))
    assert wall.measurements["blood_mean"] == pytest.approx(BLOOD, rel=0.02)
    (warning,) = wall.warnings
    assert warning.code is Code.OFFSET_SUBTRACTED


@pytest.mark.parametrize("offset", [200, 2048])
def test_real_image_with_offset_has_no_measurements(offset):
    array = add_noise(build_signal(), magnitude=False) + offset
    assert_withheld(map_array(array), Code.OFFSET_UNKNOWN)


@pytest.mark.parametrize("level", [0.9, 1.1, 1.25, 1.35])
def test_clipped_enhancement_withholds_measurements(level):
    array = add_noise(build_signal()).clip(max=level * BLOOD)
    assert_withheld(map_array(array), Code.CLIPPED_ABOVE, level=level * BLOOD)


def test_clipping_outside_wall_preserves_measurements():
    array = add_noise(build_signal())
    array[20:90, 14:20] *= 6
    wall = map_array(array.clip(max=2 * BLOOD))
    assert wall.warnings == ()
    assert_same_percentages(wall, map_array(array), tolerance=0.01)


@pytest.mark.parametrize("subtracted", [True, False])
def test_black_level_above_zero_withholds_measurements(subtracted):
    array = add_noise(build_signal()).clip(min=0.4 * BLOOD) - subtracted * 0.4 * BLOOD
    assert_withheld(map_array(array), Code.CLIPPED_BELOW)


@pytest.mark.parametrize("seed", range(4))
def test_padding_rounding_and_gain_give_no_warning(seed):
    rng = np.random.default_rng(seed)
    array = add_noise(build_signal(), seed)
    stored = (array * rng.uniform(0.1, 10)).round()
    stored[:, : rng.integers(5, 14)] = stored[: rng.integers(1, 8)] = stored[..., -2] = 0
    wall = map_array(stored)
    assert wall.warnings == ()
    assert_same_percentages(wall, map_array(array))


@pytest.mark.parametrize("seed", range(3))
def test_uneven_blood_with_dark_wall_is_not_lge(seed):
    signal = build_signal(healthy=0.5, scar=0.5)
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=signal.shape), 4)
    wall = map_array(add_noise(signal * np.exp(0.2 * field / field.std())))
    assert (wall.point_data["iir"] > 1.2).mean() > 0.02
    assert_withheld(wall, Code.NOT_LGE)


def test_dark_wall_with_scar_is_lge():
    wall = map_array(add_noise(build_signal(healthy=0.5)))
    assert wall.warnings == ()
    assert wall.measurements[FIBROSIS] > 15


def test_withheld_measurements_are_empty_in_every_table(command, tmp_path):
    scan, mask, *_ = build_anatomy()
    array = add_noise(build_signal(), magnitude=False) + 2048
    write_series(tmp_path / "psir", array, scan.affine, ImageType=["ORIGINAL", "PRIMARY", "R"])
    path, output_directory = write_image(tmp_path / "a.nrrd", mask, scan.affine), tmp_path / "out"
    command("surface", path, "--image", tmp_path / "psir", "--wall-map", "-o", output_directory)
    ((case, row),) = read_table(output_directory / "results.csv").items()
    stored = read_result_json(output_directory / case)
    with (output_directory / "segments.csv").open(newline="") as file:
        segment_rows = list(csv.DictReader(file))
    assert row["status"] == "check"
    assert float(row["volume_ml"]) > 50
    assert Code.OFFSET_UNKNOWN in read_codes(output_directory / case)
    assert stored["wall_doubts"] == [Diagnostic.from_code(Code.OFFSET_UNKNOWN).format_message()]
    assert len(segment_rows) == 8
    assert {row[key] for row in (row, *segment_rows) for key in RATIO_KEYS} == {""}
    assert {stored[key] for key in RATIO_KEYS} == {None}
    assert not (output_directory / "flat_map_mean.png").exists()


@needs_data
def test_offset_and_clipping_of_real_scan():
    directory = DATA / "lge/train/0RZDK210BSMWAA6467LU"
    scan = read_scan(directory / "lgemri.nrrd")
    mask, options = (
        align_to_grid(read_mask(directory / "laendo.nrrd"), scan),
        Options(wall_map=True),
    )
    result, array = (
        analyse_segmentation("case", Segmentation(scan, mask), options),
        scan.array.astype(float),
    )
    quarter, psir, clipped = (
        map_wall(result.anatomical_surface, replace(scan, array=altered), mask, None, options)
        for altered in (array + 6.5, array + 2048, array.clip(max=np.percentile(array, 95)))
    )
    assert result.wall.warnings == ()
    assert_same_percentages(quarter, result.wall)
    assert_same_percentages(psir, result.wall)
    assert_withheld(clipped, Code.CLIPPED_ABOVE, level=np.percentile(array, 95))


@needs_data
def test_real_bright_blood_scan_has_no_measurements():
    result = atriumseg.segment(DATA / "msd/imagesTr/heart_03.nii.gz", wall_map=True)
    assert result.status == "check"
    assert_withheld(result.wall, Code.NOT_LGE)
