"""Parameterise the wall on the unit disc, with the mitral annulus as its boundary."""

import numpy as np
from scipy import sparse

from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.anatomy.names import Segment
from atriumseg.flatmap.constraints import PositionConstraints
from atriumseg.flatmap.cut_mesh import CutMesh, build_cut_mesh
from atriumseg.flatmap.untangling import compute_signed_areas, solve_sparse, untangle_mesh
from atriumseg.mesh.clustering import VertexClusters
from atriumseg.mesh.graphs import (
    build_adjacency,
    build_mean_operator,
    count_corners,
    get_half_edges,
    select_ascending_edges,
)
from atriumseg.mesh.surface import Surface
from atriumseg.support.errors import AtriumsegError

# The weight of a soft position constraint, relative to the weight of one mesh edge.
CONSTRAINT_WEIGHT = 10.0
EQUALISATION_ITERATIONS, EQUALISATION_RATE = 2, 0.7
# Before each smoothing step, straight borders move this fraction of the way to their targets.
CONSTRAINT_BLEND_SCHEDULE = (0.5,) * 10 + (0.0,) * 6


class CoarseLaplacian:
    """A weighted graph Laplacian on the wall's vertices, clustered by the coarse mesh's cells."""

    def __init__(self, cut_mesh: CutMesh, coarse_mesh: CoarseMesh) -> None:
        wall_count = len(cut_mesh.surface_indices)
        triangles = cut_mesh.mesh.triangles
        a, b = select_ascending_edges(*get_half_edges(triangles))
        clusters = VertexClusters(
            a.compress(b < wall_count),
            b.compress(b < wall_count),
            coarse_mesh.cluster_index[cut_mesh.surface_indices],
        )
        self.vertex_cells, self.cell_count = clusters.labels, clusters.count
        areas_mm2 = coarse_mesh.fine_areas_mm2[cut_mesh.surface_indices]
        self.areas_mm2 = clusters.sum_values(areas_mm2)
        points = clusters.compute_centroids(cut_mesh.mesh.points[:wall_count], areas_mm2)
        is_added = np.arange(len(cut_mesh.mesh.points)) >= wall_count
        self.triangles = clusters.coarsen_triangles(
            triangles.compress(count_corners(is_added, triangles) == 0, axis=0)
        )
        contacts = build_adjacency(clusters.a, clusters.b, self.cell_count)
        contacts = sparse.coo_array(contacts + contacts.T)
        self.a, self.b = a, b = contacts.row, contacts.col
        lengths_mm = np.linalg.norm(points[a] - points[b], axis=1)
        self.edge_weights = (
            contacts.data * coarse_mesh.cell_mm / lengths_mm.clip(min=coarse_mesh.cell_mm / 4)
        )
        self.averaging = build_mean_operator(
            build_adjacency(a, b, self.cell_count) + sparse.eye(self.cell_count)
        )

    def solve_positions(self, vertex_indices: np.ndarray, target_uv: np.ndarray) -> np.ndarray:
        """Return each cell's harmonic coordinates, with soft constraints on `vertex_indices`."""
        cells = self.vertex_cells[vertex_indices]
        right_hand_side = np.zeros(self.cell_count, complex)
        np.add.at(right_hand_side, cells, CONSTRAINT_WEIGHT * target_uv)
        weights = build_adjacency(self.a, self.b, self.cell_count, self.edge_weights)
        constraint_counts = np.bincount(cells, minlength=self.cell_count)
        diagonal = weights.sum(axis=1) + CONSTRAINT_WEIGHT * constraint_counts
        return solve_sparse(sparse.diags(diagonal) - weights, right_hand_side)

    def equalise_areas(self, uv: np.ndarray) -> None:
        """Increase the edge weights toward the neighbours whose area `uv` enlarges most."""
        areas = np.repeat(compute_signed_areas(uv, self.triangles).clip(min=0), 3)
        flat_areas = np.bincount(self.triangles.ravel(), areas, self.cell_count) + 1e-30
        log_scale = np.log((self.averaging @ flat_areas) / (self.averaging @ self.areas_mm2))
        log_scale = self.averaging @ (self.averaging @ log_scale)
        differences = (log_scale[self.b] - log_scale[self.a]).clip(-2, 2)
        self.edge_weights = self.edge_weights * np.exp(EQUALISATION_RATE * differences)


def smooth_coordinates(
    uv: np.ndarray, adjacency: sparse.csr_array, target_uv: np.ndarray
) -> np.ndarray:
    """Apply Laplacian smoothing to the wall's vertices. The added vertices do not move.

    `target_uv` has one value for each wall vertex, which is NaN if it is unconstrained.
    """
    wall_count, constrained = len(target_uv), np.flatnonzero(np.isfinite(target_uv))
    averaging, xy = (
        build_mean_operator(adjacency[:wall_count]),
        np.array([uv.real, uv.imag], np.float32),
    )
    for values, targets in zip(
        xy, (target_uv.real[constrained], target_uv.imag[constrained]), strict=True
    ):
        for blend in CONSTRAINT_BLEND_SCHEDULE:
            values[constrained] += blend * (targets - values[constrained])
            values[:wall_count] = averaging @ values
    return np.append(xy[0, :wall_count] + 1j * xy[1, :wall_count], uv[wall_count:])


def parameterise_wall(surface: Surface, coarse_mesh: CoarseMesh) -> np.ndarray:
    """Return the coordinates x + iy of each vertex, which are NaN outside the wall.

    `surface` needs the point data `part`, `mitral` and `segment`.
    """
    segment, mitral = surface.point_data["segment"], surface.point_data["mitral"]
    present = np.bincount(segment, minlength=len(Segment)) > 0
    if not all(
        present[label] for label in Segment if label not in (Segment.NONE, Segment.APPENDAGE)
    ):
        raise AtriumsegError("it needs the mitral valve and the veins of both sides")
    cut_mesh = build_cut_mesh(surface, (segment > 0) & coarse_mesh.in_main_component)
    holes, boundaries = list(cut_mesh.contours), list(cut_mesh.boundaries)
    annulus_index = int(np.argmax([mitral[contour.outside].sum() for contour in holes]))
    annulus, annulus_boundary = holes.pop(annulus_index), boundaries.pop(annulus_index)
    constraints, laplacian = (
        PositionConstraints(surface, annulus),
        CoarseLaplacian(cut_mesh, coarse_mesh),
    )

    constrained = np.flatnonzero(np.isfinite(constraints.uv[cut_mesh.surface_indices]))
    vertex_indices = np.append(constrained, cut_mesh.mesh_indices[annulus.inside])
    targets = np.append(
        constraints.uv[cut_mesh.surface_indices[constrained]], constraints.annulus_uv
    )
    cell_uv = laplacian.solve_positions(vertex_indices, targets)
    hole_vertices = [cut_mesh.mesh_indices[hole.inside] for hole in holes]
    hole_uv = constraints.map_holes(
        holes, [cell_uv[laplacian.vertex_cells[indices]] for indices in hole_vertices]
    )
    vertex_indices = np.concatenate([vertex_indices, *hole_vertices])
    targets = np.concatenate([targets, *hole_uv])
    for _ in range(EQUALISATION_ITERATIONS):
        laplacian.equalise_areas(cell_uv)
        cell_uv = laplacian.solve_positions(vertex_indices, targets)

    uv = np.zeros(len(cut_mesh.mesh.points), complex)
    uv[: len(cut_mesh.surface_indices)] = cell_uv[laplacian.vertex_cells]
    uv[annulus_boundary] = constraints.annulus_uv
    for boundary, boundary_uv in zip(boundaries, hole_uv, strict=True):
        uv[boundary], uv[boundary[-1] + 1] = boundary_uv, boundary_uv.mean()
    cap_vertex = annulus_boundary[-1] + 1
    triangles = cut_mesh.mesh.triangles.compress(cut_mesh.mesh.triangles[:, 2] != cap_vertex, 0)
    adjacency = build_adjacency(*get_half_edges(triangles), len(uv))
    uv = smooth_coordinates(uv, adjacency, constraints.straight_uv[cut_mesh.surface_indices])
    uv = untangle_mesh(uv, triangles, adjacency, np.append(annulus_boundary, cap_vertex))
    surface_uv = np.full(len(surface.points), complex(np.nan, np.nan))
    surface_uv[cut_mesh.surface_indices] = uv[: len(cut_mesh.surface_indices)]
    return surface_uv
