"""Open the surface at its veins and valve, and remesh it isotropically for simulation."""

import numpy as np
from scipy.spatial import KDTree

from atriumseg.mesh.graphs import count_corners
from atriumseg.mesh.surface import Surface
from atriumseg.mesh.surface_graph import SurfaceGraph
from atriumseg.meshing.boundary_loops import smooth_boundary_loops
from atriumseg.meshing.clip import clip_surface
from atriumseg.meshing.fibres import add_fibres
from atriumseg.meshing.openings import Opening
from atriumseg.meshing.remesh import remesh_surface
from atriumseg.meshing.repair import repair_surface
from atriumseg.meshing.transfer import transfer_point_data
from atriumseg.support.errors import AtriumsegError


def transfer_wall_data(closed: Surface, opened: Surface) -> Surface:
    """Transfer point data from `closed`, excluding the valve, so its boundary gets wall values."""
    is_wall = count_corners(closed.point_data["mitral"] > 0, closed.triangles) == 0
    return transfer_point_data(closed.select_triangles(is_wall), opened)


def open_surface(graph: SurfaceGraph, openings: list[Opening], edge_length_mm: float) -> Surface:
    """Return the opened mesh with `rim` and fibres. Raise AtriumsegError if it is invalid."""
    if not openings:
        raise AtriumsegError("it has no vein or valve that is wide enough to open")
    closed = graph.surface
    height = np.full(len(closed.points), -1.0)
    for opening in openings:
        near = graph.dilate_region(opening.height > 0)
        height[near] = opening.height[near]
    remeshed = remesh_surface(clip_surface(closed, height), edge_length_mm)
    opened = repair_surface(smooth_boundary_loops(remeshed, edge_length_mm), edge_length_mm)
    if opened is None:
        raise AtriumsegError(f"with edges of {edge_length_mm:g} mm, its wall intersects itself")
    opened_graph = SurfaceGraph(opened)
    loops = opened_graph.find_boundary_loops()
    borders = [KDTree(graph.find_boundary_points_mm(opening.height > 0)) for opening in openings]
    opening_indices = [
        np.argmin([b.query(opened.points[loop])[0].mean() for b in borders]) for loop in loops
    ]
    euler_number = len(opened.points) - len(opened_graph.edges.a) + len(opened.triangles)
    if sorted(opening_indices) != list(range(len(openings))) or euler_number != 2 - len(loops):
        raise AtriumsegError(f"with edges of {edge_length_mm:g} mm, its openings merge")
    labels = np.zeros(len(opened.points), np.int32)
    for loop, opening_index in zip(loops, opening_indices, strict=True):
        labels[loop] = openings[opening_index].label
    return add_fibres(transfer_wall_data(closed, opened).add_point_data({"rim": labels}))
