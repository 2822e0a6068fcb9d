"""Fibres of phantoms whose veins are cylinders, so that the expected directions are known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from atria import RADII, VALVE_MM, VALVE_NORMAL, VARIANTS, make_atrium
from atriumseg.analysis.meshes import build_meshes
from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.anatomy.names import Segment
from atriumseg.io.parts import Part
from atriumseg.io.scan import LabelMap
from atriumseg.mesh.edges import Edges, split_edges
from atriumseg.meshing.fibres import add_fibres
from atriumseg.meshing.transfer import transfer_point_data
from helpers import make_affine
from open_atria import (
    DEFAULT_PARTS,
    MITRAL,
    NO_VALVE_Z_MM,
    convert_to_trimesh,
    make_result,
    make_tube,
    open_result,
)

MAX_ERROR_DEGREES, RIM_BAND_MM = 15, 3
# The variant, its grid's axes, and the anatomy's Euler angles in degrees.
PHANTOMS = {
    "upright": ("usual", np.eye(3), (0, 0, 0)),
    "rotated_mirrored": ("usual", np.diag([-1, 1, 1])[[1, 2, 0]], (12, -10, 15)),
    "trunk": ("trunk", np.diag([1, 1, -1]), (0, 0, 0)),
    "accessory_vein": ("middle", np.eye(3), (0, 0, 0)),
}
VEIN_NAMES = {1: "lspv", 2: "lipv", 3: "rspv", 4: "ripv", 6: "rmpv"}


@cache
def open_phantom(name):
    """Return the open surface in the phantom's own coordinates, and its tubes.

    The parts and segments are detected. The valve is given, so that its plane is known.
    """
    variant, axes, degrees = PHANTOMS[name]
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    mask, affine = make_atrium(VARIANTS[variant], (1.25, 1.25, 1.25), axes, rotation)
    result = analyse_segmentation(
        "a", Segmentation(LabelMap(mask, affine, affine, "a"), mask), Options()
    )
    closed = result.anatomical_surface
    is_valve = closed.points @ rotation @ VALVE_NORMAL > VALVE_MM - 1
    mitral = 1 * (is_valve & (closed.point_data["part"] == Part.BODY))
    closed = replace(closed, point_data=closed.point_data | {"mitral": mitral})
    result = build_meshes(replace(result, anatomical_surface=closed), Options(open=True))
    return result.open_surface.apply_transform(from_matvec(rotation.T)), VARIANTS[variant]


def compute_centres(surface):
    return surface.points[surface.triangles].mean(axis=1)


def measure_angles_degrees(fibres, expected):
    cosines = abs((fibres * expected).sum(axis=1)) / np.linalg.norm(expected, axis=1)
    return np.degrees(np.arccos(cosines.clip(max=1)))


def measure_circumferential_errors(surface, selected, axis):
    """Return the angles of the `selected` triangles' fibres to the circles around `axis`."""
    assert selected.sum() > 20
    expected = np.cross(convert_to_trimesh(surface).face_normals[selected], axis)
    return measure_angles_degrees(surface.cell_vectors["fibres"][selected], expected)


def measure_tangent_errors(surface, directions):
    """Return the fibres' angles to `directions` projected onto each triangle."""
    normals = convert_to_trimesh(surface).face_normals
    expected = np.cross(normals, np.cross(directions, normals))
    return measure_angles_degrees(surface.cell_vectors["fibres"], expected)


def select_rim_band(surface, label):
    rim = KDTree(surface.points[surface.point_data["rim"] == label])
    return rim.query(compute_centres(surface))[0] < RIM_BAND_MM


def select_triangles(surface, name, label):
    return (surface.point_data[name][surface.triangles] == label).all(axis=1)


def assert_valid_fibres(surface):
    mesh, fibres = convert_to_trimesh(surface), surface.cell_vectors["fibres"]
    assert np.linalg.norm(fibres, axis=1) == pytest.approx(1, abs=1e-5)
    assert abs((fibres * mesh.face_normals).sum(axis=1)).max() < 1e-5
    first, second = fibres[mesh.face_adjacency.T]
    assert np.mean((first * second).sum(axis=1) > np.cos(np.radians(20))) > 0.95


@pytest.mark.parametrize("name", PHANTOMS)
def test_fibres_are_smooth_unit_tangents(name):
    assert_valid_fibres(open_phantom(name)[0])


@pytest.mark.parametrize("name", PHANTOMS)
def test_fibres_encircle_every_vein_rim(name):
    surface, tubes = open_phantom(name)
    veins = {label: tubes[key] for label, key in VEIN_NAMES.items() if key in tubes}
    assert set(surface.point_data["rim"]) == {0, MITRAL, *veins}
    for label, (start, end, _) in veins.items():
        band = select_rim_band(surface, label)
        errors = measure_circumferential_errors(surface, band, end - start)
        assert errors.max() < MAX_ERROR_DEGREES, label


@pytest.mark.parametrize("name", PHANTOMS)
def test_fibres_encircle_valve(name):
    """The expected directions are the ellipsoid's sections parallel to the valve."""
    surface, tubes = open_phantom(name)
    centres, appendage = compute_centres(surface), tubes["laa"]
    is_on_appendage = appendage._replace(radius=appendage.radius + 2).contains(centres)
    band = select_rim_band(surface, MITRAL) & ~is_on_appendage
    errors = measure_tangent_errors(surface, np.cross(centres / RADII**2, VALVE_NORMAL))[band]
    assert errors.max() < MAX_ERROR_DEGREES


@pytest.mark.parametrize(("name", "part"), [("rotated_mirrored", Part.LAA), ("trunk", Part.LCPV)])
def test_fibres_encircle_appendage_neck_and_trunk(name, part):
    surface, tubes = open_phantom(name)
    start, end, _ = tubes[part.key]
    axis = (end - start) / np.linalg.norm(end - start)
    is_cylinder = (compute_centres(surface) - end) @ axis < -5  # before its tip or branches
    selected = select_triangles(surface, "part", part) & is_cylinder
    errors = measure_circumferential_errors(surface, selected, axis)
    assert np.percentile(errors, 90) < MAX_ERROR_DEGREES


@pytest.mark.parametrize("name", PHANTOMS)
def test_fibres_descend_posterior_wall_and_cross_anterior_roof(name):
    surface, _ = open_phantom(name)
    x, _, z = compute_centres(surface).T
    angles_to_left = measure_tangent_errors(surface, np.array([1.0, 0, 0]))
    is_posterior = select_triangles(surface, "segment", Segment.POSTERIOR)
    is_roof = select_triangles(surface, "segment", Segment.ANTERIOR) & (z > 15) & (abs(x) < 10)
    assert np.median(angles_to_left[is_posterior]) > 65
    assert np.median(angles_to_left[is_roof]) < 30


@pytest.mark.parametrize("mirror", [1, -1])
def test_fibres_are_equivariant_under_rotation_and_reflection(mirror):
    surface, _ = open_phantom("upright")
    moved = surface.apply_transform(make_affine((mirror, 1, 1), (90, -40, 7), (130, 47, -75)))
    errors = measure_angles_degrees(
        add_fibres(moved).cell_vectors["fibres"], moved.cell_vectors["fibres"]
    )
    assert np.percentile(errors, 95) < MAX_ERROR_DEGREES


def test_fibres_are_independent_of_edge_length():
    coarse, _ = open_phantom("upright")
    fine = add_fibres(transfer_point_data(coarse, split_edges(Edges(coarse), 0)))
    assert_valid_fibres(fine)
    nearest = KDTree(compute_centres(fine)).query(compute_centres(coarse))[1]
    errors = measure_angles_degrees(
        fine.cell_vectors["fibres"][nearest], coarse.cell_vectors["fibres"]
    )
    assert np.percentile(errors, 95) < MAX_ERROR_DEGREES


@pytest.mark.parametrize(
    ("parts", "valve_z_mm", "label"),
    [([], -11, MITRAL), (DEFAULT_PARTS[:1], NO_VALVE_Z_MM, Part.LSPV)],
)
def test_single_rim_gives_circles_of_latitude(parts, valve_z_mm, label):
    surface = open_result(make_result(parts, valve_z_mm=valve_z_mm), [label])[0].open_surface
    assert_valid_fibres(surface)
    tangents = np.cross(compute_centres(surface), (0, 0, 1))
    is_off_pole = np.linalg.norm(tangents, axis=1) > 7  # the field is singular at a closed pole
    errors = measure_tangent_errors(surface, tangents)[is_off_pole]
    assert errors.max() < MAX_ERROR_DEGREES


def test_fibres_encircle_each_of_two_accessory_veins():
    tubes = [make_tube((0, 0, 0), (-19, y, 12), 2.5) for y in (-15, 15)]
    parts = DEFAULT_PARTS + [(Part.ACCESSORY_VEIN, tube) for tube in tubes]
    surface = open_result(make_result(parts), [1, 2, 3, 4, 6, 6, MITRAL])[0].open_surface
    band, y = select_rim_band(surface, 6), surface.points[surface.triangles[:, 0], 1]
    for tube in tubes:
        errors = measure_circumferential_errors(surface, band & (y * tube.end[1] > 0), tube.end)
        assert errors.max() < MAX_ERROR_DEGREES
