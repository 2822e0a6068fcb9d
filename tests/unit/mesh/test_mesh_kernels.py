"""Compare each optimised mesh kernel with the library call that it replaces."""

import numpy as np
import pytest
import trimesh
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from atriumseg.mesh.clustering import VertexClusters
from atriumseg.mesh.extract import (
    RAMP_THICKNESSES,
    compute_slice_signed_distance,
    run_marching_cubes,
)
from atriumseg.mesh.graphs import (
    build_adjacency,
    count_corners,
    factorise_laplacian,
    get_half_edges,
    label_components,
    select_ascending_edges,
)
from atriumseg.mesh.neighbours import TriangleLocator
from atriumseg.mesh.surface import Surface, compute_cross_products, compute_norms
from atriumseg.mesh.surface_graph import SurfaceGraph

MESH = trimesh.creation.icosphere(3, 10)
SPHERE = Surface(np.array(MESH.vertices), np.array(MESH.faces))


def test_vector_operations_match_numpy():
    first, second = np.random.default_rng(0).normal(size=(2, 3, 50))
    np.testing.assert_allclose(compute_norms(first.T), np.linalg.norm(first, axis=0))
    expected = np.cross(first, second, axis=0)
    np.testing.assert_allclose(compute_cross_products(first, second), expected)


def test_point_areas_and_corner_counts_match_trimesh():
    np.testing.assert_allclose(SPHERE.point_areas_mm2, MESH.faces_sparse @ MESH.area_faces / 3)
    region = SPHERE.points[:, 0] > 2
    assert np.array_equal(count_corners(region, SPHERE.triangles), region[MESH.faces].sum(axis=1))


def test_nearest_triangles_match_scipy_near_and_far_from_surface():
    rng = np.random.default_rng(0)
    points_mm = SPHERE.points + rng.normal(0, 1, SPHERE.points.shape)
    distances_mm, expected = KDTree(MESH.triangles_center).query(points_mm)
    locator = TriangleLocator(SPHERE.triangle_centres_mm, SPHERE.areas_mm2)
    assert distances_mm.min() < locator.edge_mm < distances_mm.max()
    assert np.array_equal(locator.find_nearest(points_mm), expected)


def test_adjacency_matches_scipy_with_duplicate_edges():
    a, b, weights = np.random.default_rng(0).integers(1, 30, (3, 2000))
    actual = build_adjacency(a, b, 31, weights)
    expected = sparse.csr_array((weights, (a, b)), (31, 31))
    for name in ("indptr", "indices", "data"):
        assert np.array_equal(getattr(actual, name), getattr(expected, name))


def test_components_match_scipy():
    a, b = np.random.default_rng(0).integers(200, size=(2, 500))
    groups = np.arange(200) % 3
    is_internal = groups[a] == groups[b]
    graph = sparse.coo_array((is_internal, (a, b)), (200, 200)).toarray()
    assert np.array_equal(label_components(a, b, groups), connected_components(graph, False)[1])


def test_laplacian_factors_match_dense_solution():
    adjacency = build_adjacency(*get_half_edges(SPHERE.triangles), len(SPHERE.points)).astype(float)
    matrix = sparse.diags_array(adjacency.sum(axis=1) + 0.01) - adjacency
    expected = np.linalg.solve(matrix.toarray(), SPHERE.points)
    np.testing.assert_allclose(
        factorise_laplacian(matrix).solve(SPHERE.points), expected, atol=1e-9
    )


@pytest.mark.parametrize("x_range", [(6, 11), (2, 6), (-6, -2)])
@pytest.mark.parametrize("has_second_component", [False, True])
def test_hole_filling_keeps_only_largest_part_of_complement(x_range, has_second_component):
    second = trimesh.creation.icosphere(1).apply_translation((20, 0, 0))
    mesh = MESH + second if has_second_component else MESH
    x = mesh.vertices[:, 0]
    graph = SurfaceGraph(Surface(np.array(mesh.vertices), np.array(mesh.faces)))
    filled = graph.fill_holes((x > x_range[0]) & (x < x_range[1]))
    assert np.array_equal(filled, x > x_range[0] if x_range[0] > 0 else (x < x_range[1]) | (x > 15))


@pytest.mark.parametrize("steps", [0, 1, 4, 50])
def test_dilation_matches_breadth_first_search(steps):
    graph, region = SurfaceGraph(SPHERE), SPHERE.points[:, 0] > 9
    hops = dijkstra(graph.edges.adjacency, indices=np.flatnonzero(region), min_only=True)
    assert np.array_equal(graph.dilate_region(region, steps), hops <= steps)


def test_local_blur_matches_diffusion_on_whole_mesh():
    graph, region = SurfaceGraph(SPHERE), SPHERE.points[:, 0] > 9
    weights = graph.edges.adjacency.toarray() + np.eye(len(region))
    steps = int(np.ceil(2 * 2**2 / np.mean(MESH.edges_unique_length**2)))
    expected = np.linalg.matrix_power(weights / weights.sum(axis=1)[:, None], steps) @ region
    np.testing.assert_allclose(graph.blur_region(region, 2), expected)


def test_added_point_data_leaves_original_unchanged():
    first = SPHERE.add_point_data({"a": SPHERE.points[:, 0]})
    second = first.add_point_data({"b": SPHERE.points[:, 1]})
    assert [list(mesh.point_data) for mesh in (SPHERE, first, second)] == [[], ["a"], ["a", "b"]]


def test_vtk_round_trip_preserves_arrays_and_their_types():
    data = {"part": np.arange(len(SPHERE.points), dtype=np.uint8), "iir": SPHERE.points[:, 0]}
    surface = Surface(SPHERE.points, SPHERE.triangles, data, {"fibres": SPHERE.triangle_normals})
    actual = Surface.from_vtk(surface.to_vtk())
    assert np.array_equal(actual.points, surface.points.astype(np.float32))
    assert np.array_equal(actual.triangles, surface.triangles)
    np.testing.assert_allclose(actual.cell_vectors["fibres"], SPHERE.triangle_normals, atol=1e-7)
    for name, values in data.items():
        np.testing.assert_array_equal(actual.point_data[name], values, strict=True)


def test_clustering_separates_disconnected_vertices_of_one_cell():
    x = SPHERE.points[:, 0]
    clusters = VertexClusters(
        *select_ascending_edges(*get_half_edges(SPHERE.triangles)), abs(x) > 5
    )
    centroids = clusters.compute_centroids(SPHERE.points, SPHERE.point_areas_mm2)
    assert sorted(centroids[:, 0]) == pytest.approx([-7.5, 0, 7.5], abs=0.2)
    assert clusters.sum_values(SPHERE.point_areas_mm2).sum() == pytest.approx(MESH.area)
    assert len(clusters.coarsen_triangles(SPHERE.triangles)) == 0


def compute_signed_distance_with_scipy(mask, spacing_mm):
    half_pixel_mm, limit_mm = spacing_mm[0] / 2, RAMP_THICKNESSES * spacing_mm[2]
    contour = mask & ~ndimage.binary_erosion(
        mask, ndimage.generate_binary_structure(2, 1)[..., None]
    )
    distance = ndimage.distance_transform_edt(~contour, (*spacing_mm[:2], 1e3))
    distance[..., ~mask.any(axis=(0, 1))] = limit_mm
    inside = np.where(mask, distance + half_pixel_mm, 0).clip(max=limit_mm)
    window = 2 * np.append(np.ceil(limit_mm / spacing_mm[:2]), 1).astype(int) + 1
    outside = np.minimum(distance - half_pixel_mm, ndimage.maximum_filter(inside, window))
    return np.where(mask, inside, -outside.clip(min=half_pixel_mm))


@pytest.mark.parametrize("spacing_mm", [(1, 1, 1), (0.625, 0.625, 2.5), (0.7, 0.9, 1.3)])
def test_signed_distance_gives_same_surface_as_scipy(spacing_mm):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 50, 9)), (6, 6, 0.5))
    mask, spacing_mm = np.pad(noise > 0.01, 1), np.array(spacing_mm, float)
    actual = run_marching_cubes(compute_slice_signed_distance(mask, spacing_mm))
    expected = run_marching_cubes(compute_signed_distance_with_scipy(mask, spacing_mm))
    assert np.array_equal(actual.triangles, expected.triangles)
    np.testing.assert_allclose(actual.points, expected.points, atol=1e-5)
