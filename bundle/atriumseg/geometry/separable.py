"""Separable linear interpolation, which is several times faster for axis-aligned grids."""

from collections.abc import Sequence

import numpy as np

# A rotation that displaces the farthest voxel by less than this is ignored.
TOLERANCE_VOXELS = 1e-3


def is_axis_aligned(to_index: np.ndarray, shape: Sequence[int]) -> bool:
    """Return whether `to_index` (4, 4) maps each axis of a grid of `shape` to a single axis."""
    displacements = abs(to_index[:3, :3]) * shape
    return bool(np.count_nonzero(displacements > TOLERANCE_VOXELS) == 3)


def interpolate_separable(
    values: np.ndarray, to_index: np.ndarray, shape: Sequence[int]
) -> np.ndarray:
    """Interpolate `values` on a grid of `shape` whose indices `to_index` maps to theirs.

    `to_index` (4, 4) must be axis-aligned. Border voxels are replicated.
    """
    source_axes = abs(to_index[:3, :3]).argmax(axis=0)
    values = values.transpose(source_axes)
    for axis in (2, 1, 0):
        source_axis, last_index = source_axes[axis], values.shape[axis] - 1
        coordinates = to_index[source_axis, 3] + to_index[source_axis, axis] * np.arange(
            shape[axis]
        )
        fraction, lower_index = np.modf(coordinates.clip(0, last_index))
        # Unlike `take`, indexing doesn't first copy a Fortran-ordered array to C order.
        lower, leading_axes = lower_index.astype(int), (slice(None),) * axis
        lower_values = values[*leading_axes, lower]
        values = values[*leading_axes, np.minimum(lower + 1, last_index)]
        values -= lower_values
        values *= fraction.astype(values.dtype).reshape(-1, *[1] * (2 - axis))
        values += lower_values
    return values
