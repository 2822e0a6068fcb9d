"""Graph operations on regions of a surface. A region is a boolean array over the vertices."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from atriumseg.mesh.edges import Edges
from atriumseg.mesh.graphs import compute_path_lengths, label_components, select_largest_component
from atriumseg.mesh.surface import Surface

MAX_DIFFUSION_STEPS = 400  # only a mesh at a wrong scale needs more


class SurfaceGraph:
    """The edge graph of `surface`, with its per-vertex areas."""

    def __init__(self, surface: Surface) -> None:
        self.surface, self.edges = surface, Edges(surface)

    @property
    def areas_mm2(self) -> np.ndarray:
        return self.surface.point_areas_mm2

    @property
    def area_vectors(self) -> np.ndarray:
        return self.surface.point_area_vectors

    def measure_area_mm2(self, region: np.ndarray) -> float:
        return float(self.areas_mm2[region].sum())

    def compute_vector_area(self, region: np.ndarray) -> np.ndarray:
        """Return the outward vector area (3,) that the boundary of `region` spans, in mm²."""
        return np.asarray(self.area_vectors.compress(region, axis=0).sum(axis=0))

    def label_region(self, region: np.ndarray) -> np.ndarray:
        """Return the connected component of each vertex in `region`, numbered from 0."""
        members = np.flatnonzero(region)
        # The matrix is symmetric, so "strong" gives the same components without transposing it.
        adjacency = self.edges.adjacency[members][:, members]
        return np.asarray(connected_components(adjacency, connection="strong")[1])

    def find_components(self, region: np.ndarray, min_area_mm2: float = 0) -> list[np.ndarray]:
        """Return the connected components of `region` of at least `min_area_mm2`, largest first."""
        if not len(members := np.flatnonzero(region)):
            return []
        labels = np.full(len(region), -1)
        labels[members] = self.label_region(region)
        areas_mm2 = np.bincount(labels[members], self.areas_mm2[members])
        return [labels == n for n in (-areas_mm2).argsort() if areas_mm2[n] >= min_area_mm2]

    def keep_largest_component(self, region: np.ndarray) -> np.ndarray:
        """Return the connected component of `region` with the largest area."""
        largest = region.copy()
        if region.any():
            largest[region] = select_largest_component(
                self.label_region(region), self.areas_mm2[region]
            )
        return largest

    @cached_property
    def is_connected(self) -> bool:
        return bool(connected_components(self.edges.adjacency, connection="strong")[0] == 1)

    def fill_holes(self, region: np.ndarray) -> np.ndarray:
        """Add to `region` every component of its complement but the largest."""
        # The complement is connected if its border is, which is much faster to label.
        border = self.dilate_region(region) & ~region
        if border.any() and self.is_connected and not self.label_region(border).any():
            return region.copy()
        return ~self.keep_largest_component(~region)

    def dilate_region(self, region: np.ndarray, steps: int = 1) -> np.ndarray:
        """Add to `region` the vertices within `steps` edges of it."""
        region, frontier = region.copy(), np.flatnonzero(region)
        for _ in range(steps):
            neighbours = self.edges.adjacency[frontier].indices
            frontier = np.unique(neighbours[~region[neighbours]])
            region[frontier] = True
        return region

    def find_boundary_points_mm(self, region: np.ndarray) -> np.ndarray:
        """Return the midpoints (n, 3) of the edges with exactly one end in `region`."""
        a, b, points = self.edges.a, self.edges.b, self.surface.points
        crossing = np.flatnonzero(region[a] != region[b])
        return np.asarray((points[a[crossing]] + points[b[crossing]]) / 2)

    def blur_region(self, region: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Diffuse the indicator function of `region`, approximating a Gaussian of `sigma_mm`."""
        steps = int(np.ceil(2 * sigma_mm**2 / np.mean(self.edges.lengths_mm**2)))
        steps = min(steps, MAX_DIFFUSION_STEPS)
        # Values stay 0 beyond `steps` edges, so those rows are omitted.
        members = np.flatnonzero(self.dilate_region(region, steps))
        rows, weight_sums = self.edges.adjacency[members], 1.0 + self.edges.valence[members]
        values = region.astype(float)
        for _ in range(steps):
            values[members] = (values[members] + rows @ values) / weight_sums
        return values

    def compute_distances_mm(self, region: np.ndarray) -> np.ndarray:
        """Return each vertex's shortest-path distance from `region` (Dijkstra)."""
        return compute_path_lengths(self.edges.length_graph, region)

    def solve_poisson(self, region: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """Solve Poisson's equation on `region` with the graph Laplacian, and 0 outside it."""
        members = np.flatnonzero(region)
        valence = sparse.diags_array(self.edges.valence[members].astype(float))
        laplacian = valence - self.edges.adjacency[members][:, members]
        return np.asarray(spsolve(laplacian.tocsc(), sources[members]))

    def find_boundary_loops(self) -> list[np.ndarray]:
        """Return each boundary loop as a region."""
        edges = self.edges
        a, b = edges.a[edges.is_boundary], edges.b[edges.is_boundary]
        labels = label_components(a, b, edges.is_boundary_vertex)
        return [labels == label for label in np.unique(labels[edges.is_boundary_vertex])]
