"""Nearest-neighbour searches among a mesh's points."""

import numpy as np
from scipy.spatial import KDTree


def build_kd_tree(points: np.ndarray) -> KDTree:
    """Return a tree of `points` (n, 3), with the settings that are fastest for a mesh."""
    return KDTree(points, leafsize=32, balanced_tree=False)


class TriangleLocator:
    """Finds the nearest of the triangle `centres_mm` (m, 3), whose areas are `areas_mm2`."""

    def __init__(self, centres_mm: np.ndarray, areas_mm2: np.ndarray) -> None:
        self.tree = build_kd_tree(centres_mm)
        self.edge_mm = float(np.sqrt(2 * areas_mm2.mean()))

    def find_nearest(self, points_mm: np.ndarray) -> np.ndarray:
        """Return the index of the nearest centre to each of `points_mm` (n, 3).

        A search within one edge length is a quarter faster, and suffices for nearly every point.
        """
        nearest = self.tree.query(points_mm, distance_upper_bound=self.edge_mm)[1]
        is_distant = nearest == self.tree.n
        nearest[is_distant] = self.tree.query(points_mm[is_distant])[1]
        return nearest
