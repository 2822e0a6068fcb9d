"""Detect a surface's self-intersections."""

import numpy as np

from atriumseg.mesh.neighbours import build_kd_tree
from atriumseg.mesh.surface import Surface, compute_norms

# Triangles whose normals have a larger cosine are taken to be neighbours, and are not tested.
MAX_COSINE = 0.8
TYPICAL_RADIUS_QUANTILE = 0.98


def compute_row_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", a, b))


def intersect_edges_with_triangles(
    surface: Surface, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return whether an edge of each triangle in `first` (n, 3) intersects that in `second`."""
    hits = np.zeros(len(first), bool)
    for edge in (first[:, [0, 1]], first[:, [1, 2]], first[:, [2, 0]]):
        is_disjoint = (edge[:, :, None] != second[:, None]).all(axis=(1, 2))
        start, end = surface.points[edge[is_disjoint].T]
        a, b, c = surface.points[second[is_disjoint].T] - start
        direction, normal = end - start, np.cross(b - a, c - a)
        triple_products = np.array(
            [compute_row_dots(direction, np.cross(u, v)) for u, v in ((a, b), (b, c), (c, a))]
        )
        is_inside = (triple_products > 0).all(axis=0) | (triple_products < 0).all(axis=0)
        hits[is_disjoint] |= is_inside & (
            compute_row_dots(a, normal) * compute_row_dots(a - direction, normal) <= 0
        )
    return hits


def find_candidate_pairs(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return index pairs (2, n) that include every two spheres that overlap, each pair once.

    The few largest spheres are searched separately, so they don't widen the search for the rest.
    """
    is_large = radii > (typical_radius := np.quantile(radii, TYPICAL_RADIUS_QUANTILE))
    tree, large = build_kd_tree(centres), np.flatnonzero(is_large)
    pairs = tree.query_pairs(2 * typical_radius, output_type="ndarray").T
    wide = build_kd_tree(centres[large]).sparse_distance_matrix(
        tree, 2 * radii.max(), output_type="ndarray"
    )
    a, b = large[wide["i"]], wide["j"]
    is_new = (wide["v"] > 2 * typical_radius) & (~is_large[b] | (a < b))
    return np.hstack([pairs, [a[is_new], b[is_new]]])


def find_self_intersections(surface: Surface) -> np.ndarray:
    """Return the index pairs (n, 2) of intersecting triangles. Edges must be of similar length."""
    offsets = surface.corners - (centres := surface.corners.mean(axis=0))
    centres, radii = centres.T, np.sqrt((offsets**2).sum(axis=1).max(axis=0))
    normals = surface.triangle_normals.astype(np.float32)
    a, b = find_candidate_pairs(centres, radii)
    is_tilted = sum(component[a] * component[b] for component in normals.T) < MAX_COSINE
    a, b = a.compress(is_tilted), b.compress(is_tilted)
    is_near = compute_norms(centres[a] - centres[b]) < radii[a] + radii[b]
    first, second = surface.triangles[a[is_near]], surface.triangles[b[is_near]]
    intersects = intersect_edges_with_triangles(
        surface, first, second
    ) | intersect_edges_with_triangles(surface, second, first)
    return np.column_stack([a, b])[is_near][intersects]
