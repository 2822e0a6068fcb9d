"""The wall's segments, on a phantom whose veins and valve are known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import trimesh
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from atria import RADII, VALVE_MM, VALVE_NORMAL, VARIANTS, make_atrium, normalise_vector
from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.anatomy.geodesics import Geodesics
from atriumseg.anatomy.parts import build_parts_from_labels, find_parts
from atriumseg.anatomy.segments import label_segments
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.surface import Surface

LEFT, RIGHT, POSTERIOR, ANTERIOR, APPENDAGE, LATERAL, INFERIOR, SEPTAL = range(1, 9)
# From the body's centre, in LPS.
DIRECTIONS = {
    POSTERIOR: (-0.05, 0.9, 0.4),
    ANTERIOR: (0.1, -0.6, 0.8),
    LATERAL: (0.9, 0.25, -0.2),
    INFERIOR: (0, 0.4, -0.9),
    SEPTAL: (-0.5, -0.75, -0.3),
}
HOURS = {11: ANTERIOR, 12: ANTERIOR, 2: LATERAL, 3: LATERAL, 5: INFERIOR, 6: INFERIOR, 8: SEPTAL}


@cache
def segment_phantom(variant, seed):
    """Return the surface, rotated back to the phantom's axes, with its parts and segments."""
    rng = np.random.default_rng(seed)
    axes = Rotation.random(random_state=seed).as_matrix() * [1, 1, (-1) ** seed] if seed else None
    rotation = Rotation.from_rotvec(rng.normal(0, 5 * bool(seed), 3), degrees=True).as_matrix()
    spacing = [(1.4, 1.4, 1.4), (1.2, 1.2, 3), (1.3, 1.5, 1.7)][seed]
    mask, affine = make_atrium(VARIANTS[variant], spacing, axes, rotation)
    parts = find_parts(mask, affine, surface := extract_surface(mask, affine))
    mesh = trimesh.Trimesh(surface.points @ rotation, surface.triangles, process=False)
    return mesh, parts, label_segments(surface, parts)


def find_nearest_vertex(mesh, point):
    return KDTree(mesh.vertices).query(point)[1]


def count_components(mesh, segment):
    edges = mesh.edges[segment[mesh.edges[:, 0]] == segment[mesh.edges[:, 1]]]
    component = trimesh.graph.connected_component_labels(edges, len(segment))
    return [len(set(component[segment == label])) for label in range(1, 9)]


CASES = [("usual", 0), ("usual", 1), ("trunk", 2), ("middle", 0), ("middle", 1)]


@pytest.mark.parametrize(("variant", "seed"), CASES)
def test_each_segment_is_connected_and_correctly_located(variant, seed):
    mesh, parts, segment = segment_phantom(variant, seed)
    assert count_components(mesh, segment) == [1] * 8
    is_wall = np.isin(parts.point_labels, (0, 5)) & ~parts.mitral
    assert np.array_equal(segment > 0, is_wall)
    assert segment[find_nearest_vertex(mesh, VARIANTS[variant]["laa"].end)] == APPENDAGE
    for label, direction in DIRECTIONS.items():
        assert (
            segment[find_nearest_vertex(mesh, direction / np.linalg.norm(direction / RADII))]
            == label
        )

    twelve_oclock = normalise_vector(*([0, 0, 1] - VALVE_NORMAL[2] * VALVE_NORMAL))
    centre = VALVE_MM * RADII**2 * VALVE_NORMAL / ((RADII * VALVE_NORMAL) ** 2).sum()
    annulus = np.unique(mesh.edges[parts.mitral[mesh.edges[:, 1]] & is_wall[mesh.edges[:, 0]], 0])
    offsets = mesh.vertices[annulus] - centre
    hours = (
        np.arctan2(offsets @ np.cross(twelve_oclock, VALVE_NORMAL), offsets @ twelve_oclock)
        * 6
        / np.pi
    )
    for hour, label in HOURS.items():
        assert segment[annulus[np.cos((hours - hour) * np.pi / 6).argmax()]] == label


@pytest.mark.parametrize(("variant", "seed"), CASES)
def test_antrum_encircles_ipsilateral_veins(variant, seed):
    mesh, parts, segment = segment_phantom(variant, seed)
    a, b = mesh.edges.T
    for antrum, veins in ((LEFT, (1, 2, 7)), (RIGHT, (3, 4, 6))):
        is_vein = np.isin(parts.point_labels, veins)
        assert set(segment[b[is_vein[a] & (parts.point_labels[b] == 0)]]) == {antrum}
        border = mesh.vertices[a[(segment[a] == antrum) & (segment[b] == POSTERIOR)]]
        widths_mm = KDTree(mesh.vertices[is_vein]).query(border)[0]
        assert np.median(widths_mm) == pytest.approx(8, abs=1.5)


@pytest.mark.parametrize("variant", ["usual", "middle"])
def test_segments_are_stable_under_rotation_and_resampling(variant):
    (mesh, _, segment), (rotated_mesh, _, rotated) = (
        segment_phantom(variant, 0),
        segment_phantom(variant, 1),
    )
    rotated = rotated[find_nearest_vertex(rotated_mesh, mesh.vertices)]
    assert (segment == rotated)[(segment > 0) & (rotated > 0)].mean() > 0.88


@pytest.mark.parametrize(
    ("absent", "expected"),
    [
        ((1, 2), {RIGHT, APPENDAGE, SEPTAL}),
        ((4,), {LEFT, APPENDAGE, LATERAL}),
        ((5,), set(range(1, 9)) - {APPENDAGE}),
        ((1, 2, 3, 4), {APPENDAGE}),
        ((), {LEFT, RIGHT, POSTERIOR, APPENDAGE}),
    ],
)
def test_segment_with_missing_landmark_is_omitted(absent, expected):
    """An empty `absent` removes the valve instead of a part."""
    _, parts, baseline = segment_phantom("usual", 0)
    original_labels = parts.point_labels
    part = np.where(np.isin(parts.point_labels, absent), 0, parts.point_labels)
    parts = replace(parts, point_labels=part)
    if not absent:
        parts = replace(parts, mitral=np.zeros_like(parts.mitral), valve=None)
    segment = label_segments(parts.coarse_mesh.fine, parts)
    assert set(segment) == {0, *expected}
    assert (segment == baseline)[
        (segment > 0) & (baseline > 0) & (part == original_labels)
    ].mean() > 0.9


def test_geodesic_on_sphere_follows_great_circle():
    ball = trimesh.creation.icosphere(5, 30)
    mesh, rng = (
        CoarseMesh(Surface(ball.vertices.view(np.ndarray), ball.faces)),
        np.random.default_rng(0),
    )
    geodesics, deviations_mm = Geodesics(mesh, np.ones(mesh.vertex_count, bool)), []
    for rotation in Rotation.random(20, rng).as_matrix():
        start, end = KDTree(mesh.points).query(30 * rotation[:2])[1][:, None]
        path = geodesics.find_shortest_path(start, end)
        assert (path[0], path[-1]) == (start, end)
        assert mesh.adjacency[path[:-1], path[1:]].all()
        deviations_mm.append(abs(mesh.points[path] @ rotation[2]).max())
    assert np.median(deviations_mm) < 2.5


@pytest.mark.parametrize("seed", range(12))
def test_random_parts_give_segments_only_on_wall(seed):
    rng, size = np.random.default_rng(seed), 2 + 2 * seed
    mask = ndimage.gaussian_filter(rng.normal(size=[size] * 3), 2) > -0.01
    mask[0, 0, 0], affine = True, np.diag([3.0, 3, 3, 1])
    votes = ndimage.gaussian_filter(rng.normal(size=(8, *mask.shape)), (0, 2, 2, 2))
    votes[0] += 0.08
    voxels = ((votes.argmax(axis=0) + 1) * mask).astype(np.uint8)
    parts = build_parts_from_labels(voxels, affine, surface := extract_surface(mask, affine))
    segment = label_segments(surface, parts)
    assert np.array_equal(segment == APPENDAGE, parts.point_labels == 5)
    assert not segment[parts.mitral | ~np.isin(parts.point_labels, (0, 5))].any()
