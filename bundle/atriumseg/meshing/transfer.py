"""Transfer point data between two meshes of the same surface."""

import numpy as np

from atriumseg.mesh.neighbours import TriangleLocator
from atriumseg.mesh.surface import Surface, compute_cross_products

# Positions are offset inward by this distance, to distinguish walls that touch.
DEPTH_MM = 0.2


def compute_barycentric_weights(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the clamped barycentric weights (n, 3) of `points` projected onto their triangles."""
    a, b, c = np.ascontiguousarray((corners - points[:, None]).transpose(1, 2, 0))
    area_vectors = np.array([compute_cross_products(*pair) for pair in ((b, c), (c, a), (a, b))])
    weights = np.einsum("ijn,jn->in", area_vectors, area_vectors.sum(axis=0)).clip(min=1e-30)
    return np.asarray((weights / weights.sum(axis=0)).T)


def interpolate_corner_values(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate `values` (n, 3, ...). Integer labels and NaN are decided by weighted vote."""
    # The corners come first, since NumPy is slow to reduce many rows of three.
    values = np.ascontiguousarray(values.swapaxes(0, 1))
    weights = weights.T.reshape(values.shape[:2] + (1,) * (values.ndim - 2))
    if values.dtype.kind != "f":
        first, second, third = (((values == value) * weights).sum(axis=0) for value in values)
        runner_up = np.where(second >= third, values[1], values[2])
        return np.where(first >= np.maximum(second, third), values[0], runner_up)
    valid_weight = (weights * ~np.isnan(values)).sum(axis=0)
    means = np.nansum(weights * values, axis=0) / np.where(valid_weight > 0.5, valid_weight, np.nan)
    return np.asarray(means, values.dtype)


def transfer_point_data(source: Surface, target: Surface) -> Surface:
    """Return `target` with the point data of `source`, interpolated on the nearest triangles."""
    centres_mm = source.triangle_centres_mm - DEPTH_MM * source.triangle_normals
    locator = TriangleLocator(centres_mm, source.areas_mm2)
    nearest = locator.find_nearest(target.points - DEPTH_MM * target.normals)
    triangles = source.triangles.take(nearest, axis=0)
    weights = compute_barycentric_weights(source.points.take(triangles, axis=0), target.points)
    data = {
        name: interpolate_corner_values(values[triangles], weights)
        for name, values in source.point_data.items()
    }
    return target.add_point_data(data)
