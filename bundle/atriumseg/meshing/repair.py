"""Remove self-intersections, flipped triangles and slivers from an isotropic mesh."""

import numpy as np

from atriumseg.mesh.edges import Edges, collapse_edges, split_edges
from atriumseg.mesh.graphs import count_corners
from atriumseg.mesh.surface import Surface
from atriumseg.mesh.surface_graph import SurfaceGraph
from atriumseg.meshing.intersections import find_self_intersections

SLIVER_ASPECT_RATIO = 0.12  # height over longest edge; 0.87 if equilateral
FLIPPED_COSINE = np.cos(np.radians(150))
MIN_EDGE_RATIO, MAX_EDGE_RATIO = 0.5, 1.8  # of the target length; wide, to spare valid regions
MAX_ATTEMPTS = 10


def find_defective_vertices(edges: Edges) -> np.ndarray:
    """Return a mask of the vertices of intersecting, flipped and sliver triangles."""
    surface, areas_mm2 = edges.surface, edges.surface.areas_mm2
    left_faces, right_faces = edges.half_edge // 3, edges.twin // 3
    left, right = (surface.area_vectors.take(faces, axis=1) for faces in (left_faces, right_faces))
    normal_dots = (left * right).sum(axis=0)
    is_flipped = normal_dots < FLIPPED_COSINE * areas_mm2[left_faces] * areas_mm2[right_faces]
    slivers = [
        faces[2 * areas_mm2[faces] <= SLIVER_ASPECT_RATIO * edges.lengths_mm**2]
        for faces in (left_faces, right_faces)
    ]
    is_defective = np.zeros(edges.vertex_count, bool)
    faces = [find_self_intersections(surface).ravel(), left_faces[is_flipped], *slivers]
    is_defective[surface.triangles[np.concatenate(faces)]] = True
    return is_defective


def fair_patch(graph: SurfaceGraph, patch: np.ndarray) -> np.ndarray:
    """Return the points (n, 3), with those in the vertex mask `patch` faired as a membrane."""
    points = graph.surface.points.copy()
    points[patch] = 0
    points[patch] = graph.solve_poisson(patch, graph.edges.adjacency @ points)
    return points


def repair_surface(surface: Surface, edge_length_mm: float) -> Surface | None:
    """Fair progressively larger patches around the defects. Return None if any defect remains."""
    rng = np.random.default_rng(0)
    for attempt in range(MAX_ATTEMPTS):
        graph = SurfaceGraph(surface)
        if not (is_defective := find_defective_vertices(graph.edges)).any():
            return surface
        if (ears := is_defective & (graph.edges.valence == 2)).any():  # ears have one triangle
            surface = surface.select_triangles(count_corners(ears, surface.triangles) == 0)
            continue
        patch = (
            graph.fill_holes(graph.dilate_region(is_defective, (attempt + 1) // 2))
            & ~graph.edges.is_boundary_vertex
        )
        if patch.mean() > 0.5:
            break
        faired = graph.edges.move_vertices(fair_patch(graph, patch))
        surface, vertex_count = split_edges(faired, MAX_EDGE_RATIO * edge_length_mm), 0
        while vertex_count != len(surface.points):
            vertex_count = len(surface.points)
            surface = collapse_edges(
                surface, MIN_EDGE_RATIO * edge_length_mm, MAX_EDGE_RATIO * edge_length_mm, rng
            )
    return None
