"""The loop around a set of vertices that has the least length outside scar.

The definition is that of Nuñez-Garcia et al. (2019). A cut joins the enclosed vertices to the
exterior, so a loop encircles them if it crosses the cut an odd number of times. Such a loop is a
path between the two copies of a vertex in the graph's double cover.
"""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from atriumseg.mesh.edges import Edges
from atriumseg.mesh.graphs import build_adjacency, count_corners, label_components, trace_path

# The cost of 1 mm in scar, relative to 1 mm outside. Of loops with equal gaps, the shortest wins.
SCAR_COST = 1e-3
# The search stops once no loop can have a gap that is shorter by this much.
TOLERANCE_MM = 0.25


@dataclass(frozen=True)
class Loop:
    """A closed path, or a run of one. `lengths_mm` holds half of each vertex's two edges."""

    vertices: np.ndarray
    lengths_mm: np.ndarray

    @classmethod
    def from_vertices(cls, vertices: np.ndarray, points_mm: np.ndarray) -> Loop:
        """Return the closed path through the indices `vertices` of `points_mm` (n, 3)."""
        steps_mm = np.linalg.norm(points_mm[vertices] - points_mm[np.roll(vertices, 1)], axis=1)
        return cls(vertices, (steps_mm + np.roll(steps_mm, -1)) / 2)

    def measure_length_mm(self, region: np.ndarray) -> float:
        """Return the loop's length within the vertex mask `region`."""
        return float(self.lengths_mm[region[self.vertices]].sum())


def find_cut(
    edges: Edges, band: np.ndarray, inner: np.ndarray, outer: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the edges that the shortest triangle strip from `inner` to `outer` crosses.

    The strip stays in `band`. All three are vertex masks. Returns the edge indices and each edge's
    vertex on one side of the strip, or None if there is no strip.
    """
    triangles = edges.surface.triangles
    starts, ends = (np.flatnonzero(count_corners(region, triangles)) for region in (inner, outer))
    if not len(starts) or not len(ends):
        return None
    crossable = np.flatnonzero(band[edges.a] & band[edges.b] & ~edges.is_boundary)
    left, right = edges.half_edge[crossable] // 3, edges.twin[crossable] // 3
    dual_graph = build_adjacency(left, right, len(triangles), np.ones(len(left)))
    step_counts, predecessors, _ = dijkstra(dual_graph, False, starts, True, min_only=True)
    if np.isinf(step_counts[end := ends[step_counts[ends].argmin()]]):
        return None
    ordinals = np.full(len(triangles), -2)
    strip = trace_path(predecessors, end)
    ordinals[strip] = np.arange(len(strip))
    is_crossed = abs(ordinals[left] - ordinals[right]) == 1
    crossed = crossable[is_crossed]
    is_forward = (ordinals[left] < ordinals[right])[is_crossed]
    order = np.minimum(ordinals[left], ordinals[right])[is_crossed].argsort()
    return crossed[order], np.where(is_forward, edges.a[crossed], edges.b[crossed])[order]


def find_shortest_odd_cycle(
    cover: sparse.csr_array, sources: np.ndarray, tolerance: float
) -> np.ndarray | None:
    """Return the nodes of the shortest path from a node to its copy in `cover`, or None.

    `cover` is (2n, 2n), and node i + n is the copy of node i. Every such path passes one of
    `sources`, which are in order along the cut. The search is a branch and bound over `sources`:
    the distance from any of a subset to the copy of any of it is a lower bound. The result's cost
    is within the positive `tolerance` of the minimum.
    """
    node_count = cover.shape[0] // 2
    distances, predecessors, _ = dijkstra(cover, True, sources, True, min_only=True)
    bounds = distances[:node_count] + distances[node_count:]
    if np.isinf(bounds[sources]).all():
        return None
    # Away from the cut, the relaxed path is usually on the best cycle. This gives an upper bound.
    path = trace_path(predecessors, sources[bounds[sources].argmin()] + node_count)
    start = path[len(path) // 2] % node_count
    distances, predecessors = dijkstra(cover, True, start, True)
    best_cost = distances[start + node_count]
    best_nodes = trace_path(predecessors, start + node_count)[1:] % node_count

    is_candidate = bounds < best_cost - tolerance
    nodes, sources = np.flatnonzero(is_candidate), sources[is_candidate[sources]]
    selected = np.append(nodes, nodes + node_count)
    cover, node_count = cover[selected][:, selected], len(nodes)
    queue = [(0.0, half.tolist()) for half in np.array_split(np.searchsorted(nodes, sources), 2)]
    while queue and queue[0][0] < best_cost - tolerance:
        if not len(sources := np.array(heapq.heappop(queue)[1])):
            continue
        distances, predecessors, origins = dijkstra(
            cover, True, sources, True, limit=best_cost, min_only=True
        )
        bounds = distances[sources + node_count]
        costs = np.where(origins[sources + node_count] == sources, bounds, np.inf)
        if costs.min() < best_cost:
            path = trace_path(predecessors, sources[costs.argmin()] + node_count)
            best_cost, best_nodes = costs.min(), nodes[path[1:] % node_count]
        for half in np.array_split(np.flatnonzero(bounds < best_cost - tolerance), 2):
            if len(half):
                heapq.heappush(queue, (bounds[half].min(), sources[half].tolist()))
    return np.asarray(best_nodes) if np.isfinite(best_cost) else None


class LoopSearch:
    """The double cover of the edges within the vertex mask `band`, for a cut from `find_cut`."""

    def __init__(
        self,
        edges: Edges,
        band: np.ndarray,
        cut: tuple[np.ndarray, np.ndarray],
        inner: np.ndarray,
        outer: np.ndarray,
    ) -> None:
        self.edges, self.inner, self.outer = edges, inner, outer
        crossed, cut_vertices = cut
        self.points_mm, self.vertices = edges.surface.points, np.flatnonzero(band)
        node_count, nodes = len(self.vertices), band.cumsum() - 1
        selected = np.flatnonzero(band[edges.a] & band[edges.b])
        self.a, self.b = edges.a[selected], edges.b[selected]
        self.lengths_mm = edges.lengths_mm[selected] + 1e-9
        shifts = node_count * np.isin(selected, crossed, kind="table")
        starts = np.concatenate([nodes[self.a], nodes[self.a] + node_count])
        ends = np.concatenate([nodes[self.b] + shifts, nodes[self.b] + node_count - shifts])
        self.graph = build_adjacency(
            np.concatenate([starts, ends]),
            np.concatenate([ends, starts]),
            2 * node_count,
            np.tile(np.arange(len(selected)), 4),
        )
        self.edge_indices = self.graph.data
        self.sources = np.array(list(dict.fromkeys(nodes[cut_vertices].tolist())), int)

    def find_loop(self, scar: np.ndarray, tolerance_mm: float = TOLERANCE_MM) -> Loop | None:
        """Return the loop with the least length outside the vertex mask `scar`, if any exists."""
        costs = np.where(scar, SCAR_COST, 1) / 2
        self.graph.data = (self.lengths_mm * (costs[self.a] + costs[self.b]))[self.edge_indices]
        nodes = find_shortest_odd_cycle(self.graph, self.sources, tolerance_mm)
        return None if nodes is None else Loop.from_vertices(self.vertices[nodes], self.points_mm)

    def is_separating(self, loop: Loop) -> bool:
        """Return whether `loop` separates `inner` from `outer`. One around a handle does not."""
        on_loop = np.zeros_like(self.inner)
        on_loop[loop.vertices] = True
        labels = label_components(self.edges.a, self.edges.b, on_loop)
        return not np.isin(labels[self.outer], labels[self.inner]).any()
