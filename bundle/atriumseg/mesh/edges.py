"""Vectorised edge split, collapse and flip on a manifold mesh, which may have boundaries."""

from copy import copy
from functools import cached_property

import numpy as np
from scipy import sparse

from atriumseg.mesh.graphs import (
    build_adjacency,
    count_corners,
    get_half_edges,
    group_edges,
    is_nondegenerate,
)
from atriumseg.mesh.surface import Surface, compute_norms

MIN_COSINE = 0.3  # between a triangle's normals before and after an operation


def preserves_orientation(before: Surface, after: Surface) -> np.ndarray:
    """Return whether each triangle's normals in `before` and `after` agree within MIN_COSINE."""
    dots = (before.area_vectors * after.area_vectors).sum(axis=0)
    return np.asarray(dots >= MIN_COSINE * before.areas_mm2 * after.areas_mm2)


class Edges:
    """A table of the undirected edges from `a` to `b`.

    Half-edge 3t + c starts at corner c of triangle t. `half_edge` runs from `a` to `b`, and `twin`
    from `b` to `a`. On a boundary, `twin` equals `half_edge`. The edges are in ascending order of
    their lower and then their higher vertex.
    """

    def __init__(self, surface: Surface) -> None:
        self.surface, self.vertex_count = surface, len(surface.points)
        starts, ends = get_half_edges(surface.triangles)
        lower, higher = np.minimum(starts, ends), np.maximum(starts, ends)
        indices = np.arange(len(starts), dtype=np.int32)
        table = group_edges(higher, lower, self.vertex_count, indices).T.tocsr()
        is_first = np.zeros(len(starts) + 1, bool)
        is_first[1:-1] = table.indices[1:] != table.indices[:-1]
        is_first[table.indptr] = True
        self.half_edge = table.data.compress(is_first[:-1]).astype(np.intp)
        self.twin = table.data.compress(is_first[1:]).astype(np.intp)
        self.a, self.b = starts[self.half_edge], ends[self.half_edge]
        self.is_boundary = self.half_edge == self.twin
        self.is_boundary_vertex = np.zeros(self.vertex_count, bool)
        self.is_boundary_vertex[self.a[self.is_boundary]] = True

    @cached_property
    def valence(self) -> np.ndarray:
        """The number of edges at each vertex."""
        a, b = (np.bincount(end, minlength=self.vertex_count) for end in (self.a, self.b))
        return a + b

    def move_vertices(self, points: np.ndarray) -> Edges:
        """Return the table of the same triangles at `points` (n, 3), without rebuilding it."""
        moved = copy(self)
        moved.surface = Surface(points, self.surface.triangles)
        for name in ("lengths_mm", "length_graph"):
            vars(moved).pop(name, None)
        return moved

    def compute_keys(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return an integer key for each vertex pair, independent of its direction."""
        lower, higher = np.minimum(a, b), np.maximum(a, b)
        return lower * self.vertex_count + higher

    def are_adjacent(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return whether an edge joins each vertex in `a` to that in `b`."""
        edge_keys, keys = self.compute_keys(self.a, self.b), self.compute_keys(a, b)
        indices = edge_keys.searchsorted(keys)
        return edge_keys.take(indices, mode="clip") == keys

    @cached_property
    def opposite_vertices(self) -> np.ndarray:
        """The vertex opposite each half-edge in its triangle."""
        return self.surface.triangles.take([2, 0, 1], axis=1).ravel()

    def can_lose_edge(self, vertices: np.ndarray) -> np.ndarray:
        """Return whether each of `vertices` stays manifold with one edge fewer."""
        return np.asarray(self.valence[vertices] + self.is_boundary_vertex[vertices] > 3)

    @cached_property
    def lengths_mm(self) -> np.ndarray:
        points = self.surface.points
        return compute_norms(points.take(self.a, axis=0) - points.take(self.b, axis=0))

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        return self.build_symmetric_matrix(np.ones(len(self.a)))

    @cached_property
    def length_graph(self) -> sparse.csr_array:
        """The symmetric matrix of edge lengths in mm, which are positive as Dijkstra requires."""
        return self.build_symmetric_matrix(self.lengths_mm + 1e-9)

    def build_symmetric_matrix(self, values: np.ndarray) -> sparse.csr_array:
        """Return the matrix (n, n) that has each edge's entry of `values` in both directions."""
        starts = np.concatenate([self.a, self.b], dtype=np.int32)
        ends = np.roll(starts, len(self.a))
        return build_adjacency(starts, ends, self.vertex_count, np.tile(values, 2))


def split_edges(edges: Edges, max_length_mm: float) -> Surface:
    """Split every edge longer than `max_length_mm` at its midpoint."""
    surface = edges.surface
    long_edges = np.flatnonzero(edges.lengths_mm > max_length_mm)
    if not len(long_edges):
        return Surface(surface.points, surface.triangles)
    starts, ends = (surface.points.take(end[long_edges], axis=0) for end in (edges.a, edges.b))
    points, triangles = np.concatenate([surface.points, (starts + ends) / 2]), surface.triangles
    midpoint, added = np.full(triangles.shape, -1), np.arange(edges.vertex_count, len(points))
    for half_edges in (edges.half_edge, edges.twin):
        midpoint.put(half_edges[long_edges], added)
    is_full = (midpoint[:, 0] >= 0) & (midpoint[:, 1] >= 0) & (midpoint[:, 2] >= 0)
    (a, b, c), (ab, bc, ca) = (x.compress(is_full, axis=0).T for x in (triangles, midpoint))
    finished = [np.hstack([[a, ab, ca], [b, bc, ab], [c, ca, bc], [ab, bc, ca]]).T]
    triangles, midpoint = (x.compress(~is_full, axis=0) for x in (triangles, midpoint))
    while len(triangles):  # bisect the rest at their longest marked edge
        marked = (midpoint[:, 0] >= 0) | (midpoint[:, 1] >= 0) | (midpoint[:, 2] >= 0)
        finished.append(triangles.compress(~marked, axis=0))
        triangles, midpoint = (x.compress(marked, axis=0) for x in (triangles, midpoint))
        starts, ends = (points.take(end, axis=0) for end in get_half_edges(triangles))
        lengths_mm = compute_norms(starts - ends).reshape(-1, 3) * (midpoint >= 0)
        rotation = (lengths_mm.argmax(axis=1)[:, None] + np.arange(3)) % 3
        (a, b, c), (ab, bc, ca) = (
            np.take_along_axis(x, rotation, 1).T for x in (triangles, midpoint)
        )
        unmarked = np.full(len(a), -1)
        triangles = np.hstack([[a, ab, c], [ab, b, c]]).T
        midpoint = np.hstack([[unmarked, unmarked, ca], [unmarked, bc, unmarked]]).T
    return Surface(points, np.ascontiguousarray(np.concatenate(finished)))


def select_disjoint_rows(groups: np.ndarray, vertex_count: int) -> np.ndarray:
    """Greedily select rows of `groups` (n, k) that have no vertex in common, earlier rows first."""
    selected, remaining = np.zeros(len(groups), bool), np.arange(len(groups))
    is_used, columns = np.zeros(vertex_count, bool), np.ascontiguousarray(groups.T)
    while len(remaining):
        earliest = np.full(vertex_count, len(groups))
        for column in columns:
            np.minimum.at(earliest, column, remaining)
        is_earliest = (earliest[columns] == remaining).all(axis=0)
        selected[remaining[is_earliest]] = is_used[columns.compress(is_earliest, axis=1)] = True
        is_free = ~is_used[columns].any(axis=0)
        remaining, columns = remaining[is_free], columns.compress(is_free, axis=1)
    return selected


def select_independent_edges(edges: Edges, candidates: np.ndarray) -> np.ndarray:
    """Greedily select from the edge indices `candidates`, so that no edge connects two of them."""
    selected, a, b = [candidates[:0]], edges.a, edges.b
    while len(candidates):
        first, second, ranks = edges.a[candidates], edges.b[candidates], np.arange(len(candidates))
        vertex_rank = np.full(edges.vertex_count, len(candidates))
        np.minimum.at(vertex_rank, first, ranks)
        np.minimum.at(vertex_rank, second, ranks)
        is_active = vertex_rank < len(candidates)
        active_edges = np.flatnonzero(is_active[a] & is_active[b])
        a, b, neighbourhood_rank = a[active_edges], b[active_edges], vertex_rank.copy()
        np.minimum.at(neighbourhood_rank, a, vertex_rank[b])
        np.minimum.at(neighbourhood_rank, b, vertex_rank[a])
        minima = np.flatnonzero(
            np.minimum(neighbourhood_rank[first], neighbourhood_rank[second]) == ranks
        )
        selected.append(candidates[minima])
        is_used = np.zeros(edges.vertex_count, bool)
        is_used[first[minima]] = is_used[second[minima]] = True
        is_active[a.compress(is_used[b])] = is_active[b.compress(is_used[a])] = False
        candidates = candidates.compress(is_active[first] & is_active[second])
    return np.concatenate(selected)


def count_common_neighbours(edges: Edges, pair_index: np.ndarray, pair_count: int) -> np.ndarray:
    """Count the common neighbours of each vertex pair. `pair_index` is per vertex, -1 for none."""
    key_arrays = []
    for starts, ends in ((edges.a, edges.b), (edges.b, edges.a)):
        incident = np.flatnonzero((pair_index >= 0)[starts])
        key_arrays.append(pair_index[starts[incident]] * edges.vertex_count + ends[incident])
    keys = np.sort(np.concatenate(key_arrays))
    repeated_keys = keys[1:].compress(keys[1:] == keys[:-1])
    return np.bincount(repeated_keys // edges.vertex_count, minlength=pair_count)


def collapse_edges(
    surface: Surface, min_length_mm: float, max_length_mm: float, rng: np.random.Generator
) -> Surface:
    """Collapse edges below `min_length_mm` where the mesh stays manifold and no triangle flips."""
    edges = Edges(surface)
    is_chord = (
        edges.is_boundary_vertex[edges.a] & edges.is_boundary_vertex[edges.b] & ~edges.is_boundary
    )
    short_edges = np.flatnonzero((edges.lengths_mm < min_length_mm) & ~is_chord)
    # Randomise the shortest-first order, or an invalid collapse would always block its neighbours.
    selected = select_independent_edges(
        edges, short_edges[(edges.lengths_mm[short_edges] * rng.random(len(short_edges))).argsort()]
    )
    a, b = edges.a[selected], edges.b[selected]
    pair_index = np.full(edges.vertex_count, -1)
    pair_index[a] = pair_index[b] = np.arange(len(a))
    is_valid = count_common_neighbours(edges, pair_index, len(a)) == 2 - edges.is_boundary[selected]
    for half_edges in (edges.half_edge, edges.twin):
        is_valid &= edges.can_lose_edge(edges.opposite_vertices[half_edges[selected]])
    weight = np.where(
        edges.is_boundary_vertex[a], 0, np.where(edges.is_boundary_vertex[b], 1, 0.5)
    )[:, None]
    points = surface.points.copy()
    points[a] = points[b] = (1 - weight) * points.take(a, 0) + weight * points.take(b, 0)

    is_reshaped = count_corners(pair_index >= 0, surface.triangles) == 1
    triangles = surface.triangles.compress(is_reshaped, axis=0)
    pair_indices = pair_index.take(triangles.T).max(axis=0)
    after = Surface(points, triangles)
    is_oriented = preserves_orientation(Surface(surface.points, triangles), after)
    offsets_mm = after.corners - points.T.take(a[pair_indices], axis=1)
    new_length_mm = compute_norms(offsets_mm.swapaxes(1, 2)).max(axis=0)
    is_valid[pair_indices[~is_oriented | (new_length_mm > max_length_mm)]] = False

    a, b, merged = a[is_valid], b[is_valid], surface.points.copy()
    merged[a] = points[a]
    is_retained = np.ones(edges.vertex_count, bool)
    is_retained[b] = False
    index = is_retained.cumsum() - 1
    index[b] = index[a]
    triangles = index.take(surface.triangles)
    return Surface(
        merged.compress(is_retained, axis=0),
        triangles.compress(is_nondegenerate(triangles.T), axis=0),
    )


def is_delaunay(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """Return whether the angles at `c` and `d`, opposite the edge ab, sum to at most 180°."""
    dots = [((a - apex) * (b - apex)).sum(axis=1) for apex in (c, d)]
    norms = [compute_norms(a - apex) * compute_norms(b - apex) for apex in (c, d)]
    return np.asarray(dots[0] * norms[1] + dots[1] * norms[0] >= 0)


def flip_edges(surface: Surface, rng: np.random.Generator) -> Surface:
    """Flip edges to bring valences closer to 6, or to 4 on a boundary."""
    edges = Edges(surface)
    c, d = edges.opposite_vertices[edges.half_edge], edges.opposite_vertices[edges.twin]
    quads = np.array([edges.a, edges.b, c, d])
    excess = (edges.valence - np.where(edges.is_boundary_vertex, 4, 6)).astype(np.int32)[quads]
    gain = excess[0] + excess[1] - excess[2] - excess[3] - 2
    # Boundary vertices can't move freely, so edges at them use the Delaunay criterion.
    at_boundary = np.flatnonzero(edges.is_boundary_vertex[quads[:2]].any(axis=0))
    gain[at_boundary] = ~is_delaunay(*surface.points[quads[:, at_boundary]])
    candidates = np.flatnonzero((gain > 0) & ~edges.is_boundary)
    a, b, c, d = quads = quads.take(candidates, axis=1)
    # An ear (a boundary vertex with one triangle) is a sliver, whose normal is unreliable.
    ears = edges.valence[quads[2:]] == 2
    is_valid = ~edges.are_adjacent(c, d) & (c != d)
    is_valid &= edges.can_lose_edge(a) & edges.can_lose_edge(b)
    faces = np.array([edges.half_edge[candidates], edges.twin[candidates]]) // 3
    flipped = np.array([[a, d, c], [b, c, d]]).swapaxes(1, 2)
    before = [Surface(surface.points, half) for half in surface.triangles.take(faces, axis=0)]
    for after in (Surface(surface.points, half) for half in flipped):
        for old, is_ear in zip(before, ears, strict=True):
            is_valid &= is_ear | preserves_orientation(old, after)
    order = np.argsort(rng.random(len(candidates)) - gain[candidates])
    order = order[is_valid[order]]
    order = order[select_disjoint_rows(quads[:, order].T, edges.vertex_count)]
    triangles = surface.triangles.copy()
    triangles[faces[:, order]] = flipped[:, order]
    return Surface(surface.points, triangles)
