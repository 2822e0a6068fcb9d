"""A coarse mesh by vertex clustering, on which smooth fields are fast to solve."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import SuperLU
from scipy.spatial import KDTree

from atriumseg.mesh.clustering import VertexClusters
from atriumseg.mesh.graphs import (
    apply_smoothing,
    build_adjacency,
    build_mean_operator,
    factorise_laplacian,
    get_half_edges,
    select_ascending_edges,
    select_largest_component,
)
from atriumseg.mesh.surface import Surface

# An atrium's cells are then about 2 mm wide.
TARGET_CELL_COUNT = 3600
FINE_SMOOTHING_STEPS = 8


def compute_corner_dots(surface: Surface) -> np.ndarray:
    """Return the dot product (3, m) of the two edges at each triangle corner."""
    a, b, c = surface.corners
    ab, bc, ca = b - a, c - b, a - c
    return -np.array([np.einsum("im,im->m", u, v) for u, v in ((ca, ab), (ab, bc), (bc, ca))])


class CoarseMesh:
    """Each vertex is a cluster of connected `fine` vertices in one grid cell.

    Walls that nearly touch therefore stay separate. Only the largest connected component is
    clustered, and `cluster_index` maps the other fine vertices to the nearest cluster.
    """

    def __init__(self, fine: Surface) -> None:
        self.fine = fine
        self.fine_half_edges = get_half_edges(fine.triangles)
        self.fine_edges = select_ascending_edges(*self.fine_half_edges)
        self.fine_areas_mm2 = fine.point_areas_mm2 + 1e-9
        self.cell_mm = float(np.sqrt(fine.areas_mm2.sum() / TARGET_CELL_COUNT))
        cells = ((fine.points - fine.points.min(axis=0)) / self.cell_mm).astype(np.int64)
        clusters = VertexClusters(*self.fine_edges, cells @ [2**40, 2**20, 1])
        a, b = (clusters.labels[end] for end in self.fine_half_edges)
        adjacency = build_adjacency(a.compress(a != b), b.compress(a != b), clusters.count)
        is_retained = select_largest_component(connected_components(adjacency, directed=False)[1])
        self.in_main_component, new_index = is_retained[clusters.labels], is_retained.cumsum() - 1
        self.cluster_index, self.vertex_count = new_index[clusters.labels], int(is_retained.sum())
        self.adjacency = adjacency[is_retained][:, is_retained]
        a, b = self.adjacency.nonzero()
        self.half_edges = a.astype(np.intp), b.astype(np.intp)

        self.areas_mm2 = clusters.sum_values(self.fine_areas_mm2)[is_retained]
        centroids = clusters.compute_centroids(fine.points, self.fine_areas_mm2)
        self.points = centroids[is_retained]
        triangles = clusters.coarsen_triangles(fine.triangles)
        triangles = triangles.compress(is_retained[triangles[:, 0]], axis=0)
        self.surface = Surface(self.points, new_index[triangles])
        self.area_vectors = self.surface.point_area_vectors
        if not self.in_main_component.all():
            self.cluster_index[~self.in_main_component] = KDTree(self.points).query(
                fine.points[~self.in_main_component]
            )[1]

    def restrict_values(self, fine_values: np.ndarray) -> np.ndarray:
        """Sum the per-vertex `fine_values` over each cluster."""
        return np.bincount(
            self.cluster_index[self.in_main_component],
            fine_values[self.in_main_component],
            self.vertex_count,
        )

    def restrict_labels(self, fine_labels: np.ndarray) -> np.ndarray:
        """Return the most frequent of the non-negative `fine_labels` in each cluster."""
        label_count = int(fine_labels.max()) + 1
        keys = self.cluster_index * label_count + fine_labels
        counts = np.bincount(keys, self.in_main_component, self.vertex_count * label_count)
        return np.asarray(counts.reshape(-1, label_count).argmax(axis=1))

    def find_adjacent_vertices(self, candidates: np.ndarray, region: np.ndarray) -> np.ndarray:
        """Return the indices of the vertices in the mask `candidates` that adjoin `region`."""
        a, b = self.half_edges
        return np.unique(a[candidates[a] & region[b]])

    def compute_moments(self, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the enclosed volume's mean and standard deviation along the rows of `rotation`."""
        origin = self.points.mean(axis=0) @ rotation.T
        positions, fluxes = self.points @ rotation.T - origin, self.area_vectors @ rotation.T
        volume, first, second = ((positions**n / n * fluxes).sum(axis=0) for n in (1, 2, 3))
        mean = first / volume.clip(min=1e-9)
        return origin + mean, np.sqrt((second / volume.clip(min=1e-9) - mean**2).clip(min=1e-9))

    @cached_property
    def curvature(self) -> np.ndarray:
        """The integrated Gaussian curvature (angle defect) of each cluster."""
        angles = np.arctan2(2 * self.fine.areas_mm2, compute_corner_dots(self.fine))
        sums = np.bincount(self.fine.triangles.T.ravel(), angles.ravel(), len(self.fine.points))
        return self.restrict_values(2 * np.pi - sums)

    @cached_property
    def laplacian(self) -> sparse.csr_array:
        """The cotangent Laplacian, with clamped weights."""
        cotangents = compute_corner_dots(self.surface) / (2 * self.surface.areas_mm2).clip(min=1e-9)
        halves = build_adjacency(
            *get_half_edges(self.surface.triangles),
            self.vertex_count,
            cotangents[[2, 0, 1]].T.ravel().clip(-5, 5) / 2,
        )
        weights = (halves + halves.T).maximum(0) + 0.01 * self.adjacency
        return sparse.csr_array(sparse.diags(weights.sum(axis=1)) - weights)

    @cached_property
    def lu_factors(self) -> SuperLU:
        regulariser = sparse.diags(1e-3 * self.areas_mm2 / self.areas_mm2.sum())
        return factorise_laplacian(self.laplacian + regulariser)

    def solve_poisson(self, sources: np.ndarray) -> np.ndarray:
        """Solve Poisson's equation for per-vertex `sources`, with a uniform sink per area."""
        sinks = sources.sum() * self.areas_mm2 / self.areas_mm2.sum()
        return np.asarray(self.lu_factors.solve(sources - sinks))

    @cached_property
    def fine_mean_operator(self) -> sparse.csr_array:
        return build_mean_operator(build_adjacency(*self.fine_half_edges, len(self.cluster_index)))

    @cached_property
    def mean_operator(self) -> sparse.csr_array:
        return build_mean_operator(self.adjacency + sparse.eye(self.vertex_count))

    def smooth_values(self, values: np.ndarray, steps: int) -> np.ndarray:
        """Average `values` (n, ...) over each coarse vertex and its neighbours, `steps` times."""
        return apply_smoothing(self.mean_operator, values, steps)

    def prolong_values(self, fields: np.ndarray) -> np.ndarray:
        """Interpolate `fields` (n, ...) from the coarse vertices to the fine ones, smoothly."""
        return apply_smoothing(
            self.fine_mean_operator,
            fields.astype(np.float32).take(self.cluster_index, axis=0),
            FINE_SMOOTHING_STEPS,
        )
