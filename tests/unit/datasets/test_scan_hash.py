"""A scan's stored hash includes the sum of its voxels, so the fast sum must be exact."""

import numpy as np
import pytest

from atriumseg.datasets.fingerprint import sum_voxels


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", ">i2", "i4"])
@pytest.mark.parametrize("depth", [257, 258, 4096])
@pytest.mark.parametrize("limit", ["min", "max"])
def test_sum_of_extreme_values_equals_numpy(dtype, depth, limit):
    array = np.full((3, 2, depth), getattr(np.iinfo(dtype), limit), dtype, order="F")
    for view in (array, array.T, array[::-1, :, ::-1]):
        assert sum_voxels(view) == array.sum(dtype=float)
