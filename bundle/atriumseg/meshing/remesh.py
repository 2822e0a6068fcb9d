"""Isotropic remeshing for simulation, after Botsch and Kobbelt (2004)."""

import numpy as np

from atriumseg.mesh.edges import Edges, collapse_edges, flip_edges, split_edges
from atriumseg.mesh.extract import match_volume_and_centre
from atriumseg.mesh.neighbours import TriangleLocator, build_kd_tree
from atriumseg.mesh.surface import Surface
from atriumseg.support.errors import AtriumsegError

MIN_TRIANGLES, MAX_TRIANGLES = 100, 5_000_000
MIN_EDGE_RATIO, MAX_EDGE_RATIO = 4 / 5, 4 / 3  # of the target edge length
ITERATION_COUNT = 6
BOUNDARY_SAMPLE_COUNT = 64  # per boundary edge
BASE_EDGE_LENGTH_MM = 1.0  # edges of this length still approximate an atrium closely


class TangentialRelaxation:
    """Move vertices toward their neighbours' centroid, and project them onto `edges.surface`."""

    def __init__(self, edges: Edges) -> None:
        original = edges.surface
        has_area = original.areas_mm2 > 0
        self.centres_mm = original.triangle_centres_mm.compress(has_area, axis=0)
        self.locator = TriangleLocator(self.centres_mm, original.areas_mm2)
        self.normals = original.triangle_normals.compress(has_area, axis=0)
        a, b = (original.points[end[edges.is_boundary]] for end in (edges.a, edges.b))
        self.boundary_samples = build_kd_tree(
            np.linspace(a, b, BOUNDARY_SAMPLE_COUNT, endpoint=False).reshape(-1, 3)
        )

    def __call__(self, surface: Surface, fix_boundary: bool = False) -> Edges:
        """Return the edge table of the relaxed `surface`."""
        edges, points, normals = Edges(surface), surface.points, surface.normals
        a, b = edges.a[edges.is_boundary], edges.b[edges.is_boundary]
        for _ in range(2):
            displacement = edges.adjacency @ points / edges.valence[:, None] - points
            displacement[a] = (points[b] - points[a]) / 2
            displacement[b] += (points[a] - points[b]) / 2
            if fix_boundary:  # relaxing its neighbours alone would skew the triangles between them
                displacement[edges.adjacency @ edges.is_boundary_vertex > 0] = 0
            points = points + 0.8 * (displacement - project_onto_normals(displacement, normals))
        nearest = self.locator.find_nearest(points)
        points += project_onto_normals(
            self.centres_mm.take(nearest, axis=0) - points, self.normals.take(nearest, axis=0)
        )
        points[a] = (
            surface.points[a]
            if fix_boundary
            else self.boundary_samples.data[self.boundary_samples.query(points[a])[1]]
        )
        return edges.move_vertices(points)


def project_onto_normals(vectors: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the component (n, 3) of each of `vectors` along its unit normal in `normals`."""
    return np.asarray(np.einsum("ij,ij->i", vectors, normals)[:, None] * normals)


def equalise_edge_lengths(edges: Edges, edge_mm: float, rng: np.random.Generator) -> Surface:
    """Split long edges, then collapse short ones until a pass removes under 2% of the vertices."""
    surface = split_edges(edges, MAX_EDGE_RATIO * edge_mm)
    while True:
        vertex_count = len(surface.points)
        surface = collapse_edges(surface, MIN_EDGE_RATIO * edge_mm, MAX_EDGE_RATIO * edge_mm, rng)
        if len(surface.points) > 0.98 * vertex_count:
            return surface


def remesh_surface(surface: Surface, edge_length_mm: float) -> Surface:
    """Remesh to `edge_length_mm`, preserving the boundary loops, or else volume and centroid."""
    triangle_count = surface.areas_mm2.sum() / (np.sqrt(3) / 4 * edge_length_mm**2)
    if not MIN_TRIANGLES <= triangle_count <= MAX_TRIANGLES:
        raise AtriumsegError(
            f"edges of {edge_length_mm:g} mm would give {triangle_count:,.0f} triangles; "
            f"the limit is from {MIN_TRIANGLES} to {MAX_TRIANGLES:,}"
        )
    edges = Edges(surface.select_triangles(np.ones(len(surface.triangles), bool)))
    relax, rng = TangentialRelaxation(edges), np.random.default_rng(0)
    # Subdividing a coarser isotropic mesh is faster, and keeps the valences regular.
    subdivision_count = max(int(np.log2(BASE_EDGE_LENGTH_MM / edge_length_mm)), 0)
    for _ in range(ITERATION_COUNT):
        remeshed = equalise_edge_lengths(edges, edge_length_mm * 2**subdivision_count, rng)
        edges = relax(flip_edges(flip_edges(remeshed, rng), rng))
    for _ in range(subdivision_count):
        edges = relax(split_edges(edges, 0), fix_boundary=True)
    if edges.is_boundary.any():
        return edges.surface
    return match_volume_and_centre(edges.surface, surface.volume_mm3, surface.centre_mm)
