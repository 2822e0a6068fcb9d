"""Surface extraction and remeshing, on analytic shapes and on random masks and grids."""

import itertools

import numpy as np
import pytest
import trimesh
from scipy import ndimage
from vtkmodules.vtkCommonDataModel import vtkBox
from vtkmodules.vtkFiltersCore import vtkClipPolyData, vtkTriangleFilter

from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.surface import Surface
from atriumseg.meshing.remesh import remesh_surface
from helpers import assert_valid_surface, make_affine, make_ball, make_random_affine, voxelise


def extract_and_check(mask, affine):
    surface = extract_surface(mask, affine)
    return assert_valid_surface(surface.points, surface.triangles, mask, affine)


@pytest.mark.parametrize("seed", range(40))
def test_random_masks_give_valid_surfaces(seed):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=rng.integers(6, 30, 3)), rng.uniform(0.3, 4))
    extract_and_check(noise > np.quantile(noise, rng.uniform(0.3, 0.95)), make_random_affine(rng))


def test_every_2x2x2_mask_gives_valid_surface():
    """Among them are one voxel, and voxels that meet only at an edge or a corner."""
    for voxels in list(itertools.product([False, True], repeat=8))[1:]:
        mesh = extract_and_check(np.reshape(voxels, (2, 2, 2)), make_affine((0.6, 0.7, 2)))
        assert all(component.volume > 0 for component in mesh.split(repair=False))


@pytest.mark.parametrize("shape", [(20, 15, 10), (20, 15, 1), (1, 1, 30)])
def test_mask_filling_its_grid_gives_valid_surface(shape):
    extract_and_check(np.ones(shape, bool), make_affine((-1, 1, 2.5)))


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.625, 0.625, 1.25), (0.7, 0.7, 2.5), (4, 1, 1)])
def test_sphere_has_no_staircase_artefacts(spacing):
    mesh = extract_and_check(*voxelise(make_ball(25), make_affine(spacing), 27))
    outward = mesh.triangles_center / np.linalg.norm(mesh.triangles_center, axis=1, keepdims=True)
    degrees = np.degrees(np.arccos((mesh.face_normals * outward).sum(axis=1).clip(-1, 1)))
    assert np.average(degrees, weights=mesh.area_faces) < 4
    assert mesh.area == pytest.approx(4 * np.pi * 25**2, rel=0.015)


@pytest.mark.parametrize("degrees", [(0, 0, 0), (0, 90, 0), (20, 35, 10)])
@pytest.mark.parametrize("radius", [1.0, 1.5, 2.5])
def test_thin_vein_keeps_length_and_radius(radius, degrees):
    def is_inside(x, y, z):
        return make_ball(15)(x, y, z) | ((y**2 + z**2 < radius**2) & (x > 0) & (x < 35))

    mask, affine = voxelise(is_inside, make_affine((0.625, 0.625, 1.25), degrees=degrees), 37)
    mesh = extract_and_check(mask, affine)
    x, y, z = mesh.vertices.T
    assert x.max() == pytest.approx(35, abs=1)
    assert np.hypot(y, z)[(x > 20) & (x < 32)].mean() == pytest.approx(radius, abs=0.35)
    assert mesh.body_count == ndimage.label(mask)[1] == 1


@pytest.mark.parametrize("edge_mm", [0.4, 2.0])
def test_remeshing_gives_uniform_edge_lengths(edge_mm):
    def is_inside(x, y, z):
        return make_ball(10)(x, y, z) | ((y**2 + z**2 < 16) & (abs(x) < 16))

    mask, affine = voxelise(is_inside, make_affine((0.7, -0.7, 2)), 18)
    surface = remesh_surface(extract_surface(mask, affine), edge_mm)
    edges = assert_valid_surface(
        surface.points, surface.triangles, mask, affine
    ).edges_unique_length
    assert edges.mean() == pytest.approx(edge_mm, rel=0.1)
    assert edges.std() < 0.2 * edge_mm


@pytest.mark.parametrize("seed", range(12))
def test_remeshing_preserves_topology(seed):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=(24, 24, 24)), rng.uniform(1, 3))
    mask, affine = noise > np.quantile(noise, 0.6), make_random_affine(rng)
    surface = extract_surface(mask, affine)
    remeshed = remesh_surface(surface, rng.uniform(0.4, 2))
    before = trimesh.Trimesh(surface.points, surface.triangles, process=False)
    after = assert_valid_surface(remeshed.points, remeshed.triangles, mask, affine)
    assert (after.euler_number, after.body_count) == (before.euler_number, before.body_count)


@pytest.mark.parametrize("edge_mm", [0.4, 1.0, 2.5])
def test_remeshing_preserves_boundary_loops(edge_mm):
    """A sphere of radius 20 with its caps cut off, so the boundary loops have radius 16."""
    slab = vtkBox(bounds=(-99, 99, -99, 99, -12, 12))
    clip = vtkClipPolyData(clip_function=slab, inside_out=True) >> vtkTriangleFilter()
    sphere = trimesh.creation.icosphere(5, 20)
    clipped = Surface.from_vtk(clip(Surface(sphere.vertices, sphere.faces).to_vtk()))
    remeshed = remesh_surface(clipped, edge_mm)
    mesh = trimesh.Trimesh(remeshed.points, remeshed.triangles, process=False)
    edges, use_counts = np.unique(mesh.edges_sorted, axis=0, return_counts=True)
    x, y, z = mesh.vertices[edges[use_counts == 1]].T
    assert (mesh.euler_number, use_counts.max(), mesh.is_winding_consistent) == (0, 2, True)
    assert abs(z) == pytest.approx(12, abs=1e-4)
    assert np.hypot(x, y) == pytest.approx(16, abs=0.06)
    assert np.hypot(*np.diff([x, y], axis=1)).sum() == pytest.approx(4 * np.pi * 16, rel=0.005)
    assert np.linalg.norm(mesh.vertices, axis=1) == pytest.approx(20, abs=0.06)
    assert mesh.edges_unique_length.mean() == pytest.approx(edge_mm, rel=0.1)
    assert mesh.edges_unique_length.std() < 0.2 * edge_mm
    assert np.degrees(mesh.face_angles.min()) > 15
