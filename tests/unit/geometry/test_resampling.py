"""Compare each optimised kernel with the SciPy or torch call that it replaces."""

import numpy as np
import pytest
import torch
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation
from torch.nn import functional as F

from atriumseg.geometry.grids import paste_array
from atriumseg.geometry.image import AXIS_ORDERS, Image, compute_bounding_box
from atriumseg.geometry.patient_grid import resample_to_patient_axes
from atriumseg.geometry.resampling import (
    blend_slices,
    interpolate_slices,
    resample_image,
    select_strided_slices,
)
from atriumseg.geometry.resizing import build_resize_blocks, resize_image
from atriumseg.geometry.separable import interpolate_separable, is_axis_aligned
from helpers import make_affine


@pytest.mark.parametrize("degrees", [0, 0.1, 20])
@pytest.mark.parametrize("order", range(0, 48, 5))
def test_resample_matches_scipy(order, degrees):
    rng = np.random.default_rng(order)
    values, shape = rng.random((9, 12, 7), np.float32), rng.integers(10, 40, 3)
    tilt = Rotation.from_rotvec(degrees * rng.normal(size=3), degrees=True).as_matrix()
    matrix = tilt @ AXIS_ORDERS[order] * rng.uniform(0.3, 1.4, 3)
    to_index = from_matvec(matrix, (4, 6, 3) - matrix @ shape / 2)
    index = np.tensordot(matrix, np.indices(shape), 1) + to_index[:3, 3, None, None, None]
    index[2] = index[2].clip(0, 6)
    actual = resample_image(Image(torch.from_numpy(values), np.eye(4)), to_index, shape)
    expected = ndimage.map_coordinates(values, index, order=1, mode="grid-constant")
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("order", range(48))
def test_separable_interpolation_matches_scipy(order):
    rng = np.random.default_rng(order)
    values, shape = rng.random((9, 12, 7), np.float32), tuple(rng.integers(10, 40, 3))
    matrix = AXIS_ORDERS[order] * rng.uniform(0.3, 1.4, 3)
    to_index = from_matvec(matrix, (4, 6, 3) - matrix @ shape / 2)
    expected = ndimage.affine_transform(
        values, to_index, output_shape=shape, order=1, mode="nearest"
    )
    assert is_axis_aligned(to_index, shape)
    np.testing.assert_allclose(interpolate_separable(values, to_index, shape), expected, atol=1e-6)


@pytest.mark.parametrize("degrees", [0, 20])
@pytest.mark.parametrize("order", range(0, 48, 11))
def test_patient_axes_resampling_matches_scipy(order, degrees):
    mask = np.pad(np.random.default_rng(order).random((9, 12, 7)) > 0.4, 3)
    affine = from_matvec(AXIS_ORDERS[order]) @ make_affine((1.1, 1.3, 2.5), degrees=(0, degrees, 0))
    actual, grid_affine = resample_to_patient_axes(mask, affine, (1, 0.5, 2))
    to_index = np.linalg.inv(affine) @ grid_affine
    expected = ndimage.affine_transform(1.0 * mask, to_index, output_shape=actual.shape, order=1)
    assert is_axis_aligned(to_index, actual.shape) == (degrees == 0)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("input_shape", "output_shape"),
    [
        *(((20, 90, 100), shape) for shape in [(11, 70, 37), (40, 45, 100), (1, 1, 200)]),
        ((20, 90, 100), (20, 90, 100)),
        *(np.random.default_rng(seed).integers(1, 90, (2, 3)).tolist() for seed in range(20)),
    ],
)
def test_resize_matches_torch(input_shape, output_shape):
    planes = torch.rand(input_shape, generator=torch.Generator().manual_seed(0), dtype=torch.double)
    z, y, x = output_shape
    slices = F.interpolate(planes[None], (y, x), mode="bilinear", antialias=True)
    rows = slices.view(1, 1, len(planes), -1)
    expected = F.interpolate(rows, (z, y * x), mode="bilinear", antialias=True)
    actual = resize_image(Image(planes.numpy().T, np.eye(4)), (x, y, z))
    torch.testing.assert_close(actual.permute(2, 1, 0), expected.view(z, y, x).float())


@pytest.mark.parametrize("sizes", [(100_000, 256), (256, 100_000), (50_000, 49_000)])
def test_resize_matrix_is_linear_in_axis_length(sizes):
    assert sum(block.numel() for _, block in build_resize_blocks(*sizes)) < 40 * max(sizes)


@pytest.mark.parametrize(("start", "stop", "step"), [(0, 9, 1), (3, 20, 3), (5, 7, 4), (2, 13, 5)])
def test_slice_interpolation_matches_scipy(start, stop, step):
    slices = select_strided_slices(start, stop, step)
    values = np.random.default_rng(0).random((4, 5, len(slices)), np.float32)
    expected = make_interp_spline(slices.numpy(), values, k=1, axis=2)(np.arange(start, stop))
    np.testing.assert_allclose(
        interpolate_slices(torch.from_numpy(values), slices), expected, atol=1e-5
    )


@pytest.mark.parametrize("slice_count", [1, 2, 9])
def test_slice_blending_matches_scipy(slice_count):
    values = np.random.default_rng(0).random((4, 5, slice_count), np.float32)
    expected = ndimage.convolve1d(values, [0.15, 0.7, 0.15], mode="nearest")
    np.testing.assert_allclose(blend_slices(torch.from_numpy(values), 0.3), expected, atol=1e-6)


@pytest.mark.parametrize("margin", [0, 2, (1, 0, 30)])
@pytest.mark.parametrize("seed", range(5))
def test_bounding_box_matches_scipy(seed, margin):
    mask = np.zeros((20, 25, 15), np.uint8)
    mask.flat[np.random.default_rng(seed).integers(mask.size, size=seed + 1)] = 1
    (expected,) = ndimage.find_objects(ndimage.maximum_filter(mask, 2 * np.full(3, margin) + 1))
    assert compute_bounding_box(mask > 0, margin) == expected


@pytest.mark.parametrize("start", [(0, 0, 0), (2, 1, 3), (-3, 4, -1), (20, 0, 0), (0, -20, 0)])
@pytest.mark.parametrize("shape", [(6, 7, 5), (9, 4, 8)])
def test_paste_matches_scipy(start, shape):
    values, offset = np.random.default_rng(0).integers(1, 9, (6, 7, 5)), np.array(start)
    expected = ndimage.affine_transform(values, np.eye(3), -offset, shape, order=0)
    np.testing.assert_array_equal(paste_array(values, offset, shape), expected)
