"""Vertex clustering, which coarsens a mesh by merging the connected vertices of each cell."""

import numpy as np

from atriumseg.mesh.graphs import is_nondegenerate, label_components


class VertexClusters:
    """`labels` (n,) numbers the components of equal `cells` (n,) over the edges from `a` to `b`.

    `a` and `b` become the clusters at the ends of each edge that joins two clusters.
    """

    def __init__(self, a: np.ndarray, b: np.ndarray, cells: np.ndarray) -> None:
        self.labels = label_components(a, b, cells)
        self.count = int(self.labels.max()) + 1
        a, b = self.labels[a], self.labels[b]
        self.a, self.b = a.compress(a != b), b.compress(a != b)

    def sum_values(self, values: np.ndarray) -> np.ndarray:
        """Sum the per-vertex `values` (n,) over each cluster."""
        return np.bincount(self.labels, values, self.count)

    def compute_centroids(self, points: np.ndarray, areas: np.ndarray) -> np.ndarray:
        """Return each cluster's mean of `points` (n, 3), weighted by the positive `areas` (n,)."""
        moments = np.column_stack([self.sum_values(areas * axis) for axis in points.T])
        totals = self.sum_values(areas)
        return moments / totals[:, None]

    def coarsen_triangles(self, triangles: np.ndarray) -> np.ndarray:
        """Return the clusters (k, 3) of those `triangles` (m, 3) that span three clusters."""
        coarse = self.labels[triangles]
        return coarse.compress(is_nondegenerate(coarse.T), axis=0)
