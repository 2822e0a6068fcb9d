"""Filters and interpolation that are faster than SciPy's, by offsets in a flat view."""

from collections.abc import Sequence

import numpy as np

from atriumseg.geometry.arrays import get_flat_view, pad_array, remove_padding
from atriumseg.geometry.image import list_box_corners

# A squared ratio of spacings within this relative tolerance of an integer is taken as that integer.
INTEGER_TOLERANCE = 1e-6
CHUNK_SIZE = 4096  # in points, so that their intermediate arrays fit in the CPU's cache
CELL_CORNERS = list_box_corners(0, [1, 1, 1])


def apply_maximum_filter(values: np.ndarray, radii: Sequence[int]) -> np.ndarray:
    """Return `ndimage.maximum_filter` of `values` for `radii` in voxels, by window doubling."""
    clipped_radii = np.minimum(radii, values.shape)
    padded = pad_array(values, clipped_radii, values.min())
    flat, strides = get_flat_view(padded)
    for radius, stride in zip(clipped_radii, strides, strict=True):
        width = 1
        while (shift := min(width, 2 * radius + 1 - width)) > 0:
            offset = int(shift * stride)
            head, tail = flat[:-offset], flat[offset:]
            maxima = np.maximum(head, tail)  # NumPy is slow to write into an overlapping input
            head[:] = maxima
            width += shift
    return padded[tuple(map(slice, values.shape))]


def interpolate_trilinear(values: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return `ndimage.map_coordinates` of order 1 and mode "nearest", as float32.

    `coordinates` (3, ...) are voxel indices of the 3D `values`.
    """
    points = coordinates.reshape(3, -1).clip(0, np.array(values.shape)[:, None] - 1)
    result = np.empty(points.shape[1], np.float32)
    if not len(result):
        return result.reshape(coordinates.shape[1:])
    start, stop = points.min(axis=1).astype(int), points.max(axis=1).astype(int) + 2
    flat, strides = get_flat_view(pad_array(values[tuple(map(slice, start, stop, strict=True))], 1))
    offsets: list[int] = (CELL_CORNERS @ strides).tolist()
    origin = int((1 - start) @ strides)
    for first in range(0, len(result), CHUNK_SIZE):
        chunk: np.ndarray = points[:, first : first + CHUNK_SIZE]
        lower: np.ndarray = chunk.astype(np.intp)
        indices = np.einsum("i,in->n", strides, lower) + origin
        corners: np.ndarray = np.empty((len(offsets), len(indices)))
        for corner, offset in zip(corners, offsets, strict=True):
            corner[:] = flat[offset:][indices]
        for fraction in chunk - lower:
            below, above = np.split(corners, 2)
            corners = below + fraction * (above - below)
        result[first : first + CHUNK_SIZE] = corners[0]
    return result.reshape(coordinates.shape[1:])


def compute_truncated_edt(
    features: np.ndarray, spacing_mm: np.ndarray, limit_mm: float
) -> tuple[np.ndarray, float]:
    """Return each voxel's squared Euclidean distance to the mask `features`, and its unit in mm².

    `spacing_mm` has the leading axes along which to measure. Distances saturate at `limit_mm` or
    slightly above. They are small integers if the spacings allow that, which is much faster.
    """
    unit_mm2 = float(spacing_mm.min() ** 2)
    weights = spacing_mm**2 / unit_mm2
    if np.allclose(weights, weights.round(), INTEGER_TOLERANCE):
        limit: float = int(np.ceil(limit_mm**2 / unit_mm2))
        weights, dtype = weights.round().astype(int), np.min_scalar_type(2 * limit)
    else:
        weights, dtype, unit_mm2, limit = spacing_mm**2, np.dtype(float), 1.0, limit_mm**2
    radii = np.zeros(features.ndim, int)
    radii[: len(weights)] = np.minimum(np.sqrt(limit / weights), features.shape[: len(weights)])
    widths = (radii + 1) // 2  # so that no shift of the flat view reaches the next row
    squared = pad_array(~features, widths, True).astype(dtype)
    squared *= limit
    flat, strides = get_flat_view(squared)
    for axis, weight in enumerate(weights.tolist()):
        previous = flat.copy()
        for shift in range(1, radii[axis] + 1):
            cost: float = weight * shift**2
            shifted, offset = previous + cost, shift * strides[axis]
            head, tail = slice(-offset), slice(offset, None)
            for target, source in ((flat[head], shifted[tail]), (flat[tail], shifted[head])):
                np.minimum(target, source, out=target)
    return remove_padding(squared, widths), unit_mm2
