"""Open surfaces of a sphere with straight veins, verified with trimesh."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from nibabel.affines import apply_affine
from scipy import ndimage

from atriumseg.analysis.meshes import build_meshes
from atriumseg.analysis.options import Options
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.parts import Part
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.surface import Surface
from atriumseg.meshing.intersections import find_candidate_pairs, find_self_intersections
from atriumseg.meshing.repair import repair_surface
from atriumseg.support.diagnostics import Code, list_codes, select_warnings
from atriumseg.wall.gaps import LoopLabel
from helpers import make_random_affine
from open_atria import (
    DEFAULT_PARTS,
    MITRAL,
    NO_VALVE_Z_MM,
    VALVE_Z_MM,
    assert_rims,
    convert_to_trimesh,
    make_result,
    make_tube,
    open_result,
)

OSTIUM_DISTANCE_MM = 14.6  # from the centre to where a vein of radius 3.5 leaves the sphere


@pytest.mark.parametrize(("seed", "edge_mm"), [(0, None), (1, 0.5), (2, 1.5), (3, None)])
def test_sleeves_and_point_data_are_preserved_on_any_grid(seed, edge_mm):
    affine = make_random_affine(np.random.default_rng(seed))
    result, rims = open_result(make_result(affine=affine), [1, 2, 3, 4, MITRAL], edge_mm)
    surface, data = result.open_surface, result.open_surface.point_data
    assert result.diagnostics == ()
    for part, vein in DEFAULT_PARTS[:4]:
        distance_mm = (rims[part] @ vein.end).mean() / 31
        assert distance_mm == pytest.approx(OSTIUM_DISTANCE_MM + 11, abs=1.5)
        assert set(data["part"][data["rim"] == part]) == {part}
    assert rims[MITRAL][:, 2] == pytest.approx(VALVE_Z_MM, abs=0.7)
    for loop in rims.values():
        steps = np.roll(loop, 1, axis=0) - loop
        area_mm2 = np.linalg.norm(np.cross(loop, steps).sum(axis=0)) / 2
        circularity = 4 * np.pi * area_mm2 / np.linalg.norm(steps, axis=1).sum() ** 2
        assert circularity > 0.93
    assert surface.points[:, 0].max() == pytest.approx(31.5, abs=1)  # the appendage's tip
    mesh = convert_to_trimesh(surface)
    assert mesh.edges_unique_length.mean() == pytest.approx(edge_mm or 1, rel=0.1)
    assert (mesh.triangles_center * mesh.face_normals).sum(axis=1).mean() > 0
    assert not data["mitral"].any()
    assert np.median(abs(data["xy"] - surface.points[:, :2])) < 0.02
    assert np.nanmedian(abs(data["body_x"] - surface.points[:, 0])) < 0.02
    assert np.array_equal(np.isnan(data["body_x"]), data["part"] > 0)


@pytest.mark.parametrize("edge_mm", [0.6, 2])
def test_scar_and_loop_are_transferred_as_labels(edge_mm):
    """The loop is one vertex wide, on the circle at z = 10, and has a gap where x > 8."""
    result = make_result(DEFAULT_PARTS[:1])
    closed = result.anatomical_surface
    x, _, z = closed.points.T
    edges = convert_to_trimesh(closed).edges
    loop_vertices = edges[(z[edges[:, 0]] > 10) & (z[edges[:, 1]] <= 10), 0]
    loop = np.zeros(len(x), np.uint8)
    loop[loop_vertices] = np.where(x[loop_vertices] > 8, LoopLabel.GAP, LoopLabel.SCAR)
    data = {"loop": loop, "scar": ((abs(z - 10) < 2) & (x <= 8)).astype(np.uint8)}
    closed = replace(closed, point_data=closed.point_data | data)
    result, _ = open_result(replace(result, anatomical_surface=closed), [1, MITRAL], edge_mm)
    for surface in (result.surface, result.open_surface):
        loop, scar = surface.point_data["loop"], surface.point_data["scar"]
        assert (loop.dtype, set(loop), scar.dtype, set(scar)) == ("u1", {0, 1, 2}, "u1", {0, 1})
        assert np.array_equal(scar[loop > 0], loop[loop > 0] == LoopLabel.SCAR)
        x, y, z = surface.points[loop > 0].T
        assert abs(z - 10).max() < 1 + edge_mm
        assert x[loop[loop > 0] == LoopLabel.GAP].min() > 8 - edge_mm
        angles = np.sort(np.arctan2(y, x))
        spacing_mm = 11 * np.diff(angles, append=angles[0] + 2 * np.pi)
        assert spacing_mm.max() < 1 + edge_mm


def test_failed_remeshing_gives_warning_and_keeps_surface():
    original = make_result([])
    result = build_meshes(original, Options(edge_length=10))
    assert (result.status, list_codes(result.diagnostics)) == ("check", [Code.REMESHING_FAILED])
    assert result.anatomical_surface is original.anatomical_surface


def test_short_and_branching_veins_have_shorter_sleeves():
    short, stem = make_tube((0, 0, 0), (0, 0, 18)), make_tube((0, 0, 0), (0, 19, 0))
    branches = [(Part.LIPV, make_tube((0, 19, 0), (x, 30, 0), 2.5)) for x in (-10, 10)]
    parts = [(Part.LSPV, short), (Part.LIPV, stem), *branches]
    _, rims = open_result(make_result(parts), [1, 2, MITRAL])
    assert 16 < rims[1][:, 2].mean() < 20.5
    assert np.hypot(*rims[1][:, :2].T).min() > 2.4
    assert 16 < rims[2][:, 1].mean() < 23


@pytest.mark.parametrize(("inferior", "labels"), [(Part.LIPV, [1, 2]), (Part.LCPV, [7])])
def test_trunk_opens_at_branches_only_if_both_are_labelled(inferior, labels):
    trunk = (Part.LCPV, make_tube((0, 0, 0), (0, 0, 19), 5))
    branches = [
        (part, make_tube((0, 0, 19), (x, 0, 31), 3))
        for part, x in ((Part.LSPV, -13), (inferior, 13))
    ]
    result, _ = open_result(make_result([trunk, *branches]), [*labels, MITRAL])
    assert result.diagnostics == ()


def test_accessory_veins_are_open_except_for_atrialmtk():
    veins = [(Part.ACCESSORY_VEIN, make_tube((0, 0, 0), (-19, y, 12), 2.5)) for y in (-15, 15)]
    options = Options(format="atrialmtk", edge_length=1)
    result = build_meshes(make_result(DEFAULT_PARTS + veins), options)
    assert_rims(result.open_surface, [1, 2, 3, 4, 6, 6, MITRAL])
    assert_rims(result.atrialmtk.surface, [1, 2, 3, 4, MITRAL])
    assert (result.status, list_codes(result.diagnostics)) == ("ok", [Code.ATRIALMTK_VEIN_CLOSED])


def test_handle_in_user_mask_is_cut_at_part_boundary():
    """The bridge is thicker than the vein's neck, so a cut by thickness alone would be wrong."""
    vein, appendage = make_tube((0, 0, 0), (0, 0, 31), 2.5), make_tube((0, 0, 0), (15, 0, 22), 4.5)
    bridge = make_tube((15, 0, 22), (3, 0, 23), 3.5)
    original = make_result([(Part.LSPV, vein), (Part.LAA, appendage), (Part.LAA, bridge)])
    mask, closed = original.mask.copy(), original.surface
    assert convert_to_trimesh(closed).euler_number == 0
    result, _ = open_result(original, [1, MITRAL])
    assert np.array_equal(result.mask, mask)
    assert np.array_equal(result.surface.points, closed.points)
    (diagnostic,) = result.diagnostics
    assert (diagnostic.code, diagnostic.parameters["operation"]) == (Code.HANDLE_REMOVED, "cut")
    location = diagnostic.parameters["location"]
    assert location["parts"] == ["left superior vein", "appendage"]
    position_mm = np.array(location["lps_mm"])
    assert np.linalg.norm(position_mm - (2, 0, 23)) < 2.5
    assert np.linalg.norm(apply_affine(result.affine, location["voxel"]) - position_mm) < 2


def test_handle_cut_does_not_separate_branch_from_trunk():
    trunk, vein = make_tube((0, 0, 0), (0, 0, 19), 5), make_tube((0, 0, 19), (0, 0, 32))
    bridge = [(Part.BODY, make_tube(start, (14, 0, 28), 2.2)) for start in ((8, 0, 5), (3, 0, 28))]
    parts = [(Part.LCPV, trunk), (Part.LSPV, vein), *bridge]
    result, rims = open_result(make_result(parts), [7, MITRAL])
    assert rims[7][:, 2].min() > 20
    assert result.diagnostics
    for diagnostic in result.diagnostics:
        assert diagnostic.code == Code.HANDLE_REMOVED
        assert Part.LCPV.title.lower() not in diagnostic.parameters["location"]["parts"]


def test_detached_components_and_cavities_are_omitted():
    detached = (Part.ACCESSORY_VEIN, make_tube((25, 25, 0), (25, 25, 5)))
    solid = make_result([DEFAULT_PARTS[0], detached])
    mask = solid.mask & (ndimage.distance_transform_edt(solid.mask) < 10)
    labels = solid.parts_in_box * mask[compute_bounding_box(mask)]
    surface = extract_surface(mask, solid.affine)
    x, _, z = surface.points.T
    data = {"part": np.select([x > 20, z > 15.6], [6, 1]), "mitral": 1 * (z < VALVE_Z_MM)}
    surface = replace(surface, point_data=data)
    hollow = replace(solid, mask=mask, parts_in_box=labels, anatomical_surface=surface)
    (warning,) = select_warnings(open_result(hollow, [1, MITRAL])[0].diagnostics)
    assert (warning.code, warning.parameters) == (Code.VEINS_DETACHED, {"parts": ["further vein"]})


@pytest.mark.parametrize("options", [Options(open=True), Options(format="carp")])
def test_surface_without_openings_gives_warning(options):
    result = build_meshes(make_result([], valve_z_mm=NO_VALVE_Z_MM), options)
    assert (result.status, result.open_surface) == ("check", None)
    assert list_codes(result.diagnostics) == [Code.OPENING_FAILED]


def test_missing_valve_gives_warning():
    result, _ = open_result(make_result(DEFAULT_PARTS[:1], valve_z_mm=NO_VALVE_Z_MM), [1])
    (warning,) = select_warnings(result.diagnostics)
    assert (warning.code, warning.parameters) == (Code.OPENINGS_CLOSED, {"parts": ["mitral valve"]})


def test_vein_narrower_than_edge_length_stays_closed():
    narrow = (Part.ACCESSORY_VEIN, make_tube((0, 0, 0), (0, 25, 0), 1.2))
    result, _ = open_result(make_result([DEFAULT_PARTS[0], narrow]), [1, MITRAL], 3)
    (warning,) = select_warnings(result.diagnostics)
    assert (warning.code, warning.parameters) == (Code.OPENINGS_CLOSED, {"parts": ["further vein"]})


def test_missing_parts_prevent_atrialmtk_export():
    result = build_meshes(make_result(DEFAULT_PARTS[1:4]), Options(format="atrialmtk"))
    assert_rims(result.open_surface, [2, 3, 4, MITRAL])
    assert (result.status, result.atrialmtk) == ("check", None)
    (warning,) = result.diagnostics
    assert warning.code == Code.ATRIALMTK_FAILED
    reported = [part for part in Part if part.title.lower() in warning.parameters["reason"]]
    assert reported == [Part.LSPV, Part.LAA]


@pytest.mark.parametrize("gap_mm", [-0.5, 0.05])
def test_spheres_intersect_only_if_they_overlap(gap_mm):
    sphere = trimesh.creation.icosphere(4, 10)
    pair = sphere + sphere.copy().apply_translation((20 + gap_mm) * np.array([0.6, 0.8, 0]))
    intersections = find_self_intersections(Surface(pair.vertices, pair.faces))
    centres = pair.triangles_center[intersections.ravel()]
    assert (len(centres) > 20) if gap_mm < 0 else not len(centres)
    assert (abs(np.linalg.norm(centres - (5.85, 7.8, 0), axis=1) - 2.2) < 0.7).all()


def test_candidate_pairs_include_all_overlapping_spheres_once():
    rng = np.random.default_rng(0)
    centres, radii = rng.uniform(0, 10, (600, 3)), rng.lognormal(-1.5, 0.8, 600)
    pairs = [tuple(sorted(pair)) for pair in find_candidate_pairs(centres, radii).T]
    overlaps = np.linalg.norm(centres[:, None] - centres, axis=2) < radii[:, None] + radii
    assert len(pairs) == len(set(pairs))
    assert set(pairs) >= set(map(tuple, np.argwhere(np.triu(overlaps, 1))))


def test_repair_of_flipped_triangles_is_local():
    sphere = trimesh.creation.icosphere(4, 10)
    points = sphere.vertices.copy()
    cap = points[:, 2] > 9.8
    points[cap] = points[cap] * (-1, 1, 1) + (1, 0, 0)
    repaired = repair_surface(Surface(points, sphere.faces), 0.75)
    mesh = convert_to_trimesh(repaired)
    assert (mesh.is_watertight, mesh.euler_number) == (True, 2)
    assert (mesh.face_normals * mesh.triangles_center).sum(axis=1).min() > 8
    assert np.array_equal(repaired.points[repaired.points[:, 2] < 8], points[points[:, 2] < 8])
