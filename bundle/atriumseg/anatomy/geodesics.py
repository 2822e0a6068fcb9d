"""Approximate geodesic distances and shortest paths on a region of the coarse mesh."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.mesh.graphs import build_adjacency, compute_path_lengths, trace_path

# The first search is limited to this multiple of the Euclidean distance.
INITIAL_DETOUR_RATIO = 1.3


class Geodesics:
    """Dijkstra on the two-ring graph, since paths along single edges follow the clustering grid."""

    def __init__(self, mesh: CoarseMesh, allowed: np.ndarray) -> None:
        a, b = mesh.half_edges
        is_allowed = allowed[a] & allowed[b]
        self.points = mesh.points
        self.adjacency = build_adjacency(a[is_allowed], b[is_allowed], mesh.vertex_count)
        self.two_ring_graph = steps = sparse.csr_array(
            self.adjacency @ self.adjacency + self.adjacency
        )
        counts = np.diff(steps.indptr)
        squares = sum((np.repeat(x, counts) - x[steps.indices]) ** 2 for x in mesh.points.T)
        steps.data = np.sqrt(squares) + 1e-6

    def exclude_vertices(self, vertices: np.ndarray) -> None:
        """Exclude the vertex mask `vertices` from later paths."""
        self.two_ring_graph.data[vertices[self.two_ring_graph.indices]] = np.inf

    def compute_distances_mm(self, sources: np.ndarray, limit_mm: float) -> np.ndarray:
        """Return each vertex's distance from the mask `sources`, or inf beyond `limit_mm`."""
        return compute_path_lengths(self.two_ring_graph, sources, limit_mm)

    def get_neighbours(self, vertex: int) -> np.ndarray:
        """Return the indices of the allowed vertices that share an edge with `vertex`."""
        start, stop = self.adjacency.indptr[vertex : vertex + 2]
        return np.asarray(self.adjacency.indices[start:stop])

    def find_shortest_path(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the shortest vertex path from any of `starts` to any of `ends`, empty if none."""
        if not len(starts) or not len(ends):
            return np.zeros(0, int)
        straight_mm = np.linalg.norm(self.points[ends] - self.points[starts[0]], axis=1).min()
        for limit_mm in (INITIAL_DETOUR_RATIO * straight_mm, np.inf):
            lengths_mm, predecessors, _ = dijkstra(
                self.two_ring_graph,
                indices=starts,
                return_predecessors=True,
                limit=limit_mm,
                min_only=True,
            )
            if np.isfinite(lengths_mm[ends].min()):
                vertices = trace_path(predecessors, ends[lengths_mm[ends].argmin()])
                return self.expand_path(vertices[::-1].tolist())
        return np.zeros(0, int)

    def expand_path(self, vertices: list[int]) -> np.ndarray:
        """Insert the intermediate vertex of each two-edge step in `vertices`."""
        path = vertices[:1]
        for start, end in pairwise(vertices):
            neighbours = set(self.get_neighbours(start).tolist())
            if end not in neighbours:
                common = list(neighbours.intersection(self.get_neighbours(end).tolist()))
                offsets = 2 * self.points[common] - self.points[start] - self.points[end]
                path.append(common[(offsets**2).sum(axis=1).argmin()])
            path.append(end)
        return np.array(path)
