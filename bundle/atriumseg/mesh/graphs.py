"""Sparse graph operations on a mesh's vertices and edges."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import SuperLU, splu


def get_half_edges(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and end vertices (3m,) of the half-edges of `triangles` (m, 3)."""
    return triangles.ravel(), triangles.take([1, 2, 0], axis=1).ravel()


def select_ascending_edges(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the half-edges with `a` < `b`, which are each edge of a closed mesh once."""
    indices = np.flatnonzero(a < b)
    return a[indices], b[indices]


def count_corners(region: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return how many vertices of each of `triangles` (m, 3) are in the vertex mask `region`."""
    first, second, third = region.astype(np.uint8)[triangles].T
    return np.asarray(first + second + third)


def select_incident_triangles(triangles: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the rows of `triangles` (m, 3) that have a vertex in the vertex mask `region`."""
    return triangles.compress(count_corners(region, triangles) > 0, axis=0)


def is_nondegenerate(corners: np.ndarray) -> np.ndarray:
    """Return whether each triangle of the vertex indices `corners` (3, m) has distinct vertices."""
    first, second, third = corners
    return np.asarray((first != second) & (second != third) & (third != first))


def group_edges(
    a: np.ndarray, b: np.ndarray, vertex_count: int, values: np.ndarray
) -> sparse.csr_array:
    """Return the matrix of `values` at (`a`, `b`), with duplicates and in the order given.

    This is a counting sort. Converting its transpose to CSR is another, which sorts each row.
    """
    indices = a.astype(np.int32, copy=False), b.astype(np.int32, copy=False)
    matrix = sparse.coo_array((values, indices), (vertex_count, vertex_count))
    matrix.has_canonical_format = True  # makes `tocsr` skip sorting and summing
    return matrix.tocsr()


def build_adjacency(
    a: np.ndarray, b: np.ndarray, vertex_count: int, weights: np.ndarray | None = None
) -> sparse.csr_array:
    """Return the adjacency matrix of the directed edges from `a` to `b`. Duplicates are summed."""
    weights = np.ones(len(a), np.float32) if weights is None else weights
    adjacency = group_edges(b, a, vertex_count, weights).T.tocsr()
    adjacency.sum_duplicates()
    return adjacency


def label_components(a: np.ndarray, b: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each vertex's connected component, over the edges whose ends have equal `groups`."""
    internal = np.flatnonzero(groups[a] == groups[b])
    adjacency = group_edges(a[internal], b[internal], len(groups), np.ones(len(internal)))
    return np.asarray(connected_components(adjacency, directed=False)[1], np.intp)


def select_largest_component(components: np.ndarray, areas: np.ndarray | None = None) -> np.ndarray:
    """Return a mask of the label in `components` with the most vertices, or total of `areas`."""
    return np.asarray(components == np.bincount(components, areas).argmax())


def factorise_laplacian(matrix: sparse.sparray, **supernode_settings: int) -> SuperLU:
    """Return the LU factors of a diagonally dominant, structurally symmetric `matrix`.

    Omitting the pivoting is much faster. `supernode_settings` are `relax` and `panel_size`.
    """
    return splu(
        sparse.csc_array(matrix),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        options={"SymmetricMode": True},
        **supernode_settings,
    )


def build_mean_operator(adjacency: sparse.csr_array) -> sparse.csr_array:
    """Return the matrix that replaces each vertex's value with the mean over its neighbours."""
    counts = np.diff(adjacency.indptr)
    weights = 1 / np.repeat(counts, counts).astype(np.float32)
    return sparse.csr_array((weights, adjacency.indices, adjacency.indptr), adjacency.shape)


def apply_smoothing(mean_operator: sparse.csr_array, values: np.ndarray, steps: int) -> np.ndarray:
    """Apply `mean_operator` to `values` `steps` times (Laplacian smoothing)."""
    for _ in range(steps):
        values = mean_operator @ values
    return values


def compute_path_lengths(
    graph: sparse.csr_array, sources: np.ndarray, limit: float = np.inf
) -> np.ndarray:
    """Return each vertex's distance from the vertex mask `sources`, or inf beyond `limit`."""
    if not sources.any():
        return np.full(len(sources), np.inf)
    return np.asarray(dijkstra(graph, indices=np.flatnonzero(sources), limit=limit, min_only=True))


def trace_path(predecessors: np.ndarray, end: int) -> np.ndarray:
    """Return the nodes from `end` back to its source, for `predecessors` from `dijkstra`."""
    nodes = [end]
    while (previous := predecessors[nodes[-1]]) >= 0:
        nodes.append(previous)
    return np.array(nodes)
