"""Untangle a planar mesh. Coordinates `uv` are complex numbers, x + iy."""

import numpy as np
from scipy import sparse

from atriumseg.mesh.graphs import (
    build_adjacency,
    factorise_laplacian,
    get_half_edges,
    select_incident_triangles,
)
from atriumseg.support.errors import AtriumsegError

# The radius, in edges, of the free region around flipped triangles in each iteration.
REGION_RADII = (1, 2, 2, 3, 4, 6, 8, 12, 16, 32, 64, 512)
# Rounding to float32 can flip a smaller triangle, as on a protrusion with a thin neck.
MIN_TRIANGLE_AREA = 1e-10
# A vertex whose mean edge length is below SHORT_EDGE_LENGTH has its weight reduced, which expands
# compressed regions. A larger exponent would collapse a protrusion's vertex rings onto each other.
SHORT_EDGE_LENGTH, SHORT_EDGE_EXPONENT = 1e-3, 0.3


def compute_signed_areas(uv: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return the area of each triangle, which is negative if it is flipped (clockwise)."""
    a, b, c = uv.take(triangles.T)
    return np.asarray(((b - a).conj() * (c - a)).imag / 2)


def solve_sparse(matrix: sparse.sparray, right_hand_side: np.ndarray) -> np.ndarray:
    """Solve a real, diagonally dominant, structurally symmetric system for complex values."""
    factors = factorise_laplacian(matrix, relax=1, panel_size=1)
    return np.asarray(
        factors.solve(np.column_stack([right_hand_side.real, right_hand_side.imag])) @ [1, 1j]
    )


def compute_mean_value_weights(uv: np.ndarray, triangles: np.ndarray) -> sparse.csr_array:
    """Return positive edge weights (n, n), after Floater's mean value coordinates (2003).

    A vertex is already at their weighted mean unless its triangles are flipped or compressed.
    """
    origins, successors = get_half_edges(triangles)
    predecessors = triangles[:, [2, 0, 1]].ravel()
    edge_vectors = uv[np.array([successors, predecessors])] - uv[origins]
    half_angle_tangents = np.tan(
        abs(np.angle(edge_vectors[1] * edge_vectors[0].conj())).clip(1e-3, np.pi - 1e-2) / 2
    )
    weights = (half_angle_tangents / abs(edge_vectors).clip(min=1e-12)).ravel()
    targets = np.append(successors, predecessors)
    mean_lengths = (
        np.bincount(targets, abs(edge_vectors).ravel())[targets] / np.bincount(targets)[targets]
        + 1e-12
    )
    weights *= mean_lengths.clip(max=SHORT_EDGE_LENGTH) ** SHORT_EDGE_EXPONENT
    return build_adjacency(np.tile(origins, 2), targets, len(uv), weights)


def round_to_float32(uv: np.ndarray) -> np.ndarray:
    """Return `uv` at the precision in which it is stored."""
    return uv.astype(np.complex64).astype(complex)


def untangle_mesh(
    uv: np.ndarray, triangles: np.ndarray, adjacency: sparse.csr_array, fixed_indices: np.ndarray
) -> np.ndarray:
    """Return `uv` (n,) with no flipped triangle. The vertices `fixed_indices` do not move.

    Vertices near flipped triangles move to a convex combination of their neighbours, in a region
    that grows with each iteration. For the whole disc, Tutte's theorem guarantees an embedding.
    """
    uv = round_to_float32(uv)
    for radius in REGION_RADII:
        if not (flipped := compute_signed_areas(uv, triangles) <= MIN_TRIANGLE_AREA).any():
            return uv
        free = np.zeros(len(uv), bool)
        free[triangles[flipped]] = True
        for _ in range(radius):
            free |= adjacency @ free.astype(np.float32) > 0
        free[fixed_indices] = False
        free_indices = np.flatnonzero(free)
        weights = compute_mean_value_weights(uv, select_incident_triangles(triangles, free))[
            free_indices
        ]
        averaging = sparse.diags(1 / weights.sum(axis=1)) @ weights
        matrix = sparse.eye(averaging.shape[0]) - averaging[:, free_indices]
        uv[free] = round_to_float32(solve_sparse(matrix, averaging @ np.where(free, 0, uv)))
    if compute_signed_areas(uv, triangles).min() <= 0:
        raise AtriumsegError("its parameterisation has flipped triangles")
    return uv
