"""Cut the wall's handles and cap its holes, so that it can be mapped onto a disc."""

import numpy as np
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

from atriumseg.flatmap.contours import trace_contours
from atriumseg.mesh.edges import Edges
from atriumseg.mesh.graphs import (
    build_adjacency,
    count_corners,
    get_half_edges,
    label_components,
    select_ascending_edges,
    select_largest_component,
)
from atriumseg.mesh.surface import Surface
from atriumseg.support.errors import AtriumsegError

MAX_HANDLES = 8
ROOT_ITERATIONS = 3


class CutMesh:
    """A closed mesh of the vertices in the mask `wall`, followed by added vertices.

    Each of `contours` adds boundary vertices at the midpoints of the edges that it crosses, listed
    in `boundaries`, and then one cap vertex at their centroid. `surface_indices` maps the wall's
    vertices in this mesh to the surface, and `mesh_indices` is its inverse.
    """

    def __init__(self, surface: Surface, wall: np.ndarray) -> None:
        self.surface_indices, self.mesh_indices = np.flatnonzero(wall), wall.cumsum() - 1
        self.contours, self.boundaries = trace_contours(surface.triangles, wall), []
        is_inside = count_corners(wall, surface.triangles) == 3
        triangles = [self.mesh_indices[surface.triangles.compress(is_inside, axis=0)]]
        points, vertex_count = [surface.points[self.surface_indices]], len(self.surface_indices)
        for contour in self.contours:
            boundary = vertex_count + np.arange(len(contour))
            inside = self.mesh_indices[contour.inside]
            next_boundary, next_inside = np.roll(boundary, -1), np.roll(inside, -1)
            triangles += [
                np.column_stack([inside, boundary, next_boundary]),
                np.column_stack([inside, next_boundary, next_inside])[inside != next_inside],
                np.column_stack([next_boundary, boundary, np.full(len(contour), boundary[-1] + 1)]),
            ]
            midpoints = (surface.points[contour.inside] + surface.points[contour.outside]) / 2
            points += [midpoints, midpoints.mean(axis=0, keepdims=True)]
            self.boundaries.append(boundary)
            vertex_count += len(contour) + 1
        self.mesh = Surface(np.concatenate(points), np.concatenate(triangles))

    @property
    def has_handle(self) -> bool:
        return len(self.mesh.points) - len(self.mesh.triangles) // 2 < 2


def find_handle_loop(mesh: Surface) -> np.ndarray:
    """Return the vertices of a short non-separating loop (Erickson and Whittlesey).

    A tree-cotree decomposition leaves the edges that close such loops. The root of the shortest-
    path tree moves to the shortest loop's edge in each iteration, and so approaches the handle.
    """
    edges, root = Edges(mesh), 0
    for _ in range(ROOT_ITERATIONS):
        distances_mm, predecessors = dijkstra(
            edges.length_graph, indices=root, return_predecessors=True
        )
        non_tree_edges = np.flatnonzero(
            (predecessors[edges.a] != edges.b) & (predecessors[edges.b] != edges.a)
        )
        a, b = edges.a[non_tree_edges], edges.b[non_tree_edges]
        non_tree_edges = non_tree_edges[(-distances_mm[a] - distances_mm[b]).argsort()]
        ranks = np.arange(1.0, len(non_tree_edges) + 1)
        dual = build_adjacency(
            edges.half_edge[non_tree_edges] // 3,
            edges.twin[non_tree_edges] // 3,
            len(mesh.triangles),
            ranks,
        )
        edge = np.delete(non_tree_edges, minimum_spanning_tree(dual).data.astype(int) - 1)[-1]
        root = edges.a[edge]
    paths = [[edges.a[edge]], [edges.b[edge]]]
    while paths[0][-1] != paths[1][-1]:
        farther = max(paths, key=lambda path: (distances_mm[path[-1]], predecessors[path[-1]] >= 0))
        farther.append(predecessors[farther[-1]])
    return np.concatenate(paths)


def build_cut_mesh(surface: Surface, wall: np.ndarray) -> CutMesh:
    """Return the largest component of `wall`, without one loop of vertices for each handle."""
    a, b = select_ascending_edges(*get_half_edges(surface.triangles))
    for _ in range(MAX_HANDLES + 1):
        wall = select_largest_component(label_components(a, b, wall), wall)
        if not (cut_mesh := CutMesh(surface, wall)).has_handle:
            return cut_mesh
        loop = find_handle_loop(cut_mesh.mesh)
        wall[cut_mesh.surface_indices[loop[loop < len(cut_mesh.surface_indices)]]] = False
    raise AtriumsegError(f"its wall has more than {MAX_HANDLES} handles")
