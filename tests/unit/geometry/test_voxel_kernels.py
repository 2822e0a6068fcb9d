"""Compare each optimised voxel kernel with the NumPy or SciPy call that it replaces."""

import numpy as np
import pytest
from scipy import ndimage

from atriumseg.geometry.arrays import count_slice_voxels, pad_array
from atriumseg.geometry.components import Components, fill_cavities
from atriumseg.geometry.filters import (
    apply_maximum_filter,
    compute_truncated_edt,
    interpolate_trilinear,
)
from atriumseg.geometry.morphology import keep_largest_component

LAYOUTS = {
    "C": lambda array: array,
    "Fortran": np.asfortranarray,
    "flipped view": lambda array: array.transpose(1, 0, 2)[::-1, 1:],
    "one slice": lambda array: array[:, 3:4],
}


@pytest.fixture(params=LAYOUTS)
def noise(request):
    """Uniform noise from 0 to 1, in each memory layout."""
    return LAYOUTS[request.param](np.random.default_rng(0).random((14, 25, 19)))


def test_padding_matches_numpy(noise):
    expected = np.pad(noise, [(1, 1), (0, 0), (3, 3)], constant_values=7)
    np.testing.assert_array_equal(pad_array(noise, (1, 0, 3), 7), expected)


@pytest.mark.parametrize("axis", range(3))
def test_slice_counts_match_numpy(noise, axis):
    for mask in (noise < 0.5, np.ones((3, 300, 260), bool)):
        expected = np.count_nonzero(mask, tuple({0, 1, 2} - {axis}))
        np.testing.assert_array_equal(count_slice_voxels(mask, axis), expected)


@pytest.mark.parametrize("connectivity", [1, 2, 3])
@pytest.mark.parametrize("density", [0, 0.05, 0.15, 0.3, 1])
def test_components_match_scipy(noise, density, connectivity):
    mask = noise < density
    labels, _ = ndimage.label(mask, ndimage.generate_binary_structure(3, connectivity))
    sizes = np.bincount(labels.ravel())
    components = Components(mask, connectivity)
    assert sorted(components.sizes) == sorted(sizes[1:])
    actual = components.build_mask(components.sizes % 2 == 1)
    np.testing.assert_array_equal(actual, mask & (sizes % 2 == 1)[labels])


def test_largest_component_matches_scipy(noise):
    labels, _ = ndimage.label(mask := noise < 0.45)
    expected = labels == np.bincount(labels[mask]).argmax()
    np.testing.assert_array_equal(keep_largest_component(mask), expected)


@pytest.mark.parametrize("connectivity", [1, 2])
@pytest.mark.parametrize("density", [0.7, 0.9, 1])
def test_cavity_filling_matches_scipy(noise, density, connectivity):
    mask, structure = noise < density, ndimage.generate_binary_structure(3, connectivity)
    expected = ndimage.binary_fill_holes(mask, structure)
    np.testing.assert_array_equal(fill_cavities(mask, connectivity), expected)


@pytest.mark.parametrize("radii", [(1, 8, 8), (0, 3, 2), (2, 30, 7)])
def test_maximum_filter_matches_scipy(noise, radii):
    expected = ndimage.maximum_filter(noise - 2, 2 * np.array(radii) + 1)
    np.testing.assert_array_equal(apply_maximum_filter(noise - 2, radii), expected)


@pytest.mark.parametrize("limit_mm", [3, 9, 40])
@pytest.mark.parametrize("spacing_mm", [(0.625, 0.625, 1.25), (0.7, 1.1, 0.9), (1, 1), (0.6, 2)])
def test_distances_match_scipy_up_to_limit(noise, spacing_mm, limit_mm):
    features = noise < 0.01
    squared, unit_mm2 = compute_truncated_edt(features, np.array(spacing_mm), limit_mm)
    expected = ndimage.distance_transform_edt(~features, (*spacing_mm, 1e3)[:3])
    actual = np.sqrt(squared * unit_mm2)
    np.testing.assert_allclose(actual.clip(max=limit_mm), expected.clip(max=limit_mm))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize("limits", [(-3, 30), (2.5, 6)])
def test_trilinear_interpolation_matches_scipy(noise, dtype, limits):
    values = (255 * noise).astype(dtype)
    coordinates = np.random.default_rng(1).uniform(*limits, (3, 1000, 9))
    expected = ndimage.map_coordinates(values, coordinates, np.float32, order=1, mode="nearest")
    np.testing.assert_allclose(interpolate_trilinear(values, coordinates), expected, rtol=1e-6)
    assert interpolate_trilinear(values, coordinates[:, :0]).shape == (0, 9)
