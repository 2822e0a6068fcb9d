"""Perona-Malik diffusion of intensity profiles along the surface.

It does not smooth across the wall, so thin scar keeps its intensity, and it preserves edges that
exceed the noise level.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from atriumseg.mesh.graphs import build_adjacency
from atriumseg.mesh.neighbours import build_kd_tree
from atriumseg.mesh.surface import Surface

RADIUS_MM = 1.6
# In edge lengths, to bound the neighbour count on coarse and on very fine meshes.
RADIUS_LIMITS = (1.15, 4)
ITERATION_COUNT, STEPS_PER_ITERATION = 3, 3
# The ratio difference at which conductance falls, in standard deviations of the blood.
EDGE_SCALE_SD = 0.8


def build_neighbour_weights(surface: Surface, usable: np.ndarray) -> sparse.csr_array:
    """Return the areas (n, n) of each vertex and of its neighbours in the mask `usable` (n,)."""
    vertex_count = len(surface.points)
    edge_mm = np.median(np.linalg.norm(surface.corners[0] - surface.corners[1], axis=0))
    radius_mm = np.clip(RADIUS_MM, *edge_mm * np.array(RADIUS_LIMITS))
    pairs = build_kd_tree(surface.points).query_pairs(radius_mm, output_type="ndarray")
    (first, second), diagonal = pairs.T, np.arange(vertex_count)
    rows = np.concatenate([first, second, diagonal], dtype=np.int32)
    columns = np.concatenate([second, first, diagonal])
    areas = surface.point_areas_mm2.astype(np.float32).clip(min=1e-6)
    weights = (areas * usable)[columns]
    weights[-vertex_count:] = areas
    return build_adjacency(rows, columns, vertex_count, weights)


def average_profiles(
    profiles: np.ndarray, weights: sparse.csr_array, step_count: int
) -> np.ndarray:
    """Replace each row of `profiles` by its weighted neighbourhood mean, `step_count` times."""
    totals = weights @ np.ones(len(profiles), np.float32)
    for _ in range(step_count):
        profiles = weights @ profiles
        profiles /= totals[:, None]
    return profiles


def diffuse_profiles(
    profiles: np.ndarray,
    neighbour_weights: sparse.csr_array,
    relative_sd: float,
    project: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Smooth each depth of `profiles` (vertices, depths) separately.

    `project` reduces profiles to one ratio per vertex, whose differences set the conductance.
    """
    edge_scale = np.float32(max(EDGE_SCALE_SD * relative_sd, 1e-3))
    neighbour_counts = np.diff(neighbour_weights.indptr)
    profiles = average_profiles(profiles, neighbour_weights, 1)
    weights, neighbours = neighbour_weights.copy(), neighbour_weights.indices.astype(np.intp)
    for _ in range(ITERATION_COUNT):
        ratio = project(profiles) / edge_scale
        differences = np.repeat(ratio, neighbour_counts) - ratio[neighbours]
        conductance = 1 / (1 + differences**2) ** 2
        weights.data = neighbour_weights.data * conductance
        profiles = average_profiles(profiles, weights, STEPS_PER_ITERATION)
    return profiles
